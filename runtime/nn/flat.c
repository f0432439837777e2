/* Moving a model's parameters into slabs, at a precision. New storage is filled before any of it is
 * swapped in, so running out of memory leaves the model as it was. */
#include "nn/model.h"

#include <stdlib.h>

enum { ALIGNMENT = 32 }; /* elements: a cache line of 16-bit values */

static void replace(clamp_tensor **slot, clamp_tensor *tensor)
{
    object_ref(tensor);
    object_unref(*slot);
    *slot = tensor;
}

void model_free_slabs(clamp_model *model)
{
    for (size_t i = 0; i < model->slab_count; i++) {
        object_unref(model->slabs[i].weights);
        object_unref(model->slabs[i].compute);
        object_unref(model->slabs[i].grads);
    }
    free(model->slabs);
    model->slabs = NULL;
    model->slab_count = 0;
    replace(&model->statistics, NULL);
    replace(&model->rollback, NULL);
}

/* Places do not depend on the precision, so an optimizer's state survives a change of it. */
static bool assign_places(clamp_model *model)
{
    clamp_context *ctx = model->ctx;
    int64_t limit = min64(CLAMP_MAX_ELEMENTS,
                          (int64_t)(ctx->device->info->max_allocation_bytes / sizeof(float)));
    model_free_slabs(model);
    model->slabs = host_alloc(ctx, model->parameters.count, sizeof *model->slabs);
    for (size_t i = 0; i < model->parameters.count && model->slabs; i++) {
        struct entry *entry = &model->parameters.items[i];
        int64_t count = tensor_count(entry->tensor);
        entry->start = i ? round_up(model->slabs[model->slab_count - 1].count, ALIGNMENT) : 0;
        if (i == 0 || entry->start + count > limit) {
            model->slab_count++;
            entry->start = 0;
        }
        entry->slab = model->slab_count - 1;
        model->slabs[entry->slab].count = entry->start + count;
    }
    return clamp_ok(ctx);
}

static clamp_tensor *new_flat(clamp_context *ctx, clamp_dtype dtype, int64_t count)
{
    clamp_tensor *flat = tensor_new_for(ctx, dtype, SHAPE(count), LIFETIME_MODEL);
    tensor_fill(flat, 0);
    return flat;
}

/* New storage for a slab or an entry. The copy is a parameter's in 16 bits or a buffer's for
 * rollback, and may be NULL. */
struct home {
    clamp_tensor *values, *copy;
};

/* The entry's place in `flat`, filled from its most precise values. */
static clamp_tensor *copy_into(const clamp_tensor *flat, const struct entry *entry)
{
    if (!flat)
        return NULL;
    clamp_tensor *place = tensor_within(flat, entry->start, entry->tensor->shape);
    tensor_copy(place, clamp_master(entry->tensor));
    return place;
}

static void move_in(struct entry *entry, struct home home, clamp_level level)
{
    if (!home.values)
        return;
    struct storage *old = entry->tensor->storage, *values = home.values->storage;
    values->name = old->name;
    values->is_parameter = true;
    old->retired = true;
    if (storage_linked(old))
        storage_linked(old)->retired = true;

    bool has_compute_copy = home.copy && entry->kind != ENTRY_BUFFER;
    if (has_compute_copy)
        storage_link_compute_copy(values, home.copy->storage);
    else if (home.copy)
        values->rollback = object_ref(home.copy->storage);
    struct storage *shown = entry_shows_compute_copy(entry, level) ? values->compute : values;
    shown->version = old->version; /* a move is no write */
    entry->tensor->storage = object_ref(shown);
    entry->tensor->dtype = shown->dtype;
    object_unref(old);
    replace(&entry->master, has_compute_copy ? home.values : NULL);
    replace(&entry->compute, has_compute_copy ? home.copy : NULL);
}

static void move_parameters(clamp_model *model, clamp_dtype precision, clamp_level level,
                            struct home *slabs, struct home *homes)
{
    clamp_context *ctx = model->ctx;
    for (size_t i = 0; i < model->slab_count; i++) {
        int64_t count = model->slabs[i].count;
        slabs[i].values = new_flat(ctx, level == CLAMP_O3 ? precision : CLAMP_F32, count);
        if (level == CLAMP_O1 || level == CLAMP_O2)
            slabs[i].copy = new_flat(ctx, precision, count);
    }
    for (size_t i = 0; i < model->parameters.count; i++) {
        const struct entry *entry = &model->parameters.items[i];
        homes[i].values = copy_into(slabs[entry->slab].values, entry);
        homes[i].copy = copy_into(slabs[entry->slab].copy, entry);
    }
    if (!clamp_ok(ctx))
        return;

    for (size_t i = 0; i < model->parameters.count; i++)
        move_in(&model->parameters.items[i], homes[i], level);
    for (size_t i = 0; i < model->slab_count; i++) {
        replace(&model->slabs[i].weights, slabs[i].values);
        replace(&model->slabs[i].compute, slabs[i].copy);
    }
    model->precision = precision;
    model->level = level;
    model->flat = true;
}

static void move_buffers(clamp_model *model, struct home *homes)
{
    int64_t count = 0;
    for (size_t i = 0; i < model->buffers.count; i++) {
        model->buffers.items[i].start = count;
        count += tensor_count(model->buffers.items[i].tensor);
    }
    clamp_tensor *statistics = new_flat(model->ctx, CLAMP_F32, count);
    clamp_tensor *rollback = new_flat(model->ctx, CLAMP_F32, count);
    for (size_t i = 0; i < model->buffers.count; i++) {
        homes[i].values = copy_into(statistics, &model->buffers.items[i]);
        homes[i].copy = copy_into(rollback, &model->buffers.items[i]);
    }
    if (!clamp_ok(model->ctx))
        return;
    for (size_t i = 0; i < model->buffers.count; i++)
        move_in(&model->buffers.items[i], homes[i], CLAMP_O0);
    replace(&model->statistics, statistics);
    replace(&model->rollback, rollback);
}

static bool flatten(clamp_model *model, clamp_dtype precision, clamp_level level)
{
    clamp_context *ctx = model->ctx;
    if (!model->flat && !assign_places(model))
        return false;
    struct home *slabs = host_alloc(ctx, model->slab_count, sizeof *slabs);
    struct home *homes =
        host_alloc(ctx, model->parameters.count + model->buffers.count, sizeof *homes);
    struct scope_mark mark = scope_mark(ctx);
    if (slabs && homes && !model->flat && model->buffers.count > 0)
        move_buffers(model, homes);
    if (slabs && homes)
        move_parameters(model, precision, level, slabs, homes);
    scope_unwind(ctx, mark);
    free(slabs);
    free(homes);
    pool_trim(ctx); /* the old storage is of no further use */
    return clamp_ok(ctx);
}

bool clamp_model_set_precision(clamp_model *model, clamp_dtype precision, clamp_level level)
{
    if (!model || !precision_check(model->ctx, "clamp_model_set_precision", precision, level))
        return false;
    if (model->adopts)
        return fail(model->ctx, CLAMP_ERROR_ORDER,
                    "adopted parameters keep their types, so their model cannot change precision "
                    "or have a trainer. Step its optimizer with a clamp_scaler");
    if (precision == CLAMP_F32 || level == CLAMP_O0) {
        precision = CLAMP_F32;
        level = CLAMP_O0;
    }
    if (model->flat && precision == model->precision && level == model->level)
        return true;
    if (model->level == CLAMP_O3)
        return fail(model->ctx, CLAMP_ERROR_ORDER,
                    "the model is at O3 and has no masters left to change its precision from. "
                    "Build it again and load its weights");
    return flatten(model, precision, level);
}

bool model_prepare_gradients(clamp_model *model)
{
    clamp_context *ctx = model->ctx;
    if (model->adopts)
        return model->flat || model_gather_adopted(model);
    if (!model->flat && !flatten(model, CLAMP_F32, CLAMP_O0))
        return false;
    struct scope_mark mark = scope_mark(ctx);
    for (size_t i = 0; i < model->slab_count; i++) {
        struct slab *slab = &model->slabs[i];
        clamp_tensor *grads = slab->grads ? slab->grads : new_flat(ctx, CLAMP_F32, slab->count);
        if (clamp_ok(ctx))
            replace(&slab->grads, grads);
    }
    for (size_t i = 0; i < model->parameters.count && clamp_ok(ctx); i++) {
        const struct entry *entry = &model->parameters.items[i];
        const clamp_tensor *grads = model->slabs[entry->slab].grads;
        struct node *leaf = entry->tensor->node;
        if (leaf->grad && leaf->grad->storage->buffer == grads->storage->buffer)
            continue;
        clamp_tensor *grad = tensor_within(grads, entry->start, entry->tensor->shape);
        if (leaf->grad)
            tensor_copy(grad, leaf->grad);
        if (clamp_ok(ctx))
            replace(&leaf->grad, grad);
    }
    scope_unwind(ctx, mark);
    return clamp_ok(ctx);
}

void model_note_update(clamp_model *model)
{
    /* Only a tape reads versions, and a program with its own backward pass never makes one. */
    const struct autograd *state = autograd_state(model->ctx);
    for (size_t i = 0; state && state->nodes_made > 0 && i < model->parameters.count; i++) {
        const struct entry *entry = &model->parameters.items[i];
        if (model_leaf(model, i)->state != GRAD_PENDING)
            continue;
        tensor_count_write(entry->master ? entry->master : entry->tensor);
        if (entry->compute)
            tensor_count_write(entry->compute);
    }
}
