/* The step: check, unscale, clip, update. */
#include "amp/check.h"
#include "optim/optim.h"

#include "lib/random.h"

#include <math.h>

/* The first parameter with a gradient that no step has used; NULL, and an error, if none has. */
static const struct node *first_pending(const clamp_optim *optim, const char *function)
{
    for (size_t i = 0; i < optim->model->parameters.count; i++)
        if (model_leaf(optim->model, i)->state == GRAD_PENDING)
            return model_leaf(optim->model, i);
    fail(optim->ctx, CLAMP_ERROR_ORDER,
         "%s: no parameter has a gradient. Call %s; each step uses its gradients up", function,
         optim->model->adopts
             ? "clamp_optim_grads_ready first"
             : "clamp_backward first, on a loss that depends on this optimizer's model");
    return NULL;
}

/* Whether the first pass has seen just the gradients that are pending now. */
static bool is_checked(const clamp_optim *optim)
{
    for (size_t i = 0; i < optim->model->parameters.count; i++) {
        const struct node *leaf = model_leaf(optim->model, i);
        bool pending = leaf->state == GRAD_PENDING;
        if (pending != optim->settings[i].active || (pending && leaf->grad_factor != optim->factor))
            return false;
    }
    return optim->checked_by;
}

static bool check_scales(const clamp_optim *optim, const clamp_scaler *scaler, const char *function)
{
    for (size_t i = 0; i < optim->model->parameters.count; i++) {
        const struct node *leaf = model_leaf(optim->model, i);
        if (leaf->state != GRAD_PENDING || leaf->scale == scaler->id)
            continue;
        return fail(optim->ctx, CLAMP_ERROR_ORDER, "%s: the gradient of %s %s", function,
                    optim->model->parameters.items[i].name,
                    scaler->id == UNSCALED ? "carries a loss scale. Step with clamp_scaler_step"
                    : leaf->scale == UNSCALED && optim->model->adopts
                        ? "is not scaled. Give the scaler to clamp_optim_grads_ready"
                    : leaf->scale == UNSCALED
                        ? "is not scaled. Call backward on the result of clamp_scaler_scale"
                        : "was scaled by another scaler, or before this one's last update");
    }
    return true;
}

static void upload_settings(clamp_optim *optim)
{
    for (size_t i = 0; i < optim->model->parameters.count; i++) {
        int active = model_leaf(optim->model, i)->state == GRAD_PENDING;
        optim->settings_changed |= optim->settings[i].active != active;
        optim->settings[i].active = active;
    }
    if (optim->settings_changed)
        optim->settings_changed = !tensor_upload(optim->device_settings, optim->settings);
}

/* From here on, reading a gradient applies the verdict's factor. */
static void judge(clamp_optim *optim)
{
    check_judge(optim->verdict, optim->checked_by, optim->norms, optim->divisor, optim->max_norm);
    for (size_t i = 0; i < optim->model->parameters.count; i++) {
        struct node *leaf = model_leaf(optim->model, i);
        if (leaf->state == GRAD_PENDING) {
            leaf_reset(leaf, GRAD_PENDING);
            leaf->grad_factor = object_ref(optim->factor);
            leaf->grad_limit = optim->max_value;
        }
    }
}

bool optim_check(clamp_optim *optim, clamp_scaler *scaler, const char *function)
{
    clamp_context *ctx = optim->ctx;
    if (!optim_end_setup(optim) || !first_pending(optim, function) ||
        !check_scales(optim, scaler, function) || !optim_prepare_step(optim))
        return false;
    bool checked = is_checked(optim);
    upload_settings(optim);
    if (checked)
        return clamp_ok(ctx);

    for (size_t i = 0; i < optim->model->slab_count; i++)
        check_blocks(optim->norms, optim->model->slabs[i].grads, optim->slabs[i].blocks,
                     optim->device_settings);
    object_ref(scaler);
    object_unref(optim->checked_by);
    optim->checked_by = scaler;
    judge(optim);
    return clamp_ok(ctx);
}

static void forget_check(clamp_optim *optim)
{
    object_unref(optim->checked_by);
    optim->checked_by = NULL;
    optim->max_norm = optim->max_value = INFINITY;
    optim->divisor = 1;
}

void optim_uncheck(clamp_optim *optim)
{
    for (size_t i = 0; i < optim->model->parameters.count; i++)
        leaf_reset(model_leaf(optim->model, i), model_leaf(optim->model, i)->state);
    forget_check(optim);
}

static void update(clamp_optim *optim, clamp_scaler *scaler)
{
    clamp_context *ctx = optim->ctx;
    const clamp_model *model = optim->model;
    int64_t parameter_count = (int64_t)model->parameters.count;
    LAUNCH(ctx, KERNEL("step/optim.cl", "optim_count_step"), grid_items(parameter_count),
           arg_whole(optim->state), arg_whole(optim->parameter_states),
           arg_whole(optim->device_settings), arg_int(parameter_count), arg_whole(optim->verdict),
           arg_whole(scaler->state), arg_float(optim->lr), ARG_STRUCT(optim->schedule),
           ARG_STRUCT(optim->rule));

    /* The kernel numbers this draw by the applied steps, under a key that no op uses. */
    struct draw rounding = {{(unsigned)ctx->random.seed, ~(unsigned)(ctx->random.seed >> 32)}};
    for (size_t i = 0; i < model->slab_count; i++) {
        const struct slab *slab = &model->slabs[i];
        const struct optim_slab *own = &optim->slabs[i];
        LAUNCH(ctx, KERNEL("step/optim.cl", "optim_update"),
               grid_groups(device_struct_count(own->blocks, sizeof(struct block))),
               arg_tensor(slab->weights), arg_tensor(slab->compute), arg_tensor(slab->grads),
               arg_tensor(own->first), arg_tensor(own->second), arg_tensor(own->ema),
               arg_whole(own->blocks), arg_whole(optim->device_settings),
               arg_whole(optim->parameter_states), arg_whole(optim->state),
               arg_whole(optim->verdict), arg_float(optim->max_value), ARG_STRUCT(optim->rule),
               ARG_STRUCT(rounding));
    }

    if (model->statistics) {
        int64_t count = tensor_count(model->statistics);
        LAUNCH(ctx, KERNEL("step/optim.cl", "optim_settle_statistics"),
               grid_items(spans_in(ctx, count)), arg_whole(model->statistics),
               arg_whole(model->rollback), arg_int(count), arg_whole(optim->verdict));
    }
}

void optim_end_step(clamp_optim *optim, enum grad_state state)
{
    for (size_t i = 0; i < optim->model->parameters.count; i++) {
        struct node *leaf = model_leaf(optim->model, i);
        if (state == GRAD_USED && leaf->state == GRAD_PENDING)
            leaf->state = GRAD_USED;
        else
            leaf_reset(leaf, GRAD_NONE);
    }
    forget_check(optim);
}

static double max_lr_scale(const clamp_optim *optim)
{
    double largest = 0;
    for (size_t i = 0; i < optim->model->parameters.count; i++)
        if (optim->settings[i].active)
            largest = fmax(largest, optim->settings[i].lr_scale);
    return largest;
}

bool optim_step(clamp_optim *optim, clamp_scaler *scaler, const char *function)
{
    if (!optim_check(optim, scaler, function))
        return false;
    average_follow_weights(optim);
    update(optim, scaler);
    optim->average_began = optim->has_average;
    model_note_update(optim->model);
    optim_end_step(optim, GRAD_USED);
    scaler->stepped = true;
    scaler->max_lr_scale = max_lr_scale(optim);
    return clamp_ok(optim->ctx);
}

bool clamp_optim_step(clamp_optim *optim)
{
    return optim && optim_step(optim, optim->no_scale, "clamp_optim_step") &&
           clamp_scaler_update(optim->no_scale);
}

bool clamp_optim_zero_grad(clamp_optim *optim)
{
    if (!optim || !clamp_ok(optim->ctx))
        return false;
    if (optim->checked_by == optim->no_scale)
        scaler_abandon_step(optim->no_scale);
    optim_end_step(optim, GRAD_NONE);
    return true;
}

static bool check_pair(const clamp_scaler *scaler, const clamp_optim *optim, const char *function)
{
    clamp_context *ctx = scaler ? scaler->ctx : optim ? optim->ctx : NULL;
    if (!scaler || !optim)
        return fail(ctx, CLAMP_ERROR_ARGUMENT, "%s: the scaler or the optimizer is NULL", function);
    if (optim->ctx != ctx)
        return fail(ctx, CLAMP_ERROR_ARGUMENT, "%s: the optimizer is of another context", function);
    return clamp_ok(ctx);
}

bool clamp_optim_grads_ready(clamp_optim *optim, clamp_scaler *scaler)
{
    if ((!optim || scaler) && !check_pair(scaler, optim, "clamp_optim_grads_ready"))
        return false;
    if (!optim->model->adopts)
        return fail(optim->ctx, CLAMP_ERROR_ORDER,
                    "clamp_optim_grads_ready is for adopted parameters. This model's get their "
                    "gradients from clamp_backward");
    if (!clamp_optim_zero_grad(optim))
        return false;
    for (size_t i = 0; i < optim->model->parameters.count; i++) {
        struct node *leaf = model_leaf(optim->model, i);
        leaf_reset(leaf, leaf->frozen ? GRAD_NONE : GRAD_PENDING);
        leaf->scale = scaler ? scaler->id : UNSCALED;
    }
    return true;
}

bool clamp_scaler_unscale(clamp_scaler *scaler, clamp_optim *optim)
{
    if (!check_pair(scaler, optim, "clamp_scaler_unscale"))
        return false;
    if (is_checked(optim) && optim->checked_by == scaler)
        return fail(optim->ctx, CLAMP_ERROR_ORDER,
                    "clamp_scaler_unscale: these gradients are already unscaled. Call it once per "
                    "optimizer and step");
    return optim_check(optim, scaler, "clamp_scaler_unscale");
}

bool clamp_scaler_step(clamp_scaler *scaler, clamp_optim *optim)
{
    if (!check_pair(scaler, optim, "clamp_scaler_step"))
        return false;
    if (optim->last_scale == scaler->id)
        return fail(optim->ctx, CLAMP_ERROR_ORDER,
                    "clamp_scaler_step: this optimizer has already stepped. Call "
                    "clamp_scaler_update after each step");
    if (!optim_step(optim, scaler, "clamp_scaler_step"))
        return false;
    optim->last_scale = scaler->id;
    return true;
}

static bool clip(clamp_optim *optim, const char *function, double *setting, double limit)
{
    const struct node *pending = clamp_ok(optim->ctx) ? first_pending(optim, function) : NULL;
    if (!pending)
        return false;
    if (!(limit > 0))
        return fail(optim->ctx, CLAMP_ERROR_ARGUMENT, "%s: the limit must be positive, not %g",
                    function, limit);
    if (isfinite(optim->max_norm) || isfinite(optim->max_value))
        return fail(optim->ctx, CLAMP_ERROR_ORDER, "%s: these gradients are already clipped",
                    function);
    *setting = limit;
    if (is_checked(optim))
        judge(optim);
    else if (pending->scale == UNSCALED)
        optim_check(optim, optim->no_scale, function);
    return clamp_ok(optim->ctx);
}

bool clamp_optim_clip_norm(clamp_optim *optim, double max_norm)
{
    return optim && clip(optim, "clamp_optim_clip_norm", &optim->max_norm, max_norm);
}

bool clamp_optim_clip_value(clamp_optim *optim, double max_value)
{
    return optim && clip(optim, "clamp_optim_clip_value", &optim->max_value, max_value);
}

double clamp_optim_grad_norm(clamp_optim *optim)
{
    if (!optim || !clamp_ok(optim->ctx))
        return NAN;
    /* Gradients that are waiting must not be answered with the last step's norm. */
    for (size_t i = 0; i < optim->model->parameters.count && !is_checked(optim); i++) {
        const struct node *leaf = model_leaf(optim->model, i);
        if (leaf->state == GRAD_PENDING && leaf->scale != UNSCALED)
            fail(
                optim->ctx, CLAMP_ERROR_ORDER,
                "clamp_optim_grad_norm: the gradients are scaled. Call clamp_scaler_unscale first");
        if (leaf->state == GRAD_PENDING) {
            optim_check(optim, optim->no_scale, "clamp_optim_grad_norm");
            break;
        }
    }
    struct verdict verdict;
    return tensor_download(optim->verdict, &verdict) ? verdict.norm : NAN;
}

int64_t clamp_optim_steps(clamp_optim *optim)
{
    struct optim_state state;
    return optim && tensor_download(optim->state, &state) ? state.steps : 0;
}

double clamp_optim_last_lr(clamp_optim *optim)
{
    struct optim_state state;
    return optim && tensor_download(optim->state, &state) ? state.lr : NAN;
}
