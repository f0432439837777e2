#include "probe/parameter_override.h"

#include <stdlib.h>

/* Its storage belongs to the current scope. fp32 values are shared, not copied. */
static struct storage *storage_as(const struct entry *entry, clamp_dtype dtype)
{
    clamp_tensor *values = tensor_as(tensor_most_precise(entry->tensor), dtype);
    struct storage *storage = tensor_within(values, 0, entry->tensor->shape)->storage;
    if (storage) {
        storage->name = entry->tensor->storage->name;
        storage->is_parameter = true;
    }
    return storage;
}

static void point_to(clamp_tensor *handle, struct storage *storage)
{
    handle->storage = storage;
    handle->dtype = storage->dtype;
}

/* NULL on failure, and for a frozen parameter that needs no other: each op widens it for itself, so
 * the device never holds all of them in fp32. */
static struct storage *storage_at(const struct entry *entry, clamp_dtype precision,
                                  clamp_level level)
{
    if (entry->is_fixed || (precision == CLAMP_F32 && entry->tensor->storage->remainder))
        return NULL;
    struct storage *compute = storage_as(entry, precision);
    if (precision == CLAMP_F32 || level == CLAMP_O3)
        return compute;
    struct storage *master = storage_as(entry, CLAMP_F32);
    if (!compute || !master)
        return NULL;
    storage_link_compute_copy(master, compute);
    return entry_shows_compute_copy(entry, level) ? compute : master;
}

struct parameter_override parameter_override_begin(clamp_model *model, clamp_dtype precision,
                                                   clamp_level level)
{
    size_t count = model->parameters.count;
    struct parameter_override override = {model,
                                          host_alloc(model->ctx, count, sizeof(struct storage *))};
    for (; override.own && override.count < count; override.count++) {
        const struct entry *entry = &model->parameters.items[override.count];
        struct storage *other = storage_at(entry, precision, level);
        override.own[override.count] = entry->tensor->storage;
        if (other)
            point_to(entry->tensor, other);
    }
    return override;
}

void parameter_override_end(struct parameter_override *override)
{
    for (size_t i = 0; i < override->count; i++)
        point_to(override->model->parameters.items[i].tensor, override->own[i]);
    free(override->own);
}
