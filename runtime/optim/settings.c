/* Learning rates, groups and schedules, and the record of how they were set up. */
#include "optim/optim.h"

#include <float.h>
#include <stdlib.h>

static bool is_rate(double value)
{
    return value >= 0 && value <= FLT_MAX;
}

bool clamp_optim_set_lr(clamp_optim *optim, double lr)
{
    if (!optim || !clamp_ok(optim->ctx))
        return false;
    if (!is_rate(lr))
        return fail(optim->ctx, CLAMP_ERROR_ARGUMENT,
                    "the learning rate must be finite and not negative, but is %g", lr);
    optim->lr = lr;
    return true;
}

bool clamp_optim_set_group(clamp_optim *optim, const char *pattern, const clamp_group_opts *given)
{
    clamp_group_opts opts = {CLAMP_GROUP_DEFAULTS};
    if (!optim || !options_read(optim->ctx, "clamp_optim_set_group", &opts, given))
        return false;
    if (!(opts.lr_scale <= FLT_MAX && opts.weight_decay <= FLT_MAX))
        return fail(optim->ctx, CLAMP_ERROR_ARGUMENT,
                    "a group's lr_scale (%g) and weight_decay (%g) must be finite", opts.lr_scale,
                    opts.weight_decay);

    const struct entry_list *parameters = &optim->model->parameters;
    bool found = false;
    for (size_t i = 0; i < parameters->count && pattern; i++) {
        if (!name_matches(pattern, parameters->items[i].name))
            continue;
        found = optim->settings_changed = true;
        if (opts.lr_scale >= 0)
            optim->settings[i].lr_scale = (float)opts.lr_scale;
        if (opts.weight_decay >= 0)
            optim->settings[i].weight_decay = (float)opts.weight_decay;
    }
    return found || fail(optim->ctx, CLAMP_ERROR_ARGUMENT,
                         "no parameter matches \"%.200s\". The first is named %s",
                         pattern ? pattern : "", parameters->items[0].name);
}

bool clamp_optim_set_schedule(clamp_optim *optim, const clamp_schedule_opts *given)
{
    const clamp_schedule_opts defaults = {CLAMP_SCHEDULE_DEFAULTS};
    clamp_schedule_opts opts = defaults;
    if (!optim || !options_read(optim->ctx, "clamp_optim_set_schedule", &opts, given))
        return false;
    const char *problem = NULL;
    if ((unsigned)opts.kind > CLAMP_SCHEDULE_LINEAR)
        problem = "kind is not a clamp_schedule_kind";
    else if (opts.warmup_steps < 0 || opts.step_size < 1)
        problem = "warmup_steps must be at least 0, and step_size at least 1";
    else if (schedule_has_end((int)opts.kind) && opts.total_steps <= opts.warmup_steps)
        problem = "total_steps must be above warmup_steps";
    else if (!schedule_has_end((int)opts.kind) && (opts.total_steps || opts.final_factor != 0))
        problem = "total_steps and final_factor need the kind CLAMP_SCHEDULE_COSINE or _LINEAR";
    else if (opts.kind != CLAMP_SCHEDULE_STEP &&
             (opts.step_size != defaults.step_size || opts.gamma != defaults.gamma))
        problem = "step_size and gamma need the kind CLAMP_SCHEDULE_STEP";
    else if (!is_rate(opts.final_factor) || !(opts.gamma >= 0 && opts.gamma <= 1))
        problem = "final_factor must not be negative, and gamma must be from 0 to 1";
    if (problem)
        return fail(optim->ctx, CLAMP_ERROR_ARGUMENT, "the schedule's %s", problem);

    optim->schedule =
        (struct lr_schedule){(int)opts.kind, opts.warmup_steps,        opts.total_steps,
                             opts.step_size, (float)opts.final_factor, (float)opts.gamma};
    return true;
}

struct setup *setup_new(const clamp_optim *optim)
{
    return host_alloc(optim->ctx, 1,
                      sizeof(struct setup) +
                          optim->model->parameters.count * sizeof(struct parameter_setup));
}

void setup_free(struct setup *setup)
{
    if (setup)
        rules_free(&setup->rules);
    free(setup);
}

bool optim_end_setup(clamp_optim *optim)
{
    clamp_context *ctx = optim->ctx;
    struct autograd *state = autograd_state(ctx);
    if (optim->setup || !clamp_ok(ctx))
        return clamp_ok(ctx);
    struct setup *setup = setup_new(optim);
    if (!setup)
        return false;
    *setup = (struct setup){ctx->random.seed,   optim->lr,       optim->rule.ema_weight,
                            optim->has_average, optim->schedule, rules_copy(ctx, &state->rules)};
    for (size_t i = 0; i < optim->model->parameters.count; i++)
        setup->parameters[i] =
            (struct parameter_setup){optim->settings[i], model_leaf(optim->model, i)->frozen};
    if (clamp_ok(ctx))
        optim->setup = setup;
    else
        setup_free(setup);
    return clamp_ok(ctx);
}
