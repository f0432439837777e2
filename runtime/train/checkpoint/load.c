/* Resuming. All is read, checked and allocated before the first change to the run. */
#include "io/sink.h"
#include "train/checkpoint/checkpoint.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* What the run is to become. */
struct load {
    struct run run;
    struct staging staging;
    struct merge merge;

    struct snapshot next, setup; /* the latter is how the file's run began */
    struct parameter_snapshot *parameters;
    bool *has_state; /* for each parameter: its moments are to come from the file */
    clamp_position *positions;
    struct rules rules;
    struct setup *next_setup;
    bool has_average;
    clamp_tensor **averages; /* for each slab, or NULL; new ones belong to the current scope */
    double gradient_factor;  /* from the file's loss scale to the run's */
};

static const struct source *source_of(const struct load *load)
{
    return &load->staging.file->source;
}

static bool read_version(struct load *load)
{
    clamp_weights *file = load->staging.file;
    if (!clamp_weights_metadata(file, RESERVED_PREFIX "version"))
        return refuse(source_of(load), "is not a checkpoint: it holds tensors, but no training "
                                       "state. Load it as weights, to start a new run from them");
    if (!fields_read(file, RESERVED_PREFIX, "", version_fields, &load->next))
        return false;
    return load->next.version <= CHECKPOINT_VERSION ||
           refuse(source_of(load),
                  "is a checkpoint of format %d, but libclamp %s reads only up to %d. Use a newer "
                  "libclamp, or load it as weights",
                  load->next.version, clamp_version(), CHECKPOINT_VERSION);
}

static bool read_run_fields(struct load *load)
{
    clamp_weights *file = load->staging.file;
    struct snapshot *next = &load->next;
    if (!fields_read(file, RESERVED_PREFIX, "", run_fields, next) ||
        (next->has_trainer && !fields_read(file, RESERVED_PREFIX, "", trainer_fields, next)))
        return false;
    if (next->optimizer != load->run.now.optimizer)
        return refuse(source_of(load),
                      "holds the state of the optimizer %s, which is of no use to %s. Resume with "
                      "the same kind, or load it as weights",
                      optimizer_words[next->optimizer], optimizer_words[load->run.now.optimizer]);
    if (schedule_has_end(next->schedule.kind) &&
        next->schedule.total_steps <= next->schedule.warmup_steps)
        return refuse(source_of(load), "is damaged: its schedule ends within its warm-up");
    if (!next->has_trainer) {
        next->stats = (clamp_train_stats){.steps = next->updates,
                                          .applied = next->optim.steps,
                                          .skipped = next->skipped,
                                          .loss = NAN};
        next->history = (struct history){0};
        next->accumulated_batches = 0;
    }
    if (next->accumulated_weight == 0) /* a file with no shares */
        next->accumulated_weight = next->accumulated_batches;
    load->setup = *next;
    return fields_read_setup(file, SETUP_FIELDS, "", run_fields, &load->setup);
}

static bool has_average_of(const struct load *load, const char *name)
{
    struct text key = {0};
    text_add(&key, AVERAGE "%s", name);
    return weights_find(load->staging.file, key.chars);
}

static bool read_parameter_fields(struct load *load)
{
    const struct run *run = &load->run;
    const struct entry_list *entries = &run->model->parameters;
    load->parameters = host_alloc(run->ctx, entries->count, sizeof *load->parameters);
    load->has_state = host_alloc(run->ctx, entries->count, sizeof *load->has_state);
    if (!load->parameters || !load->has_state)
        return false;
    for (size_t i = 0; i < entries->count; i++) {
        load->parameters[i] = run->parameters[i];
        if (!fields_read(load->staging.file, PARAMETER_FIELDS, entries->items[i].name,
                         parameter_fields, &load->parameters[i]))
            return false;
        /* One that was frozen from the start has none, or moments that are all zero. */
        const struct parameter_snapshot *stored = &load->parameters[i];
        load->has_state[i] = !stored->frozen || stored->steps > 0 || stored->has_gradient ||
                             has_average_of(load, entries->items[i].name);
        /* Only a trainer counts and averages the batches that it accumulates. */
        if (load->parameters[i].has_gradient && load->next.has_trainer != run->now.has_trainer)
            return refuse(source_of(load),
                          "was saved in the middle of accumulating gradients, so only %s can "
                          "resume it",
                          load->next.has_trainer ? "a trainer" : "a manual loop");
    }
    return true;
}

static bool read_positions(struct load *load)
{
    const clamp_checkpoint_opts *opts = &load->run.opts;
    load->positions = host_alloc(load->run.ctx, opts->position_count, sizeof *load->positions);
    for (int i = 0; i < opts->position_count && load->positions; i++)
        fields_read(load->staging.file, POSITION_FIELDS, opts->positions[i].name, position_fields,
                    &load->positions[i]);
    return clamp_ok(load->run.ctx);
}

static bool is_dynamic(const struct scaler_rules *rules)
{
    return rules->floor < rules->ceiling;
}

/* A static scale says nothing about what a dynamic one should be, nor the other way round. */
static void adapt_scaler(struct load *load)
{
    const struct snapshot *now = &load->run.now;
    const struct scaler_rules *rules = &now->scaler_rules;
    struct snapshot *next = &load->next;
    float saved_scale = next->scaler.scale;
    if (is_dynamic(&next->scaler_rules) != is_dynamic(rules)) {
        next->scaler = (struct scaler_state){.scale = now->scaler.scale,
                                             .tolerance = rules->hysteresis,
                                             .status = next->scaler.status};
        next->skips_in_row = next->bad_losses_in_row = 0;
    }
    next->scaler.scale = fminf(fmaxf(next->scaler.scale, rules->floor), rules->ceiling);
    float *replayed_from = &next->scaler.status.replayed_from;
    if (*replayed_from > 0)
        *replayed_from =
            is_dynamic(rules) ? fminf(fmaxf(*replayed_from, rules->floor), rules->ceiling) : 0;
    next->scaler.tolerance = (int)min64(next->scaler.tolerance, rules->hysteresis);
    next->stats.scale = next->scaler.scale;
    load->gradient_factor = (double)next->scaler.scale / saved_scale;
}

/* A schedule is taken whole or not at all. */
static void merge_schedule(struct load *load)
{
    const struct lr_schedule *own = &load->run.now.schedule;
    /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): fields are stored to the bit */
    if (memcmp(&load->setup.schedule, own, sizeof *own) != 0)
        load->setup.schedule = load->next.schedule;
}

/* A program that sets the rate as it runs may have set the first one too. So the rate that its
 * optimizer was made with counts as the same set-up. */
static void merge_lr(struct load *load, struct snapshot *program)
{
    struct snapshot *next = &load->next;
    if (program->lr == next->initial_lr && program->lr > 0) {
        if (next->lr == load->setup.lr && next->lr != program->lr)
            listing_add(&load->merge.taken, "optim.lr = %g (not %g)", next->lr, program->lr);
        program->lr = next->lr;
    } else if (next->initial_lr == 0 || !load->merge.takes_tunables) {
        next->initial_lr = program->initial_lr;
    }
}

static void merge_run_settings(struct load *load)
{
    struct snapshot program = load->run.now, *next = &load->next, *setup = &load->setup;
    if (!next->has_average)
        next->rule.ema_weight = setup->rule.ema_weight = program.rule.ema_weight;
    merge_schedule(load);
    merge_lr(load, &program);
    uint64_t seed = program.random.seed;
    if (seed != 0 && seed != next->random.seed && seed != setup->random.seed)
        listing_add(&load->merge.taken, "random.seed = %llu (not %llu)",
                    (unsigned long long)next->random.seed, (unsigned long long)seed);
    fields_merge(&load->merge, "", run_fields, next, setup, &program);
    if (load->run.trainer && next->has_trainer)
        fields_merge(&load->merge, "", trainer_fields, next, setup, &program);
}

static bool merge_settings(struct load *load)
{
    const struct run *run = &load->run;
    struct setup *next_setup = load->next_setup = setup_new(run->optim);
    if (!next_setup)
        return false;
    adapt_scaler(load);
    merge_run_settings(load);
    const struct snapshot *began = &load->setup;
    *next_setup = (struct setup){began->random.seed, began->lr, began->rule.ema_weight,
                                 began->has_average, began->schedule};
    for (size_t i = 0; i < run->model->parameters.count; i++) {
        const char *name = run->model->parameters.items[i].name;
        struct parameter_snapshot setup = load->parameters[i];
        if (fields_read_setup(load->staging.file, PARAMETER_SETUP_FIELDS, name, parameter_fields,
                              &setup))
            fields_merge(&load->merge, name, parameter_fields, &load->parameters[i], &setup,
                         &run->parameters[i]);
        next_setup->parameters[i] = (struct parameter_setup){setup.settings, setup.frozen};
    }
    load->rules = checkpoint_merge_rules(load->staging.file, &load->merge, &next_setup->rules);
    return clamp_ok(run->ctx);
}

/* A failure from here on may leave the run with more room than it had, but with the same values. */
static bool make_room(struct load *load)
{
    const struct run *run = &load->run;
    size_t count = run->model->parameters.count;
    bool *needed = host_alloc(run->ctx, count, sizeof *needed);
    for (size_t i = 0; i < count && needed; i++)
        needed[i] = load->has_state[i] || !load->parameters[i].frozen;
    optim_prepare_slabs(run->optim, needed);
    free(needed);
    return clamp_ok(run->ctx);
}

static bool prepare_averages(struct load *load)
{
    const struct run *run = &load->run;
    bool adds = load->next.has_average && !run->now.has_average &&
                (run->opts.restore_settings || !load->setup.has_average);
    if (load->next.has_average != run->now.has_average && !adds) {
        listing_add(&load->merge.kept, "%s",
                    run->now.has_average ? "a moving average, which starts from the file's weights"
                                         : "no moving average");
        load->next_setup->has_average = run->now.has_average;
    }
    load->has_average = run->now.has_average || adds;
    load->averages = host_alloc(run->ctx, run->model->slab_count, sizeof(clamp_tensor *));
    for (size_t i = 0; i < run->model->slab_count && load->averages; i++) {
        load->averages[i] = load->has_average ? run->optim->slabs[i].ema : NULL;
        if (adds && !load->averages[i])
            load->averages[i] = tensor_new_for(run->ctx, CLAMP_F32,
                                               SHAPE(run->model->slabs[i].count), LIFETIME_MODEL);
    }
    return clamp_ok(run->ctx);
}

static struct staged *want_part(struct load *load, const char *prefix, const struct entry *entry,
                                const clamp_tensor *flat, enum staged_values values)
{
    if (!flat)
        return NULL;
    return staging_want(&load->staging, prefix, entry->name, entry_view(entry, flat), values);
}

static bool want_state_tensors(struct load *load)
{
    const clamp_model *model = load->run.model;
    for (size_t i = 0; i < model->parameters.count; i++) {
        const struct entry *entry = &model->parameters.items[i];
        if (entry->slab == NO_SLAB || !load->has_state[i])
            continue;
        const struct optim_slab *slab = &load->run.optim->slabs[entry->slab];
        want_part(load, FIRST_MOMENT, entry, slab->first, FP32_FINITE);
        want_part(load, SECOND_MOMENT, entry, slab->second, FP32_NOT_NEGATIVE);
        want_part(load, load->next.has_average ? AVERAGE : "", entry, load->averages[entry->slab],
                  ANY_FLOATS);
        if (!load->parameters[i].has_gradient)
            continue;
        struct staged *gradient =
            want_part(load, GRADIENT, entry, model->slabs[entry->slab].grads, FP32_ANY);
        if (gradient)
            gradient->factor = load->gradient_factor;
    }
    /* After the buffers themselves, whose assignment writes here too. */
    for (size_t i = 0; i < model->buffers.count; i++)
        want_part(load, COMMITTED, &model->buffers.items[i], model->rollback, FP32_ANY);
    return staging_check(&load->staging);
}

static bool check_omitted(const struct load *load)
{
    const struct entry_list *entries = &load->run.model->parameters;
    for (size_t i = 0; i < entries->count && clamp_ok(load->run.ctx); i++)
        checksum_verify_omitted(load->staging.file, entries->items[i].name,
                                entries->items[i].tensor);
    return clamp_ok(load->run.ctx);
}

static bool prepare(struct load *load)
{
    load->staging.passes_over_omitted = true;
    load->next = load->run.now;
    if (!read_version(load) ||
        !staging_want_model(&load->staging, load->run.model, CLAMP_LOAD_OPTS(.refuse_extra = 1)) ||
        !read_run_fields(load) || !read_parameter_fields(load) || !read_positions(load) ||
        !check_omitted(load))
        return false;
    return merge_settings(load) && make_room(load) && prepare_averages(load) &&
           want_state_tensors(load) && staging_read(&load->staging);
}

static void commit_optimizer(struct load *load)
{
    const struct run *run = &load->run;
    clamp_optim *optim = run->optim;
    optim_end_step(optim, GRAD_NONE);
    for (size_t i = 0; i < run->model->parameters.count; i++) {
        const struct parameter_snapshot *parameter = &load->parameters[i];
        struct node *leaf = model_leaf(run->model, i);
        run->parameter_states[i] = (struct parameter_state){.steps = parameter->steps};
        optim->settings[i] = parameter->settings;
        leaf->frozen = parameter->frozen;
        run->model->parameters.items[i].was_trained =
            parameter->was_trained || parameter->steps > 0;
        if (parameter->has_gradient && !leaf->frozen) {
            leaf_reset(leaf, GRAD_PENDING);
            leaf->scale = run->scaler->id;
        }
    }
    for (size_t i = 0; i < run->model->slab_count; i++)
        if (!optim->slabs[i].ema)
            optim->slabs[i].ema = object_ref(load->averages[i]);
    for (size_t i = 0; i < run->model->parameters.count; i++)
        if (run->model->parameters.items[i].slab != NO_SLAB && !load->has_state[i])
            optim_reset_parameter(optim, &run->model->parameters.items[i]);
    run->model->has_optimizer_state = true;
    optim->average_began = optim->has_average = load->has_average;
    optim->settings_changed = true;
    optim->last_scale = UNSCALED;
    optim->lr = load->next.lr;
    optim->initial_lr = load->next.initial_lr;
    setup_free(optim->setup);
    optim->setup = load->next_setup;
    load->next_setup = NULL;
    optim->rule = load->next.rule;
    optim->schedule = load->next.schedule;
    tensor_upload(optim->parameter_states, run->parameter_states);
    tensor_upload(optim->state, &load->next.optim);
    tensor_upload(optim->verdict, &load->next.verdict);
}

static void commit_scaler(clamp_scaler *scaler, const struct snapshot *next)
{
    scaler->stepped = false;
    scaler->reports_started = scaler->reports_read = (uint64_t)next->updates;
    scaler->skipped = next->skipped;
    scaler->skips_in_row = next->skips_in_row;
    scaler->bad_losses_in_row = next->bad_losses_in_row;
    tensor_upload(scaler->state, &next->scaler);
}

static void commit(struct load *load)
{
    const struct run *run = &load->run;
    commit_optimizer(load);
    commit_scaler(run->scaler, &load->next);
    if (run->trainer) {
        run->trainer->stats = load->next.stats;
        run->trainer->history = load->next.history;
        run->trainer->accumulated_batches = load->next.accumulated_batches;
        run->trainer->share_unit = load->next.share_unit;
        run->trainer->accumulated_weight = load->next.accumulated_weight;
    }
    run->ctx->random = load->next.random;
    rules_replace(&autograd_state(run->ctx)->rules, &load->rules);
    for (int i = 0; i < run->opts.position_count; i++)
        run->opts.positions[i].value = load->positions[i].value;
}

static void log_settings(struct load *load, struct listing *listing, const char *whose)
{
    if (listing->count > 0)
        log_message(load->run.ctx, CLAMP_LOG_WARNING,
                    "%s was saved with other settings. The run goes on with %s: %s",
                    source_of(load)->path, whose, listing_finish(listing));
}

bool checkpoint_read(clamp_context *ctx, const char *path, const clamp_checkpoint_opts *opts)
{
    if (!clamp_ok(ctx))
        return false;
    const char *function = "clamp_checkpoint_load";
    struct scope_mark mark = scope_mark(ctx);
    struct load load = {0};
    if (run_open(&load.run, ctx, function, opts) &&
        staging_open(&load.staging, ctx, function, path)) {
        load.merge.takes_tunables = load.run.opts.restore_settings;
        if (prepare(&load) && staging_commit(&load.staging)) {
            commit(&load);
            log_settings(&load, &load.merge.kept, "the program's");
            log_settings(&load, &load.merge.taken, "the file's");
            sink_remove_abandoned(path); /* this run may never write to that path */
        }
    }
    free(load.parameters);
    free(load.has_state);
    free(load.positions);
    rules_free(&load.rules);
    setup_free(load.next_setup);
    free(load.averages);
    staging_close(&load.staging);
    run_close(&load.run);
    scope_unwind(ctx, mark);
    return clamp_ok(ctx);
}
