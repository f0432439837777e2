/* Moving the parameters that a model trains into slabs, at a precision. New storage is filled
 * before any of it is swapped in, so running out of memory loses nothing. */
#include "nn/model.h"

#include <stdlib.h>

static void release_slab(struct slab *slab)
{
    object_unref(slab->weights);
    object_unref(slab->compute);
    object_unref(slab->grads);
}

void model_free_slabs(clamp_model *model)
{
    for (size_t i = 0; i < model->slab_count; i++)
        release_slab(&model->slabs[i]);
    free(model->slabs);
    model->slabs = NULL;
    model->slab_count = 0;
    tensor_replace(&model->statistics, NULL);
    tensor_replace(&model->rollback, NULL);
}

/* What the slabs are to become. The new tensors belong to the current scope. */
struct plan {
    clamp_dtype precision;
    clamp_level level;
    const bool *also;
    bool converts; /* to another precision, or makes the model flat */
    bool afresh;   /* no parameter keeps its place */

    struct slab *slabs;
    size_t slab_count, kept_count; /* the first few are the model's, with the same places */
    struct place {
        size_t slab;
        int64_t start;
        struct home home;
    } * places; /* for each parameter */
};

static bool needs_place(const clamp_model *model, const bool *also, size_t index)
{
    return !model_leaf(model, index)->frozen || (also && also[index]);
}

/* Whether frozen parameters take up places that they can give up. */
static bool can_shrink(const clamp_model *model, const bool *also)
{
    bool has_spare = false;
    for (size_t i = 0; i < model->parameters.count && !model->has_optimizer_state; i++) {
        const struct entry *entry = &model->parameters.items[i];
        const struct storage *own = entry->tensor->storage, *linked = storage_linked(own);
        if (entry->slab != NO_SLAB && (own->exposed_at || (linked && linked->exposed_at)))
            return false; /* the program has the slab's buffer */
        has_spare |= entry->slab != NO_SLAB && !needs_place(model, also, i);
    }
    return has_spare;
}

static bool lacks_places(const clamp_model *model, const bool *also)
{
    for (size_t i = 0; i < model->parameters.count; i++)
        if (model->parameters.items[i].slab == NO_SLAB && needs_place(model, also, i))
            return true;
    return false;
}

/* Places do not depend on the precision, so an optimizer's state survives a change of it. */
static void assign_places(const clamp_model *model, struct plan *plan)
{
    int64_t limit =
        min64(CLAMP_MAX_ELEMENTS,
              (int64_t)(model->ctx->device->info->max_allocation_bytes / sizeof(float)));
    plan->slab_count = plan->kept_count = plan->afresh ? 0 : model->slab_count;
    for (size_t i = 0; i < plan->kept_count; i++)
        plan->slabs[i] = model->slabs[i];
    for (size_t i = 0; i < model->parameters.count; i++) {
        const struct entry *entry = &model->parameters.items[i];
        struct place *place = &plan->places[i];
        *place = (struct place){plan->afresh ? NO_SLAB : entry->slab, entry->start};
        if (place->slab != NO_SLAB || !needs_place(model, plan->also, i))
            continue;
        int64_t count = tensor_count(entry->tensor);
        bool has_open = plan->slab_count > plan->kept_count;
        place->start =
            has_open ? round_up(plan->slabs[plan->slab_count - 1].count, SLAB_ALIGNMENT) : 0;
        if (!has_open || place->start + count > limit) {
            plan->slab_count++;
            place->start = 0;
        }
        place->slab = plan->slab_count - 1;
        plan->slabs[place->slab].count = place->start + count;
    }
}

static clamp_tensor *new_flat(clamp_context *ctx, clamp_dtype dtype, int64_t count)
{
    clamp_tensor *flat = tensor_new_for(ctx, dtype, SHAPE(count), LIFETIME_MODEL);
    tensor_fill(flat, 0);
    return flat;
}

/* The entry's place in `flat`, filled from its most precise values unless they lie there. */
static clamp_tensor *copy_into(const clamp_tensor *flat, int64_t start, const struct entry *entry)
{
    if (!flat)
        return NULL;
    clamp_tensor *place = tensor_within(flat, start, entry->tensor->shape);
    struct scope_mark mark = scope_mark(flat->ctx);
    const clamp_tensor *values = tensor_most_precise(entry->tensor);
    if (!tensors_may_overlap(place, values))
        tensor_copy(place, values);
    scope_unwind(flat->ctx, mark);
    return place;
}

/* fp32 weights stay where they are through a change of precision. */
static void fill_slabs(const clamp_model *model, struct plan *plan)
{
    clamp_context *ctx = model->ctx;
    size_t first = plan->converts ? 0 : plan->kept_count;
    clamp_dtype dtype = plan->level == CLAMP_O3 ? plan->precision : CLAMP_F32;
    bool has_copy = plan->level == CLAMP_O1 || plan->level == CLAMP_O2;
    for (struct slab *slab = plan->slabs + first; slab < plan->slabs + plan->slab_count; slab++) {
        if (!slab->weights || slab->weights->dtype != dtype)
            slab->weights = new_flat(ctx, dtype, slab->count);
        slab->compute = has_copy ? new_flat(ctx, plan->precision, slab->count) : NULL;
    }
    for (size_t i = 0; i < model->parameters.count; i++) {
        const struct entry *entry = &model->parameters.items[i];
        struct place *place = &plan->places[i];
        if (place->slab == NO_SLAB || place->slab < first)
            continue;
        place->home.values = copy_into(plan->slabs[place->slab].weights, place->start, entry);
        place->home.copy = copy_into(plan->slabs[place->slab].compute, place->start, entry);
    }
}

static void commit(clamp_model *model, struct plan *plan)
{
    for (size_t i = 0; i < model->parameters.count; i++) {
        struct entry *entry = &model->parameters.items[i];
        const struct place *place = &plan->places[i];
        entry_move(entry, place->home, plan->level, !plan->converts);
        entry->slab = place->slab;
        entry->start = place->start;
        entry->is_apart &= place->slab == NO_SLAB && !plan->converts;
        entry->is_fixed &= place->slab == NO_SLAB;
    }
    for (size_t i = 0; i < plan->slab_count; i++) {
        object_ref(plan->slabs[i].weights);
        object_ref(plan->slabs[i].compute);
        object_ref(plan->slabs[i].grads);
    }
    for (size_t i = 0; i < model->slab_count; i++)
        release_slab(&model->slabs[i]);
    free(model->slabs);
    model->slabs = plan->slabs;
    plan->slabs = NULL;
    model->slab_count = plan->slab_count;
    model->layouts += plan->afresh;
    model->precision = plan->precision;
    model->level = plan->level;
    model->flat = true;
}

static void move_buffers(clamp_model *model)
{
    int64_t count = 0;
    struct entry *buffers = model->buffers.items;
    for (size_t i = 0; i < model->buffers.count; i++) {
        buffers[i].start = count;
        count += tensor_count(buffers[i].tensor);
    }
    struct home *homes = host_alloc(model->ctx, model->buffers.count, sizeof *homes);
    clamp_tensor *statistics = new_flat(model->ctx, CLAMP_F32, count);
    clamp_tensor *rollback = new_flat(model->ctx, CLAMP_F32, count);
    for (size_t i = 0; i < model->buffers.count && homes; i++) {
        homes[i].values = copy_into(statistics, buffers[i].start, &buffers[i]);
        homes[i].copy = copy_into(rollback, buffers[i].start, &buffers[i]);
    }
    if (homes && clamp_ok(model->ctx)) {
        for (size_t i = 0; i < model->buffers.count; i++)
            entry_move(&buffers[i], homes[i], CLAMP_O0, false);
        tensor_replace(&model->statistics, statistics);
        tensor_replace(&model->rollback, rollback);
    }
    free(homes);
}

static bool arrange(clamp_model *model, clamp_dtype precision, clamp_level level, const bool *also)
{
    clamp_context *ctx = model->ctx;
    struct plan plan = {precision, level, also,
                        .converts =
                            !model->flat || precision != model->precision || level != model->level,
                        .afresh = !model->flat || can_shrink(model, also)};
    if (clamp_ok(ctx) && (plan.converts || plan.afresh || lacks_places(model, also))) {
        plan.slabs = host_alloc(ctx, model->parameters.count, sizeof *plan.slabs);
        plan.places = host_alloc(ctx, model->parameters.count, sizeof *plan.places);
        pool_trim(ctx);
        struct scope_mark mark = scope_mark(ctx);
        if (!model->flat && model->buffers.count > 0)
            move_buffers(model);
        if (plan.slabs && plan.places) {
            assign_places(model, &plan);
            fill_slabs(model, &plan);
            if (clamp_ok(ctx))
                commit(model, &plan);
        }
        scope_unwind(ctx, mark);
        free(plan.slabs);
        free(plan.places);
        pool_trim(ctx); /* the old storage is of no further use */
    }
    return model_set_frozen_apart(model, !plan.converts);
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
    if (model->level == CLAMP_O3 && (precision != model->precision || level != CLAMP_O3))
        return fail(model->ctx, CLAMP_ERROR_ORDER,
                    "the model is at O3 and has no masters left to change its precision from. "
                    "Build it again and load its weights");
    return arrange(model, precision, level, NULL);
}

bool model_prepare_gradients(clamp_model *model, const bool *also)
{
    clamp_context *ctx = model->ctx;
    if (model->adopts)
        return model->flat || model_gather_adopted(model);
    if (!arrange(model, model->precision, model->level, also))
        return false;
    struct scope_mark mark = scope_mark(ctx);
    for (size_t i = 0; i < model->slab_count; i++) {
        struct slab *slab = &model->slabs[i];
        clamp_tensor *grads = slab->grads ? slab->grads : new_flat(ctx, CLAMP_F32, slab->count);
        if (clamp_ok(ctx))
            tensor_replace(&slab->grads, grads);
    }
    for (size_t i = 0; i < model->parameters.count && clamp_ok(ctx); i++) {
        const struct entry *entry = &model->parameters.items[i];
        if (entry->slab == NO_SLAB)
            continue;
        const clamp_tensor *grads = model->slabs[entry->slab].grads;
        struct node *leaf = entry->tensor->node;
        if (leaf->grad && leaf->grad->storage->buffer == grads->storage->buffer)
            continue;
        clamp_tensor *grad = tensor_within(grads, entry->start, entry->tensor->shape);
        if (leaf->grad)
            tensor_copy(grad, leaf->grad);
        if (clamp_ok(ctx))
            tensor_replace(&leaf->grad, grad);
    }
    scope_unwind(ctx, mark);
    return clamp_ok(ctx);
}

void model_note_update(clamp_model *model)
{
    /* Only a tape reads versions, and a program with its own backward pass never makes one. */
    const struct autograd *state = autograd_state(model->ctx);
    for (size_t i = 0; i < model->parameters.count; i++) {
        struct entry *entry = &model->parameters.items[i];
        if (model_leaf(model, i)->state != GRAD_PENDING)
            continue;
        entry->was_trained = true;
        if (!state || state->nodes_made == 0)
            continue;
        tensor_count_write(entry->master ? entry->master : entry->tensor);
        if (entry->compute)
            tensor_count_write(entry->compute);
    }
}
