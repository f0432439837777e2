/* The moving average of the weights. The step itself updates it. */
#include "optim/optim.h"

bool clamp_optim_set_ema(clamp_optim *optim, double decay)
{
    if (!optim || !clamp_ok(optim->ctx))
        return false;
    if (!(decay >= 0 && decay <= 1))
        return fail(optim->ctx, CLAMP_ERROR_ARGUMENT,
                    "the average's decay must be from 0 to 1, but is %g", decay);
    optim->rule.ema_weight = (float)(1 - decay);
    bool had_average = optim->has_average;
    optim->has_average = true;
    optim->has_average = optim_prepare_slabs(optim, NULL) || had_average;
    return clamp_ok(optim->ctx);
}

/* A parameter that has never been trained is its own average. */
static clamp_tensor *read_only_values(const struct entry *entry)
{
    clamp_tensor *values = tensor_as(tensor_most_precise(entry->tensor), CLAMP_F32);
    clamp_tensor *view = tensor_within(values, 0, values->shape);
    if (view->storage)
        view->storage->read_only = true;
    return view;
}

/* Its version counts the program's writes. */
static clamp_tensor *average_of(clamp_optim *optim, const struct entry *entry)
{
    clamp_tensor **kept = &optim->average_views[entry - optim->model->parameters.items];
    if (!*kept) {
        struct scope_mark mark = scope_mark(optim->ctx);
        clamp_tensor *view = entry_view(entry, optim->slabs[entry->slab].ema);
        *kept = clamp_ok(optim->ctx) ? object_ref(view) : NULL;
        scope_unwind(optim->ctx, mark);
    }
    if (!*kept)
        return tensor_placeholder(optim->ctx);
    if (!optim->average_began && (*kept)->storage->version == 0)
        tensor_copy(*kept, entry->master ? entry->master : entry->tensor);
    return *kept;
}

void average_follow_weights(clamp_optim *optim)
{
    if (optim->average_began || !optim->has_average || !clamp_ok(optim->ctx))
        return;
    for (size_t i = 0; i < optim->model->parameters.count; i++)
        if (optim->model->parameters.items[i].slab != NO_SLAB)
            average_of(optim, &optim->model->parameters.items[i]);
}

clamp_tensor *clamp_optim_ema(clamp_optim *optim, const char *name)
{
    if (!optim)
        return NULL;
    const struct entry *entry = name ? model_find(optim->model, name) : NULL;
    if (!entry || entry->kind == ENTRY_BUFFER)
        fail(optim->ctx, CLAMP_ERROR_ARGUMENT, "clamp_optim_ema: there is no parameter \"%.200s\"",
             name ? name : "");
    else if (!optim->has_average)
        fail(optim->ctx, CLAMP_ERROR_ORDER, "clamp_optim_ema: call clamp_optim_set_ema first");
    else if (optim_prepare_step(optim)) /* the view must stay where it is */
        return entry->slab == NO_SLAB ? read_only_values(entry)
                                      : tensor_alias(average_of(optim, entry));
    return tensor_placeholder(optim->ctx);
}

static bool check_same_entries(const clamp_model *model, const clamp_model *other_model)
{
    const struct entry *entry;
    for (size_t i = 0; (entry = model_entry_at(model, i)); i++) {
        const struct entry *other = model_find(other_model, entry->name);
        if (!other || !shape_equal(other->tensor->shape, entry->tensor->shape))
            return fail(model->ctx, CLAMP_ERROR_ARGUMENT,
                        "clamp_optim_copy_ema: only one of the models has %s of the shape %s",
                        entry->name, SHAPE_TEXT(entry->tensor->shape));
    }
    return true;
}

bool clamp_optim_copy_ema(clamp_optim *optim, clamp_model *target)
{
    clamp_context *ctx = optim ? optim->ctx : model_context(target);
    if (!optim || !target || target->ctx != ctx)
        return fail(ctx, CLAMP_ERROR_ARGUMENT,
                    "clamp_optim_copy_ema needs an optimizer and a model of one context");
    if (!check_same_entries(optim->model, target) || !check_same_entries(target, optim->model))
        return false;
    const struct entry *entry;
    for (size_t i = 0; (entry = model_entry_at(optim->model, i)); i++) {
        struct scope_mark mark = scope_mark(ctx);
        const char *name = entry->name;
        clamp_tensor_assign(clamp_model_get(target, name), entry->kind == ENTRY_BUFFER
                                                               ? entry->tensor
                                                               : clamp_optim_ema(optim, name));
        scope_unwind(ctx, mark);
    }
    return clamp_ok(ctx);
}
