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
        entry->view.count = entry->stored.count;
        entry->view.readable = type && type->how != UNREADABLE;
        entry->view.dtype = entry->view.readable ? type->dtype : CLAMP_F32;
        if (json_object_set_new(weights->indices, entry->view.name, json_integer((json_int_t)i)))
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
    free(weights->entries);
    free(weights);
}

clamp_weights *weights_open(clamp_context *ctx, const char *function, const char *path)
{
    clamp_weights *weights =
        clamp_ok(ctx) ? object_new(ctx, sizeof *weights, destroy_weights) : NULL;
    if (!weights)
        return NULL;
    if (!source_open(&weights->source, ctx, function, path) ||
        !(may_be_npz(&weights->source) ? npz_open : safetensors_read_header)(weights) ||
        !index_entries(weights)) {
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

static const clamp_array *read_entry(clamp_weights *weights, const struct weights_entry *entry)
{
    if (weights->archive)
        return npz_read_array(weights, entry);
    source_seek(&weights->source, weights->data_start + entry->begin);
    return stored_read_array(&weights->source, &entry->stored);
}

const clamp_array *clamp_weights_array(clamp_weights *weights, const char *name)
{
    const struct weights_entry *entry = weights ? find_readable(weights, name) : NULL;
    return entry ? read_entry(weights, entry) : NULL;
}

clamp_tensor *clamp_weights_tensor(clamp_weights *weights, const char *name)
{
    if (!weights)
        return NULL;
    const struct weights_entry *entry = find_readable(weights, name);
    bool fits = entry && stored_fits_tensor(&weights->source, &entry->stored);
    return clamp_tensor_set_name(
        array_into_tensor(weights->source.ctx, fits ? read_entry(weights, entry) : NULL), name);
}
