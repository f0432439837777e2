/* Learning rates, groups, schedules and the moving average. */
#include "optim/optim.h"

#include <float.h>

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
    if (!is_rate(opts.lr_scale) || !(opts.weight_decay <= FLT_MAX))
        return fail(
            optim->ctx, CLAMP_ERROR_ARGUMENT,
            "a group's lr_scale (%g) and weight_decay (%g) must be finite, and lr_scale not "
            "negative",
            opts.lr_scale, opts.weight_decay);

    const struct entry_list *parameters = &optim->model->parameters;
    bool found = false;
    for (size_t i = 0; i < parameters->count && pattern; i++) {
        if (!name_matches(pattern, entry_name(&parameters->items[i])))
            continue;
        found = optim->settings_changed = true;
        optim->settings[i].lr_scale = (float)opts.lr_scale;
        if (opts.weight_decay >= 0)
            optim->settings[i].weight_decay = (float)opts.weight_decay;
    }
    return found || fail(optim->ctx, CLAMP_ERROR_ARGUMENT,
                         "no parameter matches \"%.200s\". The first is named %s",
                         pattern ? pattern : "", entry_name(&parameters->items[0]));
}

bool clamp_optim_set_schedule(clamp_optim *optim, const clamp_schedule_opts *given)
{
    clamp_schedule_opts opts = {CLAMP_SCHEDULE_DEFAULTS};
    if (!optim || !options_read(optim->ctx, "clamp_optim_set_schedule", &opts, given))
        return false;
    const char *problem = NULL;
    if ((unsigned)opts.kind > CLAMP_SCHEDULE_STEP)
        problem = "kind is not a clamp_schedule_kind";
    else if (opts.warmup_steps < 0 || opts.step_size < 1)
        problem = "warmup_steps must be at least 0, and step_size at least 1";
    else if (opts.kind == CLAMP_SCHEDULE_COSINE && opts.total_steps <= opts.warmup_steps)
        problem = "total_steps must be above warmup_steps";
    else if (!is_rate(opts.final_factor) || !(opts.gamma >= 0 && opts.gamma <= 1))
        problem = "final_factor must not be negative, and gamma must be from 0 to 1";
    if (problem)
        return fail(optim->ctx, CLAMP_ERROR_ARGUMENT, "the schedule's %s", problem);

    optim->schedule =
        (struct lr_schedule){(int)opts.kind, opts.warmup_steps,        opts.total_steps,
                             opts.step_size, (float)opts.final_factor, (float)opts.gamma};
    return true;
}

bool clamp_optim_set_ema(clamp_optim *optim, double decay)
{
    if (!optim || !clamp_ok(optim->ctx))
        return false;
    if (!(decay >= 0 && decay <= 1))
        return fail(optim->ctx, CLAMP_ERROR_ARGUMENT,
                    "the average's decay must be from 0 to 1, but is %g", decay);
    optim->rule.ema_weight = (float)(1 - decay);
    for (size_t i = 0; i < optim->model->slab_count; i++) {
        const struct slab *slab = &optim->model->slabs[i];
        if (optim->slabs[i].ema)
            continue;
        optim->slabs[i].ema =
            device_struct_new(optim->ctx, (size_t)slab->count * sizeof(float), NULL);
        if (optim->slabs[i].ema)
            tensor_copy(optim->slabs[i].ema, slab->weights);
    }
    return clamp_ok(optim->ctx);
}

clamp_tensor *clamp_optim_ema(clamp_optim *optim, const char *name)
{
    if (!optim)
        return NULL;
    const struct entry *entry = name ? model_find(optim->model, name) : NULL;
    if (!entry || entry->kind == ENTRY_BUFFER)
        fail(optim->ctx, CLAMP_ERROR_ARGUMENT, "clamp_optim_ema: there is no parameter \"%.200s\"",
             name ? name : "");
    else if (!optim->slabs[entry->slab].ema)
        fail(optim->ctx, CLAMP_ERROR_ORDER, "clamp_optim_ema: call clamp_optim_set_ema first");
    else
        return entry_view(entry, optim->slabs[entry->slab].ema);
    return tensor_placeholder(optim->ctx);
}
