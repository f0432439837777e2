#include "amp/scaler.h"

#include "device/queue.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

static bool check_options(clamp_context *ctx, const clamp_scaler_opts *opts)
{
    const double scales[] = {opts->init_scale, opts->min_scale, opts->max_scale};
    const char *problem = NULL;
    for (size_t i = 0; i < COUNT_OF(scales); i++)
        if (!(scales[i] >= FLT_MIN && scales[i] <= FLT_MAX))
            problem = "init_scale, min_scale and max_scale must be positive fp32 numbers";
    if (opts->min_scale > opts->max_scale)
        problem = "min_scale must not be above max_scale";
    if (!(opts->growth_factor >= 1 && opts->growth_factor <= FLT_MAX))
        problem = "growth_factor must be at least 1";
    if (!(opts->backoff_factor > 0 && (float)opts->backoff_factor < 1))
        problem = "backoff_factor must be between 0 and 1";
    if (opts->growth_interval < 1 || opts->hysteresis < 1 || opts->max_skips < 0)
        problem = "growth_interval and hysteresis must be at least 1, and max_skips at least 0";
    return !problem || fail(ctx, CLAMP_ERROR_ARGUMENT, "the scaler's %s", problem);
}

static void destroy_scaler(void *self)
{
    clamp_scaler *scaler = self;
    reports_close(scaler);
    object_unref(scaler->state);
    object_unref(scaler->scale);
    free(scaler);
}

/* Any number that is never given out twice will do. */
static scale_id new_scale_id(clamp_context *ctx)
{
    struct autograd *state = autograd_state(ctx);
    return state ? ++state->nodes_made : UNSCALED;
}

clamp_scaler *scaler_new(clamp_context *ctx, const clamp_scaler_opts *given)
{
    clamp_scaler_opts opts = {CLAMP_SCALER_DEFAULTS};
    if (!options_read(ctx, "clamp_scaler_new", &opts, given) || !check_options(ctx, &opts))
        return NULL;
    clamp_scaler *scaler = object_new(ctx, sizeof *scaler, destroy_scaler);
    if (!scaler)
        return NULL;

    scaler->ctx = ctx;
    scaler->max_skips = opts.max_skips;
    scaler->id = new_scale_id(ctx);
    scaler->rules = (struct scaler_rules){
        .growth = (float)opts.growth_factor,
        .backoff = (float)opts.backoff_factor,
        .floor = (float)(opts.dynamic ? opts.min_scale : opts.init_scale),
        .ceiling = (float)(opts.dynamic ? opts.max_scale : opts.init_scale),
        .interval = opts.growth_interval,
        .hysteresis = opts.hysteresis,
    };
    struct scaler_state state = {
        .scale = fminf(fmaxf((float)opts.init_scale, scaler->rules.floor), scaler->rules.ceiling),
        .tolerance = opts.hysteresis,
    };
    scaler->state = device_struct_new(ctx, sizeof state, &state);
    scaler->scale = device_struct_first_float(scaler->state);
    if (!clamp_ok(ctx)) {
        object_unref(scaler);
        return NULL;
    }
    scaler->scale->storage->read_only = true;
    return scaler;
}

clamp_scaler *clamp_scaler_new(clamp_context *ctx, const clamp_scaler_opts *opts)
{
    clamp_scaler *scaler = scaler_new(ctx, opts);
    if (scaler)
        handle_open(&scaler->handle, ctx, scaler);
    return scaler;
}

void clamp_scaler_free(clamp_scaler **scaler)
{
    if (scaler && *scaler) {
        handle_close(&(*scaler)->handle);
        *scaler = NULL;
    }
}

struct scale_attrs {
    clamp_scaler *scaler; /* for forward only: it may be gone by backward */
    float floor;
};

static void scale_forward(struct op_call *call)
{
    const struct scale_attrs *attrs = call->attrs;
    if (tensor_count(call->in[0]) != 1) {
        op_fail(call, "the loss must have one element. Reduce it with clamp_mean");
        return;
    }
    call->out = tensor_new(call->ctx, CLAMP_F32, call->in[0]->shape);
    call->saved[0] = attrs->scaler->scale;
    LAUNCH(call->ctx, KERNEL("step/amp.cl", "amp_scale_loss"), grid_items(1), arg_tensor(call->out),
           arg_tensor(call->in[0]), arg_whole(attrs->scaler->state));
}

static void scale_backward(struct op_call *call)
{
    if (!grad_wanted(call, 0))
        return;
    clamp_tensor *grad = tensor_new(call->ctx, grad_dtype(call, 0), call->in[0]->shape);
    tensor_copy_scaled(grad, call->grad, call->saved[0], INFINITY);
    grad_add(call, 0, grad);
}

bool scale_is_above_floor(const struct op_call *call)
{
    return clamp_tensor_item(call->saved[0]) > ((const struct scale_attrs *)call->attrs)->floor;
}

clamp_tensor *clamp_scaler_scale(clamp_scaler *scaler, clamp_tensor *loss)
{
    static const struct op scale_op = {
        .name = "scale_loss",
        .policy = OP_ALWAYS_FLOAT,
        .inputs = {{"loss", IN_FLOAT}},
        .forward = scale_forward,
        .backward = scale_backward,
    };
    clamp_context *ctx = scaler ? scaler->ctx : clamp_tensor_context(loss);
    if (!scaler)
        fail(ctx, CLAMP_ERROR_ARGUMENT, "clamp_scaler_scale: the scaler is NULL");
    if (!scaler || !tensor_check(ctx, loss, "clamp_scaler_scale: the loss"))
        return tensor_placeholder(ctx);

    struct scale_attrs attrs = {scaler, scaler->rules.floor};
    clamp_tensor *scaled = DISPATCH(&scale_op, INPUTS(loss), ATTRS(attrs));
    if (scaled->node)
        scaled->node->applies_scale = scaler->id;
    return scaled;
}

bool scaler_update(clamp_scaler *scaler, int64_t number, double loss_weight)
{
    if (!LAUNCH(scaler->ctx, KERNEL("step/amp.cl", "amp_update_scale"), grid_items(1),
                arg_whole(scaler->state), ARG_STRUCT(scaler->rules)))
        return false;
    scaler->stepped = false;
    tensor_count_write(scaler->scale);
    if (scaler->id != UNSCALED)
        scaler->id = new_scale_id(scaler->ctx);
    reports_start(scaler, (struct step_facts){number, loss_weight, scaler->max_lr_scale});
    return clamp_ok(scaler->ctx);
}

bool clamp_scaler_update(clamp_scaler *scaler)
{
    if (!scaler || !clamp_ok(scaler->ctx))
        return false;
    if (!scaler->stepped)
        return fail(
            scaler->ctx, CLAMP_ERROR_ORDER,
            "clamp_scaler_update: there has been no clamp_scaler_step or clamp_scaler_verdict "
            "since the last update. When accumulating gradients, update only after the "
            "step");
    return scaler_update(scaler, (int64_t)scaler->reports_started + 1, 1);
}

void scaler_abandon_step(clamp_scaler *scaler)
{
    const struct step_status none = {0};
    scaler->stepped = false;
    queue_write(scaler->ctx, scaler->state->storage->buffer, offsetof(struct scaler_state, status),
                &none, offsetof(struct step_status, replayed_from));
}

clamp_tensor *clamp_scaler_scale_view(clamp_scaler *scaler)
{
    return scaler ? tensor_alias(scaler->scale) : NULL;
}

double clamp_scaler_get_scale(clamp_scaler *scaler)
{
    return scaler && scaler_catch_up(scaler) ? clamp_tensor_item(scaler->scale) : NAN;
}

int64_t clamp_scaler_skipped(clamp_scaler *scaler)
{
    return scaler && scaler_catch_up(scaler) ? scaler->skipped : 0;
}
