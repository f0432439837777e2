/* The replay and heal modes: what to do about a batch that overflows, or that a check finds wrong.
 * With several ranks, each choice here rests only on what they all know, so they take the same
 * path.
 */
#include "train/attempt.h"
#include "train/consensus.h"
#include "train/distributed/replica.h"

#include <math.h>
#include <stdlib.h>

/* Of one batch: a cure for its results may uncover a fault in its gradients. */
enum { MAX_CHECKS = 2 };

struct recovery {
    clamp_trainer *trainer;
    struct attempt attempt;
    float lowest_scale_tried;
    float scale;      /* for the next run */
    float safe_scale; /* the highest at which the gradients should fit; 0 until that is known */
    bool pinned;      /* for range */
    int checks_left;
    struct rerun reference;        /* a sampled forward pass in fp32, if the batch is checked */
    int64_t replays_left;          /* at a lower scale */
    struct diagnosis *explanation; /* the latest for this batch; counted */
};

static bool is_at_fault(const clamp_trainer *trainer)
{
    return !trainer->replica || trainer->replica->at_fault;
}

static struct incident incident_of(const struct recovery *recovery)
{
    const clamp_trainer *trainer = recovery->trainer;
    return (struct incident){
        .step = trainer->stats.steps + 1,
        .scale = recovery->attempt.before.scale,
        .next_scale = recovery->scale,
        .lowest_scale = trainer->scaler->rules.floor,
        .names_rank = trainer->replica,
        .rank = clamp_ranks_index(trainer->opts.ranks),
    };
}

/* Takes the reference. */
static void keep_explanation(struct recovery *recovery, struct diagnosis *diagnosis)
{
    object_unref(recovery->explanation);
    recovery->explanation = diagnosis;
}

static void report_lower_scale(struct recovery *recovery, clamp_action action)
{
    clamp_trainer *trainer = recovery->trainer;
    struct incident incident = incident_of(recovery);
    incident.finding.cause = CLAMP_CAUSE_SCALE_TOO_HIGH;
    incident.action = action;
    incident.rank = trainer->replica ? trainer->replica->first_at_fault : 0;
    keep_explanation(recovery, diagnosis_new(trainer->ctx, &incident));
    if (recovery->explanation && scaler_catch_up(trainer->scaler)) {
        trainer->stats.scale = recovery->scale;
        trainer_announce(trainer, recovery->explanation);
    }
}

/* Reruns this rank's part with probes, at the lowest scale, in fp32 and then as it was. Gives what
 * it would do about it; NULL on failure. */
static struct diagnosis *examine(const struct recovery *recovery)
{
    clamp_trainer *trainer = recovery->trainer;
    const struct batch *batch = recovery->attempt.batch;
    double floor = trainer->scaler->rules.floor * trainer_own_weight(trainer);
    struct incident incident = incident_of(recovery);
    struct rerun mixed = {0};
    struct rerun fp32 =
        rerun_batch(batch, (struct rerun_opts){.scale = floor, .in_fp32 = true, .probed = true});
    pool_change_pass(trainer->ctx);
    if (!fp32.finite) {
        incident.finding = find_fault(&fp32);
    } else {
        mixed = rerun_batch(batch, (struct rerun_opts){.scale = floor, .probed = true});
        incident.hidden = outcome_of(&recovery->attempt.after.status) == STEP_APPLIED ||
                          (mixed.finite && !rerun_is_clean(&mixed));
        if (!rerun_is_clean(&mixed))
            incident.finding = find_precision_fault(&mixed, &fp32);
        if (incident.finding.record && !recovery->pinned)
            incident.pins = pins_for_range(batch, floor, &mixed, &fp32, &incident.widens_all);
    }
    if (incident.finding.cause != CLAMP_CAUSE_BAD_INPUT)
        incident.explosion = divergence_behind(trainer, &fp32);

    incident.action = incident.pins.count > 0                               ? CLAMP_ACTION_PINNED
                      : incident.finding.cause == CLAMP_CAUSE_BAD_PARAMETER ? CLAMP_ACTION_STOPPED
                      : incident.hidden                                     ? CLAMP_ACTION_NONE
                                                                            : CLAMP_ACTION_SKIPPED;
    struct diagnosis *diagnosis = diagnosis_new(trainer->ctx, &incident);
    free(incident.pins.sites);
    rerun_free(&mixed);
    rerun_free(&fp32);
    return diagnosis;
}

/* Returns whether a replay may work. */
static bool investigate(struct recovery *recovery)
{
    clamp_trainer *trainer = recovery->trainer;
    pool_change_pass(trainer->ctx); /* passes in fp32 take buffers of other sizes */
    struct diagnosis *own = is_at_fault(trainer) ? examine(recovery) : NULL;
    keep_explanation(recovery, act_on_worst(trainer, own));
    object_unref(own);
    pool_change_pass(trainer->ctx);

    enum severity worst = severity_of(recovery->explanation);
    recovery->safe_scale = 0;
    recovery->pinned |= worst == CURABLE;
    recovery->attempt.watches_flags &= worst != TOLERABLE;
    return worst == CURABLE || worst == TOLERABLE;
}

/* From the size of the gradients at the lowest scale, on every rank. 0 if not even that is safe. */
static float find_safe_scale(const struct recovery *recovery)
{
    const clamp_trainer *trainer = recovery->trainer;
    const float floor = trainer->scaler->rules.floor;
    float safe = INFINITY;
    if (is_at_fault(trainer)) {
        struct rerun rerun =
            rerun_batch(recovery->attempt.batch,
                        (struct rerun_opts){floor * trainer_own_weight(trainer), .sampled = true});
        bool works = recovery->attempt.watches_flags ? rerun_is_clean(&rerun) : rerun.finite;
        double headroom = dtype_overflow_limit(CLAMP_F16) / largest_gradient(&rerun.samples);
        safe = works ? floor * (float)fmax(headroom, 1) : 0;
        rerun_free(&rerun);
    }
    return ranks_least(trainer->opts.ranks, safe);
}

/* Lowering the scale once is cheaper than asking why. Before lowering it further, heal makes sure
 * that some scale will do. */
static bool should_lower_scale(struct recovery *recovery)
{
    const clamp_trainer *trainer = recovery->trainer;
    const struct step_status *status = &recovery->attempt.after.status;
    if (status->bad_loss || (recovery->attempt.watches_flags && status->flags.forward) ||
        recovery->scale <= trainer->scaler->rules.floor)
        return false;
    bool first_try = recovery->scale == recovery->attempt.before.scale &&
                     recovery->replays_left > 0 && !recovery->pinned;
    if (trainer->opts.on_overflow == CLAMP_REPLAY || first_try)
        return true;
    if (recovery->safe_scale == 0)
        recovery->safe_scale = find_safe_scale(recovery);
    return recovery->safe_scale > 0;
}

static float next_scale(const struct recovery *recovery)
{
    const struct scaler_rules *rules = &recovery->trainer->scaler->rules;
    float scale = recovery->scale * rules->backoff;
    while (recovery->safe_scale > 0 && scale > recovery->safe_scale)
        scale *= rules->backoff;
    return fmaxf(scale, rules->floor);
}

/* After a failed run: decides whether and how to replay, and undoes the run. */
static bool prepare_replay(struct recovery *recovery)
{
    const clamp_trainer *trainer = recovery->trainer;
    float original = recovery->attempt.before.scale;
    attempt_undo(&recovery->attempt, original);

    bool lowers = should_lower_scale(recovery);
    if (lowers && recovery->replays_left-- > 0) {
        recovery->scale = recovery->lowest_scale_tried = next_scale(recovery);
        attempt_undo(&recovery->attempt, recovery->scale);
        return true;
    }
    recovery->scale = original;
    if (!lowers && trainer->opts.on_overflow == CLAMP_HEAL)
        return investigate(recovery);
    if (!recovery->attempt.after.status.bad_loss)
        recovery->scale = attempt_back_off(&recovery->attempt);
    if (lowers)
        report_lower_scale(recovery, CLAMP_ACTION_SKIPPED);
    return false;
}

/* After a sampled run that succeeded: compares it with fp32. If it is suspect, undoes it, sets any
 * cure, and returns true for a replay. */
static bool check_calls_for_replay(struct recovery *recovery)
{
    clamp_trainer *trainer = recovery->trainer;
    struct attempt *attempt = &recovery->attempt;
    bool suspect = readback_read(&attempt->samples.readback) &&
                   samples_are_suspect(&attempt->samples, &recovery->reference);
    if (ranks_least(trainer->opts.ranks, suspect ? 0.0f : 1.0f) > 0 || !clamp_ok(trainer->ctx))
        return false;

    attempt_undo(attempt, recovery->scale);
    struct incident incident = incident_of(recovery);
    incident.scale = recovery->scale;
    pool_change_pass(trainer->ctx);
    struct diagnosis *own = suspect ? diagnose_finite(attempt->batch, &trainer->scaler->rules,
                                                      trainer_own_weight(trainer), incident)
                                    : NULL;
    struct diagnosis *cure = act_on_worst(trainer, own);
    recovery->checks_left = cure ? recovery->checks_left - 1 : 0;
    if (cure && cure->public.next_scale != recovery->scale) {
        recovery->scale = (float)cure->public.next_scale;
        recovery->safe_scale = 0;
        attempt_set_scale(attempt, recovery->scale);
    }
    object_unref(own);
    object_unref(cure);
    pool_change_pass(trainer->ctx);
    return true;
}

static void drop_batch(const struct recovery *recovery)
{
    clamp_trainer *trainer = recovery->trainer;
    const struct attempt *attempt = &recovery->attempt;
    struct step_report report = {
        .facts = {trainer->stats.steps + 1, 1, NAN, recovery->lowest_scale_tried},
        .state = {.scale = recovery->scale,
                  .last_scale = attempt->before.scale,
                  .last_status = attempt->after.status},
    };
    report.state.last_status.overflow = true; /* even if a later op hid it */
    report.state.last_status.losses = 1;
    report.state.last_status.loss_sum -= attempt->before.status.loss_sum;
    report.state.last_status.lr = NAN;
    const char *cause = recovery->explanation ? recovery->explanation->public.message : NULL;
    trainer->stats.steps++; /* even if this skip is the one too many */
    reports_add(trainer->scaler, &report, cause);
}

/* The reference comes first, so that what the program keeps from its last call is the real pass's.
 */
static bool run(struct recovery *recovery)
{
    clamp_trainer *trainer = recovery->trainer;
    struct attempt *attempt = &recovery->attempt;
    attempt->is_sampled = recovery->checks_left > 0 && check_is_due(trainer, recovery->pinned);
    if (attempt->is_sampled && !recovery->reference.trace.ctx && trainer_own_weight(trainer) > 0) {
        pool_set_frugal(trainer->ctx, true);
        recovery->reference =
            rerun_batch(attempt->batch, (struct rerun_opts){1, .in_fp32 = true, .sampled = true,
                                                            .forward_only = true});
        pool_set_frugal(trainer->ctx, false);
    }
    return attempt_run(attempt);
}

static bool calls_for_replay(struct recovery *recovery, bool succeeded)
{
    if (!clamp_ok(recovery->trainer->ctx))
        return false;
    return succeeded ? recovery->attempt.is_sampled && check_calls_for_replay(recovery)
                     : prepare_replay(recovery);
}

bool trainer_run_until_sound(clamp_trainer *trainer, const struct batch *batch)
{
    clamp_context *ctx = trainer->ctx;
    release_spare_pins(trainer, batch);
    struct scope_mark mark = scope_mark(ctx);
    struct recovery recovery = {trainer, attempt_begin(trainer, batch), .checks_left = MAX_CHECKS,
                                .replays_left = trainer->opts.max_replays};
    bool sound = run(&recovery);
    recovery.scale = recovery.lowest_scale_tried = recovery.attempt.before.scale;
    while (calls_for_replay(&recovery, sound) && clamp_ok(ctx)) {
        trainer->stats.replayed++;
        sound = run(&recovery);
    }

    sound = sound && clamp_ok(ctx) && attempt_keep(&recovery.attempt);
    if (sound && recovery.scale < recovery.attempt.before.scale)
        report_lower_scale(&recovery, CLAMP_ACTION_LOWERED_SCALE);
    if (sound)
        trainer->scaler->skips_in_row = 0; /* under accumulation, no step may come to say so */
    else if (clamp_ok(ctx))
        drop_batch(&recovery);
    object_unref(recovery.explanation);
    rerun_free(&recovery.reference);
    attempt_end(&recovery.attempt);
    scope_unwind(ctx, mark);
    return sound;
}
