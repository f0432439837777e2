/* Frozen parameters lie apart from the slabs, each with one copy on the device:
 *
 *            O0     O1                  O2                  O3
 *   matrix   fp32   16-bit, offloaded   16-bit, offloaded   16-bit
 *   weight   fp32   fp32                16-bit, offloaded   16-bit
 *   norm     fp32   fp32                fp32                16-bit
 *
 * tensor/offload.h gives one its other copy if an op asks for that. */
#include "nn/model.h"
#include "tensor/offload.h"

bool clamp_model_frozen_begin(clamp_model *model, clamp_dtype dtype)
{
    if (!model || !clamp_ok(model->ctx))
        return false;
    if (!dtype_is_float(dtype))
        return fail(model->ctx, CLAMP_ERROR_ARGUMENT,
                    "clamp_model_frozen_begin: the type must be fp32, fp16 or bf16");
    model->adds_frozen = true;
    model->frozen_dtype = dtype;
    return true;
}

void clamp_model_frozen_end(clamp_model *model)
{
    if (model && !model->adds_frozen)
        fail(model->ctx, CLAMP_ERROR_ORDER,
             "clamp_model_frozen_end has no clamp_model_frozen_begin to match");
    if (model)
        model->adds_frozen = false;
}

static clamp_tensor *own_copy(const clamp_tensor *values, clamp_dtype dtype)
{
    clamp_tensor *copy = tensor_new_for(values->ctx, dtype, values->shape, LIFETIME_MODEL);
    tensor_copy(copy, values);
    return copy;
}

static bool has_only(const struct storage *storage, clamp_dtype dtype)
{
    return storage->dtype == dtype && !storage_linked(storage) && !storage->remainder &&
           storage->buffer->size == (size_t)storage->count * clamp_dtype_size(dtype);
}

static bool master_has_views(const struct entry *entry)
{
    const struct storage *master = entry->master ? entry->master->storage : NULL;
    return master && master->object.refs > 1 + (entry->tensor->storage == master);
}

static void offload(const clamp_model *model, struct entry *entry, bool keeps_views)
{
    bool keeps_master = keeps_views && master_has_views(entry);
    const clamp_tensor *values = tensor_as(tensor_most_precise(entry->tensor), CLAMP_F32);
    clamp_tensor *rounded = own_copy(values, model->precision);
    struct home home = {keeps_master ? own_copy(values, CLAMP_F32) : rounded,
                        keeps_master ? rounded : NULL};
    struct remainder *remainder = keeps_master ? NULL : remainder_of(values, model->precision);
    if (clamp_ok(model->ctx)) {
        entry_move(entry, home, model->level, keeps_views);
        storage_set_remainder(rounded->storage, remainder);
        rounded->storage->stands_for_master = model->level == CLAMP_O1;
    }
    object_unref(remainder);
}

static void set_apart(const clamp_model *model, struct entry *entry, bool keeps_views)
{
    clamp_level level = model->level;
    if (entry_shows_compute_copy(entry, level) ||
        (level == CLAMP_O1 && entry->kind == ENTRY_MATRIX)) {
        offload(model, entry, keeps_views);
        return;
    }
    clamp_dtype dtype = level == CLAMP_O3 ? model->precision : CLAMP_F32;
    if (!has_only(entry->tensor->storage, dtype)) {
        struct home home = {own_copy(tensor_most_precise(entry->tensor), dtype)};
        if (clamp_ok(model->ctx))
            entry_move(entry, home, level, keeps_views);
    }
    if (clamp_ok(model->ctx))
        entry->tensor->storage->rounds_on_demand = level == CLAMP_O1 || level == CLAMP_O2;
}

/* One at a time, so that the device never holds the model twice. */
bool model_set_frozen_apart(clamp_model *model, bool keeps_views)
{
    clamp_context *ctx = model->ctx;
    for (size_t i = 0; i < model->parameters.count && clamp_ok(ctx); i++) {
        struct entry *entry = &model->parameters.items[i];
        if (entry->slab != NO_SLAB || entry->is_apart)
            continue;
        struct scope_mark mark = scope_mark(ctx);
        if (!entry->is_fixed)
            set_apart(model, entry, keeps_views);
        scope_unwind(ctx, mark);
        tensor_replace(&entry->tensor->node->grad, NULL);
        entry->is_apart = clamp_ok(ctx);
        pool_trim(ctx);
    }
    return clamp_ok(ctx);
}
