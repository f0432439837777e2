/* The replay and heal modes: what to do about a batch that is not finite. With several ranks, each
 * choice here rests only on what they all know, so they take the same path. */
#include "train/attempt.h"
#include "train/distributed/replica.h"

#include <math.h>
#include <stdlib.h>

struct rescue {
    clamp_trainer *trainer;
    struct attempt attempt;
    float scale;       /* for the next run */
    bool scale_is_all; /* the batch is known to be finite at the lowest scale */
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
static struct diagnosis *explain(const struct rescue *rescue, struct incident incident)
{
    clamp_trainer *trainer = rescue->trainer;
    incident.step = trainer->stats.steps + 1;
    incident.scale = rescue->attempt.before.scale;
    incident.next_scale = rescue->scale;
    incident.lowest_scale = trainer->scaler->rules.floor;
    incident.names_rank = trainer->replica;
    return diagnosis_new(trainer->ctx, &incident);
}

static void report(struct rescue *rescue, struct diagnosis *diagnosis)
{
    clamp_trainer *trainer = rescue->trainer;
    if (!diagnosis || !scaler_catch_up(trainer->scaler))
        return;
    const clamp_diagnosis *facts = &diagnosis->public;
    object_unref(rescue->explanation);
    rescue->explanation = object_ref(diagnosis);
    /* The routine search for a scale must not hide the pins before it. */
    if (!rescue->pinned || facts->action != CLAMP_ACTION_LOWERED_SCALE) {
        object_unref(trainer->diagnosis);
        trainer->diagnosis = object_ref(diagnosis);
    }
    trainer->stats.scale = rescue->scale;
    trainer->stats.causes[facts->cause]++;
    if (facts->action != CLAMP_ACTION_STOPPED)
        diagnosis_log(trainer->ctx, diagnosis);
    if (trainer->opts.on_diagnosis)
        trainer->opts.on_diagnosis(trainer->opts.user, facts);
    if (facts->action == CLAMP_ACTION_STOPPED)
        fail(trainer->ctx, CLAMP_ERROR_NUMERIC, "%s", facts->message);
}

static void report_lower_scale(struct rescue *rescue, clamp_action action)
{
    const struct replica *replica = rescue->trainer->replica;
    struct diagnosis *diagnosis =
        explain(rescue, (struct incident){.finding.cause = CLAMP_CAUSE_SCALE_TOO_HIGH,
                                          .action = action,
                                          .rank = replica ? replica->first_at_fault : 0});
    report(rescue, diagnosis);
    object_unref(diagnosis);
}

/* Reruns this rank's part with probes, at the lowest scale, in fp32 and then as it was. Gives what
 * it would do about it; NULL on failure. */
static struct diagnosis *examine(const struct rescue *rescue)
{
    const struct subject *subject = rescue->attempt.subject;
    double floor = lowest_own_scale(rescue->trainer);
    struct incident incident = {.rank = clamp_ranks_index(rescue->trainer->opts.ranks)};
    struct trial mixed = {0};
    struct trial exact =
        trial_run(subject, (struct trial_plan){.scale = floor, .in_fp32 = true, .probed = true});
    if (!exact.finite) {
        incident.finding = find_fault(&exact);
    } else {
        mixed = trial_run(subject, (struct trial_plan){.scale = floor, .probed = true});
        if (!mixed.finite)
            incident.finding = find_precision_fault(&mixed, &exact);
        if (incident.finding.record && !rescue->pinned)
            incident.pins = pins_find(subject, floor, &mixed, &exact);
    }

    incident.action = incident.pins.count > 0                               ? CLAMP_ACTION_PINNED
                      : incident.finding.cause == CLAMP_CAUSE_BAD_PARAMETER ? CLAMP_ACTION_STOPPED
                                                                            : CLAMP_ACTION_SKIPPED;
    struct diagnosis *diagnosis = explain(rescue, incident);
    free(incident.pins.sites);
    trial_free(&mixed);
    trial_free(&exact);
    return diagnosis;
}

/* Whether any of its pins is new. */
static bool pin(clamp_context *ctx, const struct diagnosis *diagnosis)
{
    size_t rules_before = autograd_state(ctx)->change_count;
    for (int64_t i = 0; diagnosis && i < diagnosis->public.pin_count; i++)
        policy_change(ctx, diagnosis->pins[i], true, CLAMP_RULE_FLOAT);
    return autograd_state(ctx)->change_count > rules_before;
}

/* Pins are of no use to a batch that another rank must drop. A rank that finds nothing may only
 * have needed a lower scale. */
enum gravity { SOUND, UNEXPLAINED, CURABLE, INCURABLE, FATAL };

static enum gravity gravity_of(const struct diagnosis *diagnosis)
{
    if (!diagnosis)
        return SOUND;
    const clamp_diagnosis *facts = &diagnosis->public;
    return facts->action == CLAMP_ACTION_STOPPED  ? FATAL
           : facts->action == CLAMP_ACTION_PINNED ? CURABLE
           : facts->cause != CLAMP_CAUSE_UNKNOWN  ? INCURABLE
                                                  : UNEXPLAINED;
}

/* The lowest rank with the gravest finding; -1 if there is none, or after an error. */
static int choose_speaker(clamp_ranks *ranks, enum gravity own)
{
    enum gravity gravest = SOUND, other;
    int speaker = -1;
    bool met = ranks_meet(ranks, &own, sizeof own);
    for (int rank = 0; met && rank < ranks->hook.count; rank++) {
        ranks_read_note(ranks, rank, &other, sizeof other);
        if (other > gravest) {
            gravest = other;
            speaker = rank;
        }
    }
    return speaker;
}

/* Acts on the gravest finding. If that is to pin, every rank's pins are set, and each rank that
 * adds some is heard. */
static enum gravity confer(struct rescue *rescue, struct diagnosis *own)
{
    clamp_ranks *ranks = rescue->trainer->opts.ranks;
    enum gravity unheard = gravity_of(own), gravest = SOUND;
    for (int speaker; (speaker = choose_speaker(ranks, unheard)) >= 0;) {
        struct diagnosis *heard = diagnosis_send(ranks, speaker, own);
        if (pin(ranks->ctx, heard) || gravest == SOUND)
            report(rescue, heard);
        gravest = gravity_of(heard);
        object_unref(heard);
        if (speaker == ranks->hook.rank || gravest != CURABLE || unheard != CURABLE)
            unheard = SOUND;
    }
    return gravest;
}

/* Returns whether it pinned sites, so that a replay may work. */
static bool investigate(struct rescue *rescue)
{
    struct diagnosis *own = is_at_fault(rescue->trainer) ? examine(rescue) : NULL;
    enum gravity gravest = gravity_of(own);
    if (rescue->trainer->replica) {
        gravest = confer(rescue, own);
    } else {
        pin(rescue->trainer->ctx, own);
        report(rescue, own);
    }
    object_unref(own);
    rescue->pinned = rescue->scale_is_all = gravest == CURABLE;
    return rescue->pinned;
}

static float backed_off(const clamp_scaler *scaler, float scale)
{
    return fmaxf(scale * scaler->rules.backoff, scaler->rules.floor);
}

/* Lowering the scale once is cheaper than asking why. Before lowering it further, heal makes sure
 * that some scale will do: that is what keeps one bad batch from collapsing it. */
static bool should_lower_scale(struct rescue *rescue)
{
    const clamp_trainer *trainer = rescue->trainer;
    float floor = trainer->scaler->rules.floor;
    if (rescue->attempt.after.notes.bad_loss || rescue->scale <= floor)
        return false;
    bool first_try = rescue->scale == rescue->attempt.before.scale && rescue->replays_left > 0;
    if (trainer->opts.on_overflow == CLAMP_REPLAY || first_try)
        return true;
    if (!rescue->scale_is_all) {
        const struct trial_plan plan = {.scale = lowest_own_scale(trainer)};
        rescue->scale_is_all =
            ranks_all(trainer->opts.ranks,
                      !is_at_fault(trainer) || trial_is_finite(rescue->attempt.subject, plan));
    }
    return rescue->scale_is_all;
}

/* After a failed run: decides whether and how to replay, and undoes the run. */
static bool prepare_replay(struct rescue *rescue)
{
    const clamp_trainer *trainer = rescue->trainer;
    float original = rescue->attempt.before.scale;
    attempt_undo(&rescue->attempt, original);

    bool replay;
    if (should_lower_scale(rescue)) {
        rescue->scale = backed_off(trainer->scaler, rescue->scale);
        replay = rescue->replays_left-- > 0;
    } else if (trainer->opts.on_overflow == CLAMP_HEAL) {
        rescue->scale = original;
        replay = investigate(rescue);
    } else {
        /* No scale helped, so it falls as for any skipped step, not as far as the replays went. */
        bool bad_loss = rescue->attempt.after.notes.bad_loss;
        rescue->scale = bad_loss ? original : backed_off(trainer->scaler, original);
        replay = false;
    }
    if (rescue->scale != original)
        attempt_undo(&rescue->attempt, rescue->scale);
    return replay;
}

static void drop_batch(const struct rescue *rescue)
{
    clamp_trainer *trainer = rescue->trainer;
    const struct attempt *attempt = &rescue->attempt;
    struct step_report report = {
        .number = trainer->stats.steps + 1,
        .state = {.scale = rescue->scale,
                  .last_scale = attempt->before.scale,
                  .last_notes = attempt->after.notes},
    };
    report.state.last_notes.losses = 1;
    report.state.last_notes.loss_sum -= attempt->before.notes.loss_sum;
    report.state.last_notes.lr = NAN;
    const char *cause = rescue->explanation ? rescue->explanation->public.message : NULL;
    trainer->stats.steps++; /* even if this skip is the one too many */
    reports_add(trainer->scaler, &report, cause);
}

bool trainer_run_until_finite(clamp_trainer *trainer, const struct subject *subject)
{
    clamp_context *ctx = trainer->ctx;
    struct scope_mark mark = scope_mark(ctx);
    struct rescue rescue = {trainer, attempt_begin(trainer, subject),
                            .replays_left = trainer->opts.max_replays};
    bool finite = attempt_run(&rescue.attempt);
    rescue.scale = rescue.attempt.before.scale;
    while (!finite && clamp_ok(ctx) && prepare_replay(&rescue) && clamp_ok(ctx)) {
        trainer->stats.replayed++;
        finite = attempt_run(&rescue.attempt);
    }

    if (rescue.scale < rescue.attempt.before.scale && (finite || rescue.scale_is_all))
        report_lower_scale(&rescue, finite ? CLAMP_ACTION_LOWERED_SCALE : CLAMP_ACTION_SKIPPED);
    if (finite)
        trainer->scaler->skips_in_row = 0; /* under accumulation, no step may come to say so */
    else if (clamp_ok(ctx))
        drop_batch(&rescue);
    object_unref(rescue.explanation);
    attempt_end(&rescue.attempt);
    scope_unwind(ctx, mark);
    return finite;
}
