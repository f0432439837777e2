/* Through libzip. minizip is smaller, but Debian 12's misreads the zip64 sizes and offsets that
 * NumPy writes from 2 GiB on. */
#include "io/npz.h"

#include "core/json.h"
#include "io/formats.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <zip.h>

#define SUFFIX ".npy"

enum { MAX_MEMBERS = 100000, MAX_NAME_BYTES = 1023, SUFFIX_LENGTH = sizeof SUFFIX - 1 };

/* One open .npy file of the archive. */
struct member {
    struct archive_member base;
    zip_file_t *file;
    struct source source;
    struct text path;
};

static bool refuse_zip(const struct source *source, zip_error_t *error)
{
    if (zip_error_code_zip(error) == ZIP_ER_MEMORY)
        return fail(source->ctx, CLAMP_ERROR_MEMORY, "%s: the host is out of memory for libzip",
                    source->path);
    return refuse(source, "is cut off or damaged (%s). Get the file again",
                  zip_error_code_zip(error) == ZIP_ER_NOZIP ? "its list of members is missing"
                                                            : zip_error_strerror(error));
}

static size_t read_member(struct source *source, unsigned char *data, size_t size)
{
    zip_file_t *file = ((struct member *)source->member)->file;
    size_t done = 0;
    for (zip_int64_t got = 1; got > 0 && done < size && clamp_ok(source->ctx);) {
        got = zip_fread(file, data + done, size - done);
        if (got < 0)
            refuse_zip(source, zip_file_get_error(file));
        else
            done += (size_t)got;
    }
    return done;
}

static bool describe_member(clamp_weights *weights, int64_t index, zip_stat_t *facts)
{
    return zip_stat_index(weights->archive, (zip_uint64_t)index, 0, facts) == 0 ||
           refuse_zip(&weights->source, zip_get_error(weights->archive));
}

/* Reads its .npy header. Close the member even if this fails. */
static bool open_member(struct member *member, clamp_weights *weights, const zip_stat_t *facts,
                        struct stored *stored, char descr[NPY_DESCR_SIZE])
{
    *member = (struct member){{read_member, facts->comp_method == ZIP_CM_DEFLATE}};
    text_add(&member->path, "%s: %.200s", weights->source.path, facts->name);
    member->source = (struct source){.ctx = weights->source.ctx,
                                     .path = member->path.chars,
                                     .file_size = (int64_t)facts->size,
                                     .member = &member->base};
    member->file = zip_fopen_index(weights->archive, facts->index, 0);
    return member->file ? npy_list_header(&member->source, stored, descr)
                        : refuse_zip(&member->source, zip_get_error(weights->archive));
}

static void close_member(struct member *member)
{
    if (member->file)
        zip_fclose(member->file);
}

static bool is_array(const zip_stat_t *facts)
{
    size_t length = strlen(facts->name);
    return length >= SUFFIX_LENGTH && strcmp(facts->name + length - SUFFIX_LENGTH, SUFFIX) == 0;
}

static bool check_member(const struct source *source, const zip_stat_t *facts)
{
    bool deflated = facts->comp_method == ZIP_CM_DEFLATE;
    if (strlen(facts->name) > MAX_NAME_BYTES + SUFFIX_LENGTH || !text_is_utf8(facts->name))
        return refuse(source, "has a name that is not UTF-8 of at most %d bytes", MAX_NAME_BYTES);
    if (facts->encryption_method != ZIP_EM_NONE ||
        (!deflated && facts->comp_method != ZIP_CM_STORE))
        return refuse(source,
                      "%.200s is encrypted, or compressed in a way that libclamp does not read. "
                      "Write it with numpy.savez or numpy.savez_compressed",
                      facts->name);
    return (facts->comp_size <= (uint64_t)source->file_size &&
            (deflated ? facts->size / MAX_DEFLATE_RATIO <= facts->comp_size
                      : facts->size == facts->comp_size)) ||
           refuse(source,
                  "is damaged: %.200s promises %llu bytes, which the file cannot hold. Get the "
                  "file again",
                  facts->name, (unsigned long long)facts->size);
}

/* From the list of members alone, before any is unpacked. */
static bool check_sizes(clamp_weights *weights, int64_t members)
{
    const struct source *source = &weights->source;
    int64_t packed = 0, unpacked = 0;
    if (members > MAX_MEMBERS)
        return refuse(source, "has %lld members, past the limit of %d", (long long)members,
                      MAX_MEMBERS);
    zip_stat_t facts;
    for (int64_t i = 0; i < members && describe_member(weights, i, &facts); i++) {
        if (!is_array(&facts) || !check_member(source, &facts))
            continue;
        packed += (int64_t)facts.comp_size;
        unpacked += (int64_t)facts.size;
        if (packed > source->file_size)
            return refuse(source, "is damaged: its members overlap. Get the file again");
    }
    if (unpacked > BOMB_SIZE && unpacked / BOMB_RATIO > source->file_size)
        refuse(source,
               "would unpack to %lld bytes, over %d times its size, as a zip bomb does. If you "
               "trust it, write it with numpy.savez, which does not compress",
               (long long)unpacked, BOMB_RATIO);
    return clamp_ok(source->ctx);
}

/* The header, which is otherwise empty, keeps the strings: each name, with its type. */
static bool name_entry(clamp_weights *weights, struct weights_entry *entry, const char *file_name,
                       const char *descr)
{
    struct text name = {0};
    text_add(&name, "%.*s", (int)strlen(file_name) - SUFFIX_LENGTH, file_name);
    if (json_object_get(weights->header, name.chars))
        return refuse(&weights->source, "has two arrays named %.200s", name.chars);
    json_t *type = json_string(entry->stored.type ? entry->stored.type->name : descr);
    if (json_object_set_new(weights->header, name.chars, type) != 0)
        return fail(weights->source.ctx, CLAMP_ERROR_MEMORY, "the host is out of memory");
    entry->view = (clamp_weights_entry){
        .name = json_object_iter_key(json_object_iter_at(weights->header, name.chars)),
        .stored_type = json_string_value(type)};
    return true;
}

static bool list_member(clamp_weights *weights, const zip_stat_t *facts,
                        struct weights_entry *entry)
{
    struct member member;
    char descr[NPY_DESCR_SIZE];
    *entry = (struct weights_entry){.member = (int64_t)facts->index};
    if (open_member(&member, weights, facts, &entry->stored, descr) && entry->stored.type)
        source_expect(&member.source, stored_bytes(&entry->stored));
    close_member(&member);
    return clamp_ok(weights->source.ctx) && name_entry(weights, entry, facts->name, descr);
}

/* libzip gets the file that is open already, not its path. */
static bool open_archive(clamp_weights *weights)
{
    int copy = fcntl(weights->source.file, F_DUPFD_CLOEXEC, 0);
    FILE *stream = copy >= 0 ? fdopen(copy, "rb") : NULL;
    if (!stream) {
        refuse(&weights->source, "cannot be opened: %s", strerror(errno));
        if (copy >= 0)
            close(copy);
        return false;
    }
    zip_error_t error;
    zip_error_init(&error);
    zip_source_t *bytes = zip_source_filep_create(stream, 0, weights->source.file_size, &error);
    weights->archive = bytes ? zip_open_from_source(bytes, ZIP_RDONLY, &error) : NULL;
    if (!bytes)
        fclose(stream);
    if (!weights->archive) {
        refuse_zip(&weights->source, &error);
        zip_source_free(bytes);
    }
    zip_error_fini(&error);
    return weights->archive;
}

bool npz_open(clamp_weights *weights)
{
    if (!open_archive(weights))
        return false;
    int64_t members = zip_get_num_entries(weights->archive, 0);
    if (!check_sizes(weights, members))
        return false;
    weights->header = json_object();
    size_t capacity = 0;
    zip_stat_t facts;
    for (int64_t i = 0; i < members; i++) {
        if (!describe_member(weights, i, &facts))
            return false;
        if (is_array(&facts) &&
            (!RESERVE(weights->source.ctx, weights->entries, capacity, weights->count + 1) ||
             !list_member(weights, &facts, &weights->entries[weights->count++])))
            return false;
    }
    return weights->count > 0 || members == 0 ||
           refuse_format(&weights->source, "a safetensors or .npz file");
}

void npz_close(clamp_weights *weights)
{
    if (weights->archive)
        zip_discard(weights->archive);
}

const clamp_array *npz_read_array(clamp_weights *weights, const struct weights_entry *entry)
{
    zip_stat_t facts;
    if (!describe_member(weights, entry->member, &facts))
        return NULL;
    struct member member;
    struct stored again; /* the entry's is what the caller has seen, even if the file has changed */
    char descr[NPY_DESCR_SIZE];
    const clamp_array *array = NULL;
    if (open_member(&member, weights, &facts, &again, descr) &&
        (entry->stored.type || npy_refuse_type(&member.source, descr)))
        array = stored_read_array(&member.source, &entry->stored);
    if (array && !source_expect_end(&member.source)) /* libzip checks the CRC there */
        clamp_array_free(&array);
    close_member(&member);
    return array;
}
