/* The replay and heal modes: what to do about a batch that is not finite. With several ranks, each
 * choice here rests only on what they all know, so they take the same path. */
#include "train/attempt.h"
#include "train/distributed/replica.h"

#include <math.h>
#include <stdlib.h>

struct recovery {
    clamp_trainer *trainer;
    struct attempt attempt;
    float lowest_scale_tried;
    float scale;          /* for the next run */
    bool finite_at_floor; /* the batch is known to be finite at the lowest scale */
    bool pinned;
    int64_t replays_left;          /* at a lower scale */
    struct diagnosis *explanation; /* the latest for this batch; counted */
};

static bool is_at_fault(const clamp_trainer *trainer)
{
    return !trainer->replica || trainer->replica->at_fault;
}

/* What this rank's loss is multiplied by at the lowest scale. */
static double lowest_own_scale(const clamp_trainer *trainer)
{
    return trainer->scaler->rules.floor * (trainer->replica ? trainer->replica->weight : 1);
}

/* NULL on failure. */
static struct diagnosis *explain(const struct recovery *recovery, struct incident incident)
{
    clamp_trainer *trainer = recovery->trainer;
    incident.step = trainer->stats.steps + 1;
    incident.scale = recovery->attempt.before.scale;
    incident.next_scale = recovery->scale;
    incident.lowest_scale = trainer->scaler->rules.floor;
    incident.names_rank = trainer->replica;
    return diagnosis_new(trainer->ctx, &incident);
}

static void report(struct recovery *recovery, struct diagnosis *diagnosis)
{
    clamp_trainer *trainer = recovery->trainer;
    if (!diagnosis || !scaler_catch_up(trainer->scaler))
        return;
    const clamp_diagnosis *facts = &diagnosis->public;
    object_unref(recovery->explanation);
    recovery->explanation = object_ref(diagnosis);
    /* The routine search for a scale must not hide the pins before it. */
    if (!recovery->pinned || facts->action != CLAMP_ACTION_LOWERED_SCALE) {
        object_unref(trainer->diagnosis);
        trainer->diagnosis = object_ref(diagnosis);
    }
    trainer->stats.scale = recovery->scale;
    trainer->stats.causes[facts->cause]++;
    if (facts->action != CLAMP_ACTION_STOPPED)
        diagnosis_log(trainer->ctx, diagnosis);
    if (trainer->opts.on_diagnosis)
        trainer->opts.on_diagnosis(trainer->opts.user, facts);
    if (facts->action == CLAMP_ACTION_STOPPED)
        fail(trainer->ctx, CLAMP_ERROR_NUMERIC, "%s", facts->message);
}

static void report_lower_scale(struct recovery *recovery, clamp_action action)
{
    const struct replica *replica = recovery->trainer->replica;
    struct diagnosis *diagnosis =
        explain(recovery, (struct incident){.finding.cause = CLAMP_CAUSE_SCALE_TOO_HIGH,
                                            .action = action,
                                            .rank = replica ? replica->first_at_fault : 0});
    report(recovery, diagnosis);
    object_unref(diagnosis);
}

/* Reruns this rank's part with probes, at the lowest scale, in fp32 and then as it was. Gives what
 * it would do about it; NULL on failure. */
static struct diagnosis *examine(const struct recovery *recovery)
{
    const struct batch *batch = recovery->attempt.batch;
    double floor = lowest_own_scale(recovery->trainer);
    struct incident incident = {.rank = clamp_ranks_index(recovery->trainer->opts.ranks)};
    struct rerun mixed = {0};
    struct rerun fp32 =
        rerun_batch(batch, (struct rerun_opts){.scale = floor, .in_fp32 = true, .probed = true});
    if (!fp32.finite) {
        incident.finding = find_fault(&fp32);
    } else {
        mixed = rerun_batch(batch, (struct rerun_opts){.scale = floor, .probed = true});
        if (!mixed.finite)
            incident.finding = find_precision_fault(&mixed, &fp32);
        if (incident.finding.record && !recovery->pinned)
            incident.pins = pins_for_range(batch, floor, &mixed, &fp32);
    }

    incident.action = incident.pins.count > 0                               ? CLAMP_ACTION_PINNED
                      : incident.finding.cause == CLAMP_CAUSE_BAD_PARAMETER ? CLAMP_ACTION_STOPPED
                                                                            : CLAMP_ACTION_SKIPPED;
    struct diagnosis *diagnosis = explain(recovery, incident);
    free(incident.pins.sites);
    rerun_free(&mixed);
    rerun_free(&fp32);
    return diagnosis;
}

/* Whether any of its pins is new. */
static bool pin(clamp_context *ctx, const struct diagnosis *diagnosis)
{
    struct rules *rules = &autograd_state(ctx)->rules;
    size_t count_before = rules_count(rules);
    for (int64_t i = 0; diagnosis && i < diagnosis->public.pin_count; i++)
        rules_set(ctx, rules,
                  (struct rule){name_intern(ctx, diagnosis->pins[i]), true, CLAMP_RULE_FLOAT,
                                .healed = true});
    return rules_count(rules) > count_before;
}

/* Pins are of no use to a batch that another rank must drop. A rank that finds nothing may only
 * have needed a lower scale. */
enum severity { HEALTHY, UNEXPLAINED, CURABLE, INCURABLE, FATAL };

static enum severity severity_of(const struct diagnosis *diagnosis)
{
    if (!diagnosis)
        return HEALTHY;
    const clamp_diagnosis *facts = &diagnosis->public;
    return facts->action == CLAMP_ACTION_STOPPED  ? FATAL
           : facts->action == CLAMP_ACTION_PINNED ? CURABLE
           : facts->cause != CLAMP_CAUSE_UNKNOWN  ? INCURABLE
                                                  : UNEXPLAINED;
}

/* The lowest rank with the worst finding; -1 if there is none, or after an error. */
static int choose_root(clamp_ranks *ranks, enum severity own)
{
    enum severity worst = HEALTHY, other;
    int root = -1;
    bool met = ranks_allgather(ranks, &own, sizeof own);
    for (int rank = 0; met && rank < ranks->hook.count; rank++) {
        ranks_read_payload(ranks, rank, &other, sizeof other);
        if (other > worst) {
            worst = other;
            root = rank;
        }
    }
    return root;
}

/* Acts on the worst finding. If that is to pin, every rank's pins are set, and each rank that
 * adds some is heard. */
static enum severity agree(struct recovery *recovery, struct diagnosis *own)
{
    clamp_ranks *ranks = recovery->trainer->opts.ranks;
    enum severity unreported = severity_of(own), worst = HEALTHY;
    for (int root; (root = choose_root(ranks, unreported)) >= 0;) {
        struct diagnosis *received = diagnosis_send(ranks, root, own);
        if (pin(ranks->ctx, received) || worst == HEALTHY)
            report(recovery, received);
        worst = severity_of(received);
        object_unref(received);
        if (root == ranks->hook.rank || worst != CURABLE || unreported != CURABLE)
            unreported = HEALTHY;
    }
    return worst;
}

/* Returns whether it pinned sites, so that a replay may work. */
static bool investigate(struct recovery *recovery)
{
    struct diagnosis *own = is_at_fault(recovery->trainer) ? examine(recovery) : NULL;
    enum severity worst = severity_of(own);
    if (recovery->trainer->replica) {
        worst = agree(recovery, own);
    } else {
        pin(recovery->trainer->ctx, own);
        report(recovery, own);
    }
    object_unref(own);
    recovery->pinned = recovery->finite_at_floor = worst == CURABLE;
    return recovery->pinned;
}

static float backed_off(const clamp_scaler *scaler, float scale)
{
    return fmaxf(scale * scaler->rules.backoff, scaler->rules.floor);
}

/* Lowering the scale once is cheaper than asking why. Before lowering it further, heal makes sure
 * that some scale will do. */
static bool should_lower_scale(struct recovery *recovery)
{
    const clamp_trainer *trainer = recovery->trainer;
    float floor = trainer->scaler->rules.floor;
    if (recovery->attempt.after.status.bad_loss || recovery->scale <= floor)
        return false;
    bool first_try =
        recovery->scale == recovery->attempt.before.scale && recovery->replays_left > 0;
    if (trainer->opts.on_overflow == CLAMP_REPLAY || first_try)
        return true;
    if (!recovery->finite_at_floor) {
        const struct rerun_opts plan = {.scale = lowest_own_scale(trainer)};
        recovery->finite_at_floor =
            ranks_all(trainer->opts.ranks,
                      !is_at_fault(trainer) || rerun_is_finite(recovery->attempt.batch, plan));
    }
    return recovery->finite_at_floor;
}

/* After a failed run: decides whether and how to replay, and undoes the run. */
static bool prepare_replay(struct recovery *recovery)
{
    const clamp_trainer *trainer = recovery->trainer;
    float original = recovery->attempt.before.scale;
    attempt_undo(&recovery->attempt, original);

    bool lowers = should_lower_scale(recovery);
    if (lowers && recovery->replays_left-- > 0) {
        recovery->scale = recovery->lowest_scale_tried =
            backed_off(trainer->scaler, recovery->scale);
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
    report.state.last_status.losses = 1;
    report.state.last_status.loss_sum -= attempt->before.status.loss_sum;
    report.state.last_status.lr = NAN;
    const char *cause = recovery->explanation ? recovery->explanation->public.message : NULL;
    trainer->stats.steps++; /* even if this skip is the one too many */
    reports_add(trainer->scaler, &report, cause);
}

bool trainer_run_until_finite(clamp_trainer *trainer, const struct batch *batch)
{
    clamp_context *ctx = trainer->ctx;
    struct scope_mark mark = scope_mark(ctx);
    struct recovery recovery = {trainer, attempt_begin(trainer, batch),
                                .replays_left = trainer->opts.max_replays};
    bool finite = attempt_run(&recovery.attempt);
    recovery.scale = recovery.lowest_scale_tried = recovery.attempt.before.scale;
    while (!finite && clamp_ok(ctx) && prepare_replay(&recovery) && clamp_ok(ctx)) {
        trainer->stats.replayed++;
        finite = attempt_run(&recovery.attempt);
    }

    if (finite && recovery.scale < recovery.attempt.before.scale)
        report_lower_scale(&recovery, CLAMP_ACTION_LOWERED_SCALE);
    if (finite)
        trainer->scaler->skips_in_row = 0; /* under accumulation, no step may come to say so */
    else if (clamp_ok(ctx))
        drop_batch(&recovery);
    object_unref(recovery.explanation);
    attempt_end(&recovery.attempt);
    scope_unwind(ctx, mark);
    return finite;
}
