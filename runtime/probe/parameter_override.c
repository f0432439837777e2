/* An audit tries precisions other than the model's, and may not change the model's. So each
 * parameter's handle is lent the storage that clamp_model_set_precision would give it. */
#include "audit/audit.h"

#include <stdlib.h>

/* Its storage belongs to the current scope. fp32 values are shared, not copied. */
static struct storage *storage_as(const struct entry *entry, clamp_dtype dtype)
{
    clamp_tensor *values = tensor_as(clamp_master(entry->tensor), dtype);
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

/* NULL on failure. */
static struct storage *storage_at(const struct entry *entry, clamp_dtype precision,
                                  clamp_level level)
{
    struct storage *low = storage_as(entry, precision);
    if (precision == CLAMP_F32 || level == CLAMP_O3)
        return low;
    struct storage *master = storage_as(entry, CLAMP_F32);
    if (!low || !master)
        return NULL;
    low->mirror = master;
    master->mirror = low;
    return level == CLAMP_O2 && entry->kind != ENTRY_NORM_WEIGHT ? low : master;
}

struct override override_begin(clamp_model *model, clamp_dtype precision, clamp_level level)
{
    size_t count = model->parameters.count;
    struct override override = {model, host_alloc(model->ctx, count, sizeof(struct storage *)),
                                scope_mark(model->ctx)};
    for (size_t i = 0; i < count && override.own; i++) {
        const struct entry *entry = &model->parameters.items[i];
        struct storage *lent = storage_at(entry, precision, level);
        override.own[i] = entry->tensor->storage;
        if (lent)
            point_to(entry->tensor, lent);
    }
    override.count = override.own ? count : 0;
    return override;
}

void override_end(struct override *override)
{
    for (size_t i = 0; i < override->count; i++)
        point_to(override->model->parameters.items[i].tensor, override->own[i]);
    scope_unwind(override->model->ctx, override->mark);
    free(override->own);
}
