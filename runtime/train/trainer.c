#include "train/distributed/replica.h"

#include <math.h>
#include <stdlib.h>

static void destroy_trainer(void *self)
{
    clamp_trainer *trainer = self;
    if (trainer->scaler)
        trainer->scaler->on_report = NULL;
    object_unref(trainer->scaler);
    object_unref(trainer->optim);
    object_unref(trainer->diagnosis);
    replica_free(trainer->replica);
    object_unref(trainer->opts.ranks);
    free(trainer);
}

static void on_report(void *user, const struct step_report *report)
{
    clamp_trainer *trainer = user;
    const struct step_status *status = &report->state.last_status;
    const clamp_step_record record = {
        .step = report->facts.number,
        .loss = status->loss_sum / (float)report->facts.loss_weight,
        .scale = report->state.last_scale,
        .grad_norm = status->grad_norm,
        .lr = status->lr,
        .applied = outcome_of(status) == STEP_APPLIED,
    };
    trainer->stats.applied += record.applied;
    trainer->stats.skipped += !record.applied;
    trainer->stats.loss = record.loss;
    trainer->stats.scale = report->state.scale;
    if (trainer->opts.on_step)
        trainer->opts.on_step(trainer->opts.user, &record);
    divergence_watch(trainer, &record);
}

void trainer_announce(clamp_trainer *trainer, struct diagnosis *diagnosis)
{
    const clamp_diagnosis *facts = &diagnosis->public;
    trainer->stats.causes[facts->cause]++;
    trainer->history.has_diverged |= facts->cause == CLAMP_CAUSE_DIVERGED;
    /* The routine search for a scale must not hide the pins before it. */
    if (facts->action != CLAMP_ACTION_LOWERED_SCALE || !trainer->diagnosis ||
        trainer->diagnosis->public.step != facts->step) {
        object_unref(trainer->diagnosis);
        trainer->diagnosis = object_ref(diagnosis);
    }
    if (facts->action != CLAMP_ACTION_STOPPED)
        diagnosis_log(trainer->ctx, diagnosis);
    if (trainer->opts.on_diagnosis)
        trainer->opts.on_diagnosis(trainer->opts.user, facts);
    if (facts->action == CLAMP_ACTION_STOPPED)
        fail(trainer->ctx, CLAMP_ERROR_NUMERIC, "%s", facts->message);
}

double trainer_own_weight(const clamp_trainer *trainer)
{
    return trainer->replica ? trainer->replica->weight : 1;
}

static bool check_options(clamp_context *ctx, const clamp_trainer_opts *opts)
{
    if ((unsigned)opts->on_overflow > CLAMP_HEAL)
        return fail(ctx, CLAMP_ERROR_ARGUMENT, "%d is not a clamp_overflow_mode",
                    (int)opts->on_overflow);
    if (opts->accumulate < 1 || opts->max_replays < 0)
        return fail(ctx, CLAMP_ERROR_ARGUMENT,
                    "accumulate (%d) must be at least 1, and max_replays (%lld) at least 0",
                    opts->accumulate, (long long)opts->max_replays);
    if (opts->check_every < -1)
        return fail(
            ctx, CLAMP_ERROR_ARGUMENT,
            "check_every (%lld) must be a count of batches, 0 for never, or -1 for automatic",
            (long long)opts->check_every);
    if (!(opts->clip_norm >= 0 && opts->clip_value >= 0) ||
        (opts->clip_norm > 0 && opts->clip_value > 0))
        return fail(ctx, CLAMP_ERROR_ARGUMENT,
                    "clip_norm (%g) and clip_value (%g) must not be negative, or both be set",
                    opts->clip_norm, opts->clip_value);
    if (opts->bucket_bytes < 1 || (opts->wire != CLAMP_F32 && opts->wire != CLAMP_BF16))
        return fail(ctx, CLAMP_ERROR_ARGUMENT,
                    "bucket_bytes (%d) must be at least 1, and wire (%s) fp32 or bf16: a sum in "
                    "fp16 could overflow",
                    opts->bucket_bytes, clamp_dtype_name(opts->wire));
    if (opts->ranks && opts->ranks->ctx != ctx)
        return fail(ctx, CLAMP_ERROR_ARGUMENT,
                    "clamp_trainer_new: the ranks are of another context");
    return precision_check(ctx, "clamp_trainer_new", opts->precision, opts->level);
}

static clamp_trainer *make_trainer(clamp_optim *optim, const clamp_trainer_opts *given)
{
    clamp_context *ctx = optim ? optim->ctx : NULL;
    clamp_trainer_opts opts = {CLAMP_TRAINER_DEFAULTS};
    if (!optim || !options_read(ctx, "clamp_trainer_new", &opts, given) ||
        !check_options(ctx, &opts))
        return NULL;
    clamp_trainer *trainer = object_new(ctx, sizeof *trainer, destroy_trainer);
    if (!trainer)
        return NULL;

    const clamp_scaler_opts *unit_scale = CLAMP_SCALER_OPTS(.init_scale = 1, .dynamic = 0);
    bool scales = opts.precision == CLAMP_F16 && (opts.level == CLAMP_O1 || opts.level == CLAMP_O2);
    trainer->ctx = ctx;
    trainer->optim = object_ref(optim);
    trainer->scaler = scaler_new(ctx, opts.scaler || scales ? opts.scaler : unit_scale);
    trainer->opts = opts;
    trainer->opts.scaler = NULL;
    object_ref(opts.ranks);
    if (!clamp_model_set_precision(optim->model, opts.precision, opts.level)) {
        object_unref(trainer);
        return NULL;
    }
    trainer->scaler->on_report = on_report;
    trainer->scaler->report_user = trainer;
    trainer->stats.loss = NAN;
    trainer->stats.scale = clamp_scaler_get_scale(trainer->scaler);
    return trainer;
}

clamp_trainer *clamp_trainer_new(clamp_optim *optim, const clamp_trainer_opts *opts)
{
    clamp_trainer *trainer = make_trainer(optim, opts);
    clamp_trainer_opts own = {CLAMP_TRAINER_DEFAULTS};
    options_copy(NULL, __func__, &own, opts); /* the other ranks must hear of a failure */
    if (!replica_join(own.ranks, trainer) || !trainer) {
        object_unref(trainer);
        return NULL;
    }
    handle_open(&trainer->handle, trainer->ctx, trainer);
    return trainer;
}

void clamp_trainer_free(clamp_trainer **trainer)
{
    if (trainer && *trainer) {
        handle_close(&(*trainer)->handle);
        *trainer = NULL;
    }
}

clamp_tensor *trainer_run_batch(clamp_trainer *trainer, const struct batch *batch, double weight,
                                const struct backward_watch *watch)
{
    struct pass_frame frame;
    struct scope_mark mark = scope_mark(trainer->ctx);
    clamp_tensor *flags = tensor_within(trainer->scaler->state,
                                        offsetof(struct scaler_state, status.flags) / sizeof(int),
                                        SHAPE(sizeof(struct overflow_flags) / sizeof(int)));
    pass_push(trainer->ctx, &frame)->overflow_flags = clamp_ok(trainer->ctx) ? flags : NULL;
    clamp_tensor *loss = batch_forward(batch);
    backward_weighted(clamp_scaler_scale(trainer->scaler, loss), weight, watch);
    pass_pop(trainer->ctx, &frame);
    scope_unwind(trainer->ctx, mark);
    return loss;
}

void trainer_drop_accumulated_batches(clamp_trainer *trainer)
{
    const clamp_model *model = trainer->optim->model;
    scaler_abandon_step(trainer->scaler);
    if (model->statistics)
        tensor_copy(model->statistics, model->rollback);
    trainer->accumulated_batches = 0;
    trainer->interrupted = false;
}

void trainer_prepare_optim(clamp_trainer *trainer, double weight)
{
    clamp_optim *optim = trainer->optim;
    optim->divisor = weight;
    optim->max_norm = trainer->opts.clip_norm > 0 ? trainer->opts.clip_norm : INFINITY;
    optim->max_value = trainer->opts.clip_value > 0 ? trainer->opts.clip_value : INFINITY;
}

static void step_optimizer(clamp_trainer *trainer)
{
    clamp_context *ctx = trainer->ctx;
    const uint64_t own_seed = ctx->random.seed;
    if (trainer->replica) /* stochastic rounding must be the same everywhere */
        ctx->random.seed = trainer->replica->common_seed;
    trainer_prepare_optim(trainer, trainer->accumulated_weight);
    trainer->accumulated_batches = 0;
    if (optim_step(trainer->optim, trainer->scaler, "clamp_trainer_step"))
        scaler_update(trainer->scaler, trainer->stats.steps, trainer->accumulated_weight);
    ctx->random.seed = own_seed;
}

static bool enter(clamp_trainer *trainer, const char *function, enum ranks_call call, double share)
{
    if (trainer->in_step)
        return fail(trainer->ctx, CLAMP_ERROR_ORDER, "%s cannot be called from the loss callback",
                    function);
    optim_prepare_step(trainer->optim);
    if (!replica_open_call(trainer, call, share)) {
        ranks_barrier(trainer->opts.ranks);
        return false;
    }
    if (trainer->interrupted)
        trainer_drop_accumulated_batches(trainer);
    trainer->in_step = true;
    return true;
}

static bool leave(clamp_trainer *trainer)
{
    ranks_barrier(trainer->opts.ranks);
    sites_restart(&autograd_state(trainer->ctx)->sites);
    trainer->in_step = false;
    trainer->interrupted = !clamp_ok(trainer->ctx);
    return !trainer->interrupted;
}

/* Brings what has been accumulated into the unit of a batch with this share. */
static void set_share_unit(clamp_trainer *trainer, double share)
{
    clamp_context *ctx = trainer->ctx;
    const clamp_model *model = trainer->optim->model;
    double ratio = trainer->share_unit > 0 ? trainer->share_unit / share : 1;
    trainer->share_unit = share;
    trainer->accumulated_weight =
        trainer->accumulated_batches > 0 ? trainer->accumulated_weight * ratio : 0;
    if (trainer->accumulated_batches == 0 || ratio == 1)
        return;

    struct scope_mark mark = scope_mark(ctx);
    clamp_tensor *factor = tensor_new(ctx, CLAMP_F32, SCALAR_SHAPE);
    tensor_fill(factor, ratio);
    clamp_tensor *loss_sum =
        tensor_within(trainer->scaler->state,
                      offsetof(struct scaler_state, status.loss_sum) / sizeof(float), SCALAR_SHAPE);
    tensor_copy_scaled(loss_sum, loss_sum, factor, INFINITY);
    for (size_t i = 0; i < model->slab_count; i++)
        tensor_copy_scaled(model->slabs[i].grads, model->slabs[i].grads, factor, INFINITY);
    scope_unwind(ctx, mark);
}

/* False if the batch was dropped. */
static bool take_batch(clamp_trainer *trainer, const struct batch *batch)
{
    if (trainer->opts.on_overflow != CLAMP_SKIP)
        return trainer_run_until_sound(trainer, batch);
    if (trainer->replica)
        return replica_run_batch(trainer, batch, &(struct scaler_state){0}) &&
               replica_keep_batch(trainer);
    object_unref(trainer_run_batch(trainer, batch, 1, NULL));
    return true;
}

bool clamp_trainer_step_share(clamp_trainer *trainer, clamp_loss_fn *loss_fn, void *user,
                              double share)
{
    if (!trainer)
        return false;
    if (!loss_fn)
        fail(trainer->ctx, CLAMP_ERROR_ARGUMENT, "clamp_trainer_step: the callback is NULL");
    if (!isfinite(share) || share < 0 || (share == 0 && !trainer->replica))
        fail(trainer->ctx, CLAMP_ERROR_ARGUMENT,
             "clamp_trainer_step_share: the share (%g) must be finite and positive, or 0 where "
             "other ranks have the batch",
             share);
    if (!enter(trainer, "clamp_trainer_step", CALL_STEP, share))
        return false;
    if (trainer->accumulated_batches == 0)
        optim_end_step(trainer->optim, GRAD_NONE);
    set_share_unit(trainer, trainer->replica ? trainer->replica->total_share : share);
    const struct batch batch = {trainer->optim->model,
                                loss_fn,
                                user,
                                trainer->opts.precision,
                                trainer->opts.level,
                                trainer->ctx->random,
                                .grads_are_spare = trainer->accumulated_batches == 0};
    if (take_batch(trainer, &batch) && clamp_ok(trainer->ctx)) {
        trainer->stats.steps++;
        trainer->accumulated_weight++;
        if (++trainer->accumulated_batches >= trainer->opts.accumulate)
            step_optimizer(trainer);
        else
            optim_uncheck(trainer->optim);
    }
    return leave(trainer);
}

bool clamp_trainer_step(clamp_trainer *trainer, clamp_loss_fn *loss_fn, void *user)
{
    return clamp_trainer_step_share(trainer, loss_fn, user, 1);
}

bool clamp_trainer_flush(clamp_trainer *trainer)
{
    if (!trainer || !enter(trainer, "clamp_trainer_flush", CALL_FLUSH, 1))
        return false;
    if (trainer->accumulated_batches > 0 && replica_sum_gradients(trainer, trainer->opts.wire))
        step_optimizer(trainer);
    scaler_catch_up(trainer->scaler);
    return leave(trainer);
}

const clamp_train_stats *clamp_trainer_stats(clamp_trainer *trainer)
{
    static const clamp_train_stats none = {.loss = NAN, .scale = NAN};
    if (!trainer)
        return &none;
    scaler_catch_up(trainer->scaler);
    return &trainer->stats;
}

const clamp_diagnosis *clamp_trainer_diagnosis(const clamp_trainer *trainer)
{
    return trainer && trainer->diagnosis ? &trainer->diagnosis->public : NULL;
}
