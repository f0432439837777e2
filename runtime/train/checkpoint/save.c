/* Taking stock of a run, and saving it. */
#include "train/checkpoint/checkpoint.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool check_positions(const struct run *run, const char *function)
{
    const clamp_position *positions = run->opts.positions;
    bool valid = run->opts.position_count >= (positions ? 1 : 0);
    for (int i = 0; i < run->opts.position_count && valid; i++) {
        valid = positions && positions[i].name && positions[i].name[0];
        for (int earlier = 0; earlier < i && valid; earlier++)
            valid = strcmp(positions[earlier].name, positions[i].name) != 0;
    }
    return valid ||
           fail(run->ctx, CLAMP_ERROR_ARGUMENT,
                "%s: there must be position_count positions, each with its own name", function);
}

static bool find_parts(struct run *run, const char *function)
{
    const clamp_checkpoint_opts *opts = &run->opts;
    if (opts->trainer ? opts->optim || opts->scaler : !opts->optim)
        return fail(run->ctx, CLAMP_ERROR_ARGUMENT,
                    "%s: the options must name either a trainer, or an optimizer and its scaler",
                    function);
    run->trainer = opts->trainer;
    run->optim = run->trainer ? run->trainer->optim : opts->optim;
    run->scaler = run->trainer   ? run->trainer->scaler
                  : opts->scaler ? opts->scaler
                                 : run->optim->no_scale;
    run->model = run->optim->model;
    if (run->optim->ctx != run->ctx || run->scaler->ctx != run->ctx)
        return fail(run->ctx, CLAMP_ERROR_ARGUMENT,
                    "%s: the trainer, optimizer or scaler is of another context", function);
    if (run->trainer && run->trainer->in_step)
        return fail(run->ctx, CLAMP_ERROR_ORDER, "%s cannot be called from the loss callback",
                    function);
    return true;
}

static enum optimizer_kind kind_of(const struct update_rule *rule)
{
    return rule->kind == UPDATE_ADAMW      ? KIND_ADAMW
           : rule->kind == UPDATE_ADAM     ? KIND_ADAM
           : rule->kind == UPDATE_NESTEROV ? KIND_NESTEROV
           : rule->beta1 != 0              ? KIND_MOMENTUM
                                           : KIND_SGD;
}

/* One that was never set is stored like the default. */
static struct lr_schedule stored_schedule(struct lr_schedule schedule)
{
    return schedule.step_size ? schedule : (struct lr_schedule){.step_size = 1, .gamma = 0.1f};
}

static void take_snapshot(struct run *run)
{
    const clamp_optim *optim = run->optim;
    const clamp_scaler *scaler = run->scaler;
    struct snapshot *now = &run->now;
    *now = (struct snapshot){
        .version = CHECKPOINT_VERSION,
        .random = run->ctx->random,
        .optimizer = (int)kind_of(&optim->rule),
        .lr = optim->lr,
        .initial_lr = optim->initial_lr,
        .rule = optim->rule,
        .schedule = stored_schedule(optim->schedule),
        .has_average = optim->has_average,
        .scaler_rules = scaler->rules,
        .updates = (int64_t)scaler->reports_started,
        .skipped = scaler->skipped,
        .skips_in_row = scaler->skips_in_row,
        .bad_losses_in_row = scaler->bad_losses_in_row,
        .has_trainer = run->trainer != NULL,
    };
    if (run->trainer) {
        now->trainer = run->trainer->opts;
        now->stats = run->trainer->stats;
        now->history = run->trainer->history;
        now->accumulated_batches = run->trainer->accumulated_batches;
    }
    if (now->accumulated_batches > 0) {
        now->share_unit = run->trainer->share_unit;
        now->accumulated_weight = run->trainer->accumulated_weight;
    }
    tensor_download(optim->state, &now->optim);
    tensor_download(optim->verdict, &now->verdict);
    tensor_download(scaler->state, &now->scaler);
}

static void take_parameter_snapshots(struct run *run)
{
    const struct entry_list *entries = &run->model->parameters;
    run->parameter_states = host_alloc(run->ctx, entries->count, sizeof *run->parameter_states);
    run->parameters = host_alloc(run->ctx, entries->count, sizeof *run->parameters);
    if (!run->parameter_states || !run->parameters ||
        !tensor_download(run->optim->parameter_states, run->parameter_states))
        return;
    /* A trainer with no accumulated batch is about to discard what gradients there are. */
    bool gradients_count = !run->trainer || run->trainer->accumulated_batches > 0;
    for (size_t i = 0; i < entries->count; i++) {
        bool pending = model_leaf(run->model, i)->state == GRAD_PENDING;
        run->parameters[i] = (struct parameter_snapshot){
            run->parameter_states[i].steps, gradients_count && pending, run->optim->settings[i],
            model_leaf(run->model, i)->frozen, entries->items[i].was_trained};
    }
}

bool run_open(struct run *run, clamp_context *ctx, const char *function,
              const clamp_checkpoint_opts *given)
{
    *run = (struct run){.ctx = ctx, .opts = {CLAMP_CHECKPOINT_DEFAULTS}};
    if (!options_read(ctx, function, &run->opts, given) || !find_parts(run, function) ||
        !check_positions(run, function) || !autograd_state(ctx))
        return false;
    if (run->trainer && run->trainer->interrupted)
        trainer_drop_accumulated_batches(run->trainer); /* as the next step would */
    if (!scaler_catch_up(run->scaler) || !optim_prepare_slabs(run->optim, NULL))
        return false;
    take_snapshot(run);
    take_parameter_snapshots(run);
    return clamp_ok(ctx);
}

void run_close(struct run *run)
{
    free(run->parameter_states);
    free(run->parameters);
}

static bool check_between_batches(const struct run *run)
{
    const clamp_optim *optim = run->optim;
    if (optim->checked_by || isfinite(optim->max_norm) || isfinite(optim->max_value) ||
        run->scaler->stepped)
        return fail(run->ctx, CLAMP_ERROR_ORDER,
                    "clamp_checkpoint_save: a step is half done. Save before unscaling and "
                    "clipping, or after the step and the scaler's update");
    for (size_t i = 0; i < run->model->parameters.count; i++) {
        const struct entry *entry = &run->model->parameters.items[i];
        if (run->parameters[i].has_gradient && entry->tensor->node->scale != run->scaler->id)
            return fail(run->ctx, CLAMP_ERROR_ORDER,
                        "clamp_checkpoint_save: the gradient of %s does not carry the scale that "
                        "would be saved. Name its scaler in the options, or discard it with "
                        "clamp_optim_zero_grad",
                        entry->name);
    }
    return true;
}

static void add_part(struct bundle *bundle, const char *prefix, const struct entry *entry,
                     const clamp_tensor *flat)
{
    if (flat)
        bundle_add(bundle, prefix, entry->name, entry_view(entry, flat), CLAMP_F32);
}

static void add_tensors(struct bundle *bundle, const struct run *run)
{
    const clamp_model *model = run->model;
    const struct entry *stored;
    for (size_t i = 0; (stored = model_entry_at(model, i)); i++) {
        if (run->opts.trained_only && stored->kind != ENTRY_BUFFER && stored->slab == NO_SLAB &&
            !stored->was_trained)
            checksum_add_omitted(bundle, stored->name, stored->tensor);
        else
            bundle_add_entry(bundle, "", stored,
                             stored->is_fixed ? stored->tensor->dtype : CLAMP_F32);
    }
    for (size_t i = 0; i < model->parameters.count; i++) {
        const struct entry *entry = &model->parameters.items[i];
        if (entry->slab == NO_SLAB)
            continue;
        const struct optim_slab *slab = &run->optim->slabs[entry->slab];
        add_part(bundle, FIRST_MOMENT, entry, slab->first);
        add_part(bundle, SECOND_MOMENT, entry, slab->second);
        add_part(bundle, AVERAGE, entry, run->optim->has_average ? slab->ema : NULL);
        if (run->parameters[i].has_gradient)
            add_part(bundle, GRADIENT, entry, model->slabs[entry->slab].grads);
    }
    for (size_t i = 0; i < model->buffers.count; i++)
        add_part(bundle, COMMITTED, &model->buffers.items[i], model->rollback);
}

static void add_setup(struct bundle *bundle, const struct run *run, const struct setup *setup)
{
    struct snapshot at_first = run->now;
    at_first.random.seed = setup->seed;
    at_first.lr = setup->lr;
    at_first.rule.ema_weight = setup->ema_weight;
    at_first.has_average = setup->has_average;
    at_first.schedule = stored_schedule(setup->schedule);
    fields_write_setup(bundle, SETUP_FIELDS, "", run_fields, &at_first, &run->now);
    for (size_t i = 0; i < run->model->parameters.count; i++) {
        struct parameter_snapshot parameter = run->parameters[i];
        parameter.settings = setup->parameters[i].settings;
        parameter.frozen = setup->parameters[i].frozen;
        fields_write_setup(bundle, PARAMETER_SETUP_FIELDS, run->model->parameters.items[i].name,
                           parameter_fields, &parameter, &run->parameters[i]);
    }
}

static void add_fields(struct bundle *bundle, const struct run *run)
{
    fields_write(bundle, RESERVED_PREFIX, "", version_fields, &run->now);
    checkpoint_add_rules(bundle, run->optim->setup);
    if (run->optim->setup)
        add_setup(bundle, run, run->optim->setup);
    fields_write(bundle, RESERVED_PREFIX, "", run_fields, &run->now);
    if (run->trainer)
        fields_write(bundle, RESERVED_PREFIX, "", trainer_fields, &run->now);
    for (int i = 0; i < run->opts.position_count; i++)
        fields_write(bundle, POSITION_FIELDS, run->opts.positions[i].name, position_fields,
                     &run->opts.positions[i]);
    for (size_t i = 0; i < run->model->parameters.count; i++)
        fields_write(bundle, PARAMETER_FIELDS, run->model->parameters.items[i].name,
                     parameter_fields, &run->parameters[i]);
}

bool checkpoint_write(clamp_context *ctx, const char *path, const clamp_checkpoint_opts *opts)
{
    struct bundle bundle = {.ctx = ctx, .function = "clamp_checkpoint_save", .of_model = true};
    struct run run;
    if (run_open(&run, ctx, bundle.function, opts) && check_between_batches(&run)) {
        struct scope_mark mark = scope_mark(ctx);
        average_follow_weights(run.optim);
        add_fields(&bundle, &run);
        add_tensors(&bundle, &run);
        bundle_finish(&bundle, path);
        scope_unwind(ctx, mark);
    }
    run_close(&run);
    return clamp_ok(ctx);
}
