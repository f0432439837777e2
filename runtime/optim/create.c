/* Making and freeing optimizers. */
#include "optim/optim.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

static void destroy_optim(void *self)
{
    clamp_optim *optim = self;
    optim_release_slabs(optim);
    if (--optim->model->optimizers == 0)
        optim->model->has_optimizer_state = false;
    void *objects[] = {optim->device_settings, optim->parameter_states, optim->state,
                       optim->verdict,         optim->factor,           optim->norms,
                       optim->no_scale,        optim->checked_by,       optim->model};
    for (size_t i = 0; i < COUNT_OF(objects); i++)
        object_unref(objects[i]);
    setup_free(optim->setup);
    free(optim->average_views);
    free(optim->slabs);
    free(optim->settings);
    free(optim);
}

static void allocate_state(clamp_optim *optim)
{
    clamp_context *ctx = optim->ctx;
    size_t parameter_count = optim->model->parameters.count;
    optim->device_settings =
        device_struct_new(ctx, parameter_count * sizeof(struct parameter_settings), NULL);
    optim->parameter_states =
        device_struct_new(ctx, parameter_count * sizeof(struct parameter_state), NULL);
    optim->state = device_struct_new(ctx, sizeof(struct optim_state), NULL);
    optim->verdict = device_struct_new(ctx, sizeof(struct verdict), NULL);
    optim->factor = device_struct_first_float(optim->verdict);
    optim->norms = device_struct_new(ctx, (size_t)optim_block_count(optim) * sizeof(float), NULL);
    optim->no_scale = scaler_new(ctx, CLAMP_SCALER_OPTS(.init_scale = 1, .dynamic = 0));
    if (optim->no_scale)
        optim->no_scale->id = UNSCALED;
}

static clamp_optim *optim_new(clamp_model *model, struct update_rule rule, double lr,
                              double weight_decay)
{
    clamp_context *ctx = model_context(model);
    if (!(weight_decay >= 0 && weight_decay <= FLT_MAX))
        fail(ctx, CLAMP_ERROR_ARGUMENT, "weight_decay must not be negative, but is %g",
             weight_decay);
    if (clamp_ok(ctx) && model->untrainable)
        fail(ctx, CLAMP_ERROR_FILE, "%s", model->untrainable);
    if (clamp_ok(ctx) && model->parameters.count == 0)
        fail(ctx, CLAMP_ERROR_ORDER,
             "the model has no parameters. Add its layers, then optimize it");
    if (!clamp_ok(ctx) || !model_prepare_gradients(model, NULL))
        return NULL;
    clamp_optim *optim = object_new(ctx, sizeof *optim, destroy_optim);
    if (!optim)
        return NULL;

    optim->ctx = ctx;
    optim->model = object_ref(model);
    model->optimizers++;
    optim->layout = model->layouts;
    optim->rule = rule;
    optim->initial_lr = lr;
    optim->max_norm = optim->max_value = INFINITY;
    optim->divisor = 1;
    optim->settings_changed = true;
    optim->settings = host_alloc(ctx, model->parameters.count, sizeof *optim->settings);
    optim->average_views = host_alloc(ctx, model->parameters.count, sizeof(clamp_tensor *));
    optim->slabs = host_alloc(ctx, model->parameters.count, sizeof *optim->slabs);
    if (clamp_optim_set_lr(optim, lr)) {
        for (size_t i = 0; i < model->parameters.count; i++)
            optim->settings[i] = (struct parameter_settings){0, 1, (float)weight_decay};
        allocate_state(optim);
        optim_prepare_slabs(optim, NULL);
    }
    if (!clamp_ok(ctx)) {
        object_unref(optim);
        return NULL;
    }
    handle_open(&optim->handle, ctx, optim);
    return optim;
}

static bool is_decay_rate(double rate)
{
    return rate >= 0 && rate < 1;
}

clamp_optim *clamp_sgd_new(clamp_model *model, const clamp_sgd_opts *given)
{
    clamp_context *ctx = model_context(model);
    clamp_sgd_opts opts = {CLAMP_SGD_DEFAULTS};
    options_read(ctx, "clamp_sgd_new", &opts, given);
    if (!is_decay_rate(opts.momentum) || (opts.nesterov && opts.momentum == 0))
        fail(ctx, CLAMP_ERROR_ARGUMENT,
             "SGD's momentum must be from 0 to below 1, and above 0 with nesterov, but is %g",
             opts.momentum);
    struct update_rule rule = {
        .kind = opts.nesterov ? UPDATE_NESTEROV : UPDATE_SGD,
        .beta1 = (float)opts.momentum,
        .one_minus_beta1 = 1,
        .one_minus_beta2 = 1,
        .stochastic_rounding = opts.stochastic_rounding != 0,
    };
    return optim_new(model, rule, opts.lr, opts.weight_decay);
}

static clamp_optim *adam_new(clamp_model *model, enum update_kind kind, clamp_adam_opts opts,
                             const clamp_adam_opts *given)
{
    clamp_context *ctx = model_context(model);
    options_read(ctx, kind == UPDATE_ADAM ? "clamp_adam_new" : "clamp_adamw_new", &opts, given);
    if (!is_decay_rate(opts.beta1) || !is_decay_rate(opts.beta2))
        fail(ctx, CLAMP_ERROR_ARGUMENT, "Adam's betas must be from 0 to below 1, but are %g and %g",
             opts.beta1, opts.beta2);
    if (!(opts.eps >= FLT_MIN && opts.eps <= FLT_MAX))
        fail(ctx, CLAMP_ERROR_ARGUMENT,
             "Adam's eps is %g, but must be a positive fp32 number, or a zero gradient gives NaN",
             opts.eps);
    struct update_rule rule = {
        .kind = kind,
        .beta1 = (float)opts.beta1,
        .beta2 = (float)opts.beta2,
        .one_minus_beta1 = (float)(1 - opts.beta1),
        .one_minus_beta2 = (float)(1 - opts.beta2),
        .eps = (float)opts.eps,
        .stochastic_rounding = opts.stochastic_rounding != 0,
    };
    return optim_new(model, rule, opts.lr, opts.weight_decay);
}

clamp_optim *clamp_adam_new(clamp_model *model, const clamp_adam_opts *opts)
{
    return adam_new(model, UPDATE_ADAM, (clamp_adam_opts){CLAMP_ADAM_DEFAULTS}, opts);
}

clamp_optim *clamp_adamw_new(clamp_model *model, const clamp_adam_opts *opts)
{
    return adam_new(model, UPDATE_ADAMW, (clamp_adam_opts){CLAMP_ADAMW_DEFAULTS}, opts);
}

void clamp_optim_free(clamp_optim **optim)
{
    if (optim && *optim) {
        handle_close(&(*optim)->handle);
        *optim = NULL;
    }
}
