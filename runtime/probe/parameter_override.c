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

struct stand_in stand_in_begin(clamp_model *model, clamp_dtype precision, clamp_level level)
{
    size_t count = model->parameters.count;
    struct stand_in stand_in = {model, host_alloc(model->ctx, count, sizeof(struct storage *)),
                                scope_mark(model->ctx)};
    for (size_t i = 0; i < count && stand_in.own; i++) {
        const struct entry *entry = &model->parameters.items[i];
        struct storage *lent = storage_at(entry, precision, level);
        stand_in.own[i] = entry->tensor->storage;
        if (lent)
            point_to(entry->tensor, lent);
    }
    stand_in.count = stand_in.own ? count : 0;
    return stand_in;
}

void stand_in_end(struct stand_in *stand_in)
{
    for (size_t i = 0; i < stand_in->count; i++)
        point_to(stand_in->model->parameters.items[i].tensor, stand_in->own[i]);
    scope_unwind(stand_in->model->ctx, stand_in->mark);
    free(stand_in->own);
}
