#include "core/json.h"
#include "io/formats.h"
#include "io/safetensors.h"
#include "tensor/tensor.h"

#include <stdlib.h>
#include <string.h>

/* A C string cannot hold U+0000, so it becomes the replacement character. */
static void replace_null_escapes(char *json, size_t size)
{
    static const char null[] = {'u', '0', '0', '0', '0'}, replacement[] = {'u', 'f', 'f', 'f', 'd'};
    for (size_t at = 0; at + sizeof null < size; at++)
        if (json[at] == '\\' && memcmp(&json[++at], null, sizeof null) == 0)
            memcpy(&json[at], replacement, sizeof replacement);
}

static bool parse_header(clamp_weights *weights)
{
    struct source *source = &weights->source;
    if (!is_safetensors(source))
        return refuse_format(source, "a safetensors file");
    if (source->inflater)
        return refuse(source, "is a gzipped safetensors file. Unpack it with gunzip");
    size_t size = little_endian(source->start, HEADER_LENGTH_BYTES);
    source_seek(source, HEADER_LENGTH_BYTES);
    if (!source_expect(source, (int64_t)size))
        return false;
    if (size > MAX_JSON_BYTES)
        return refuse(source, "has a header of %zu bytes, past the limit of %d", size,
                      MAX_JSON_BYTES);

    char *json = host_alloc(source->ctx, size, 1);
    if (json && source_read(source, json, size)) {
        json_error_t error;
        replace_null_escapes(json, size);
        if (!json_parse(json, size, &weights->header, &error))
            fail(source->ctx, CLAMP_ERROR_MEMORY, "%s: the host is out of memory for its header",
                 source->path);
        else if (!weights->header)
            refuse(source, "has a damaged header: %s, at its byte %d", error.text, error.position);
    }
    free(json);
    weights->data_start = source->position;
    return clamp_ok(source->ctx);
}

static bool check_metadata(struct source *source, json_t *metadata)
{
    bool is_text = json_is_object(metadata) || json_is_null(metadata);
    const char *key;
    json_t *value;
    json_object_foreach (metadata, key, value)
        is_text &= json_is_string(value);
    return is_text || refuse(source, "has a damaged header: " METADATA_KEY " must hold strings");
}

static bool is_list_of_sizes(const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        if (!json_is_integer(item) || json_integer_value(item) < 0)
            return false;
    }
    return json_is_array(list);
}

static bool parse_entry(struct source *source, const char *name, const json_t *fields,
                        struct weights_entry *entry)
{
    const char *type = json_string_value(json_object_get(fields, "dtype"));
    const json_t *shape = json_object_get(fields, "shape");
    const json_t *offsets = json_object_get(fields, "data_offsets");
    entry->begin = json_integer_value(json_array_get(offsets, 0));
    entry->end = json_integer_value(json_array_get(offsets, 1));
    if (!type || !is_list_of_sizes(shape) || !is_list_of_sizes(offsets) ||
        json_array_size(offsets) != 2 || entry->end < entry->begin)
        return refuse(source,
                      "has a damaged header: %.200s needs a dtype, a shape of whole numbers and "
                      "two rising data_offsets",
                      name);

    struct stored *stored = &entry->stored;
    *stored = (struct stored){.name = name, .type = element_named(type)};
    for (size_t axis = 0; axis < json_array_size(shape); axis++)
        if (!stored_add_axis(source, stored, json_integer_value(json_array_get(shape, axis))))
            return false;
    if (!stored_count_elements(source, stored))
        return false;
    if (stored->type && stored_bytes(stored) != entry->end - entry->begin)
        return refuse(source,
                      "is damaged: the %lld %s elements of %.200s take %lld bytes, but its offsets "
                      "span %lld",
                      (long long)stored->count, type, name, (long long)stored_bytes(stored),
                      (long long)(entry->end - entry->begin));

    bool readable = stored->type && stored->type->how != UNREADABLE;
    entry->view = (clamp_weights_entry){.name = name,
                                        .stored_type = type,
                                        .count = stored->count,
                                        .readable = readable,
                                        .dtype = readable ? stored->type->dtype : CLAMP_F32};
    return true;
}

static bool parse_entries(clamp_weights *weights)
{
    struct source *source = &weights->source;
    size_t capacity = 0;
    const char *name;
    json_t *value;
    json_object_foreach (weights->header, name, value) {
        if (strcmp(name, METADATA_KEY) == 0)
            check_metadata(source, value);
        else if (RESERVE(source->ctx, weights->entries, capacity, weights->count + 1))
            parse_entry(source, name, value, &weights->entries[weights->count++]);
        if (!clamp_ok(source->ctx))
            return false;
    }
    return true;
}

static int by_offset(const void *a, const void *b)
{
    const struct weights_entry *left = a, *right = b;
    if (left->begin != right->begin)
        return left->begin < right->begin ? -1 : 1;
    if (left->end != right->end)
        return left->end < right->end ? -1 : 1;
    return strcmp(left->view.name, right->view.name);
}

/* Sorts the entries, which must then tile the rest of the file. */
static bool check_offsets(clamp_weights *weights)
{
    struct source *source = &weights->source;
    if (weights->count > 0)
        qsort(weights->entries, weights->count, sizeof *weights->entries, by_offset);
    int64_t end = 0;
    for (size_t i = 0; i < weights->count; i++) {
        const struct weights_entry *entry = &weights->entries[i];
        if (entry->begin < end)
            return refuse(source, "is damaged: the data of %.200s and %.200s overlap",
                          entry[-1].view.name, entry->view.name);
        if (entry->begin > end)
            return refuse(source, "is damaged: there is a gap of %lld bytes before %.200s",
                          (long long)(entry->begin - end), entry->view.name);
        end = entry->end;
    }
    if (!source_expect(source, end))
        return false;
    source_seek(source, weights->data_start + end);
    return source_expect_end(source);
}

static bool index_entries(clamp_weights *weights)
{
    weights->indices = json_object();
    for (size_t i = 0; i < weights->count; i++) {
        struct weights_entry *entry = &weights->entries[i];
        entry->view.shape = stored_shape(&entry->stored);
        if (json_object_set_new(weights->indices, entry->view.name, json_integer((json_int_t)i)))
            return fail(weights->source.ctx, CLAMP_ERROR_MEMORY, "the host is out of memory");
    }
    return true;
}

static void destroy_weights(void *self)
{
    clamp_weights *weights = self;
    source_close(&weights->source);
    json_decref(weights->header);
    json_decref(weights->indices);
    free(weights->entries);
    free(weights);
}

clamp_weights *weights_open(clamp_context *ctx, const char *function, const char *path)
{
    clamp_weights *weights =
        clamp_ok(ctx) ? object_new(ctx, sizeof *weights, destroy_weights) : NULL;
    if (!weights)
        return NULL;
    if (!source_open(&weights->source, ctx, function, path) || !parse_header(weights) ||
        !parse_entries(weights) || !check_offsets(weights) || !index_entries(weights)) {
        object_unref(weights);
        return NULL;
    }
    handle_open(&weights->handle, ctx, weights);
    return weights;
}

clamp_weights *clamp_weights_open(clamp_context *ctx, const char *path)
{
    return weights_open(ctx, "clamp_weights_open", path);
}

void clamp_weights_close(clamp_weights **weights)
{
    if (weights && *weights) {
        handle_close(&(*weights)->handle);
        *weights = NULL;
    }
}

const struct weights_entry *weights_find(const clamp_weights *weights, const char *name)
{
    const json_t *index = weights && name ? json_object_get(weights->indices, name) : NULL;
    return index ? &weights->entries[json_integer_value(index)] : NULL;
}

const clamp_weights_entry *clamp_weights_at(const clamp_weights *weights, int index)
{
    bool exists = weights && index >= 0 && (size_t)index < weights->count;
    return exists ? &weights->entries[index].view : NULL;
}

const clamp_weights_entry *clamp_weights_find(const clamp_weights *weights, const char *name)
{
    const struct weights_entry *entry = weights_find(weights, name);
    return entry ? &entry->view : NULL;
}

const char *clamp_weights_metadata(const clamp_weights *weights, const char *key)
{
    if (!weights || !key)
        return NULL;
    return json_string_value(json_object_get(json_object_get(weights->header, METADATA_KEY), key));
}

/* Moves to the entry's first element. NULL on failure. */
static const struct stored *seek_entry(clamp_weights *weights, const char *name)
{
    const struct weights_entry *entry = weights_find(weights, name);
    if (!entry)
        refuse(&weights->source, "has no tensor named \"%.200s\"", name ? name : "");
    else if (!entry->view.readable)
        refuse(&weights->source,
               "%.200s has the type %.40s, which libclamp cannot read. Convert it to F32, F16 or "
               "BF16 in Python",
               name, entry->view.stored_type);
    if (!entry || !clamp_ok(weights->source.ctx))
        return NULL;
    source_seek(&weights->source, weights->data_start + entry->begin);
    return &entry->stored;
}

const clamp_array *clamp_weights_array(clamp_weights *weights, const char *name)
{
    const struct stored *stored = weights ? seek_entry(weights, name) : NULL;
    return stored ? stored_read_array(&weights->source, stored) : NULL;
}

clamp_tensor *clamp_weights_tensor(clamp_weights *weights, const char *name)
{
    if (!weights)
        return NULL;
    const struct stored *stored = seek_entry(weights, name);
    if (!stored)
        return tensor_placeholder(weights->source.ctx);
    return clamp_tensor_set_name(stored_read_tensor(&weights->source, stored), name);
}
