/* Open files of named arrays: safetensors and .npz. */
#include "io/formats.h"
#include "io/npz.h"
#include "tensor/tensor.h"

#include <stdlib.h>

static bool index_entries(clamp_weights *weights)
{
    weights->indices = json_object();
    for (size_t i = 0; i < weights->count; i++) {
        struct weights_entry *entry = &weights->entries[i];
        const struct element *type = entry->stored.type;
        entry->view.shape = stored_shape(&entry->stored);
        entry->file = entry->file ? entry->file : weights;
        entry->view.count = entry->stored.count;
        entry->view.readable = type && type->how != UNREADABLE;
        entry->view.dtype = entry->view.readable ? type->dtype : CLAMP_F32;
        if (json_object_set_new(weights->indices, entry->view.name, json_integer((json_int_t)i)))
            return fail(weights->source.ctx, CLAMP_ERROR_MEMORY, "the host is out of memory");
    }
    return true;
}

/* safetensors stores a tied weight once, and maps its other names to that one in the metadata. */
static bool index_tied_names(clamp_weights *weights)
{
    const char *name;
    json_t *value;
    json_object_foreach (json_object_get(weights->header, METADATA_KEY), name, value) {
        json_t *index = json_object_get(weights->indices, json_string_value(value));
        if (index && !is_reserved(name) && !json_object_get(weights->indices, name) &&
            json_object_set(weights->indices, name, index))
            return fail(weights->source.ctx, CLAMP_ERROR_MEMORY, "the host is out of memory");
    }
    return true;
}

static void destroy_weights(void *self)
{
    clamp_weights *weights = self;
    npz_close(weights);
    source_close(&weights->source);
    json_decref(weights->header);
    json_decref(weights->indices);
    for (size_t i = 0; i < weights->shard_count; i++)
        object_unref(weights->shards[i]);
    free(weights->shards);
    free(weights->entries);
    free(weights);
}

static bool is_json(const struct source *source)
{
    const char *text = (const char *)source->start;
    return !is_safetensors(source) && !source->inflater && text[strspn(text, " \t\r\n")] == '{';
}

static bool read_header(clamp_weights *weights, const char *function, bool may_be_index)
{
    if (may_be_index && is_json(&weights->source))
        return weights_open_shards(weights, function);
    return may_be_npz(&weights->source) ? npz_open(weights) : safetensors_read_header(weights);
}

static clamp_weights *open_file(clamp_context *ctx, const char *function, const char *path,
                                bool may_be_index)
{
    clamp_weights *weights =
        clamp_ok(ctx) ? object_new(ctx, sizeof *weights, destroy_weights) : NULL;
    if (!weights)
        return NULL;
    bool opened = source_open(&weights->source, ctx, function, path) &&
                  read_header(weights, function, may_be_index);
    if (opened && index_entries(weights) && index_tied_names(weights))
        return weights;
    object_unref(weights);
    return NULL;
}

clamp_weights *weights_open_shard(clamp_context *ctx, const char *function, const char *path)
{
    return open_file(ctx, function, path, false);
}

clamp_weights *weights_open(clamp_context *ctx, const char *function, const char *path)
{
    const struct text inside = weights_in_folder(path);
    clamp_weights *weights = open_file(ctx, function, inside.length ? inside.chars : path, true);
    if (weights)
        handle_open(&weights->handle, ctx, weights);
    return weights;
}

struct text renamed(const char *name, const char *const *renames)
{
    struct text text = {0};
    text_add(&text, "%s", name);
    for (const char *const *pair = renames; pair && pair[0]; pair += 2) {
        const struct text before = text;
        const char *at = strstr(before.chars, pair[0]);
        if (at) {
            text.length = (size_t)(at - before.chars);
            text_add(&text, "%s%s", pair[1], at + strlen(pair[0]));
        }
    }
    return text;
}

bool weights_rename(clamp_weights *weights, const char *const *renames)
{
    clamp_context *ctx = weights->source.ctx;
    for (const char *const *pair = renames; pair[0]; pair += 2)
        if (!pair[1])
            return fail(ctx, CLAMP_ERROR_ARGUMENT, "rename has \"%.200s\" with no replacement",
                        pair[0]);
    json_t *indices = json_object(), *index;
    const char *name;
    json_object_foreach (weights->indices, name, index) {
        const struct text key = renamed(name, is_reserved(name) ? NULL : renames);
        const json_t *taken = json_object_get(indices, key.chars);
        if (taken && taken != index)
            refuse(&weights->source, "has %.200s and %.200s, which would both be renamed %.200s",
                   weights->entries[json_integer_value(taken)].view.name, name, key.chars);
        else if (json_object_set_nocheck(indices, key.chars, index))
            fail(ctx, CLAMP_ERROR_MEMORY, "the host is out of memory");
    }
    json_decref(weights->indices);
    weights->indices = indices;
    return clamp_ok(ctx);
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

/* NULL on failure. */
static const struct weights_entry *find_readable(clamp_weights *weights, const char *name)
{
    const struct weights_entry *entry = weights_find(weights, name);
    if (!entry)
        refuse(&weights->source, "has no tensor named \"%.200s\"", name ? name : "");
    else if (!entry->view.readable && !weights->archive) /* a .npy header gives its own advice */
        refuse(&weights->source,
               "%.200s has the type %.40s, which libclamp cannot read. Convert it to F32, F16 or "
               "BF16 in Python",
               name, entry->view.stored_type);
    return clamp_ok(weights->source.ctx) ? entry : NULL;
}

const clamp_array *weights_read(const struct weights_entry *entry)
{
    clamp_weights *weights = entry->file;
    if (weights->archive)
        return npz_read_array(weights, entry);
    source_seek(&weights->source, weights->data_start + entry->begin);
    return stored_read_array(&weights->source, &entry->stored);
}

const clamp_array *clamp_weights_array(clamp_weights *weights, const char *name)
{
    const struct weights_entry *entry = weights ? find_readable(weights, name) : NULL;
    return entry ? weights_read(entry) : NULL;
}

clamp_tensor *clamp_weights_tensor(clamp_weights *weights, const char *name)
{
    if (!weights)
        return NULL;
    const struct weights_entry *entry = find_readable(weights, name);
    bool fits = entry && stored_fits_tensor(&weights->source, &entry->stored);
    return clamp_tensor_set_name(
        array_into_tensor(weights->source.ctx, fits ? weights_read(entry) : NULL), name);
}
