/* The replay and heal modes: what to do about a batch that is not finite. */
#include "diagnose/explain.h"
#include "train/attempt.h"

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

static void report(struct rescue *rescue, struct incident incident)
{
    clamp_trainer *trainer = rescue->trainer;
    incident.step = trainer->stats.steps + 1;
    incident.scale = rescue->attempt.before.scale;
    incident.next_scale = rescue->scale;
    incident.lowest_scale = trainer->scaler->rules.floor;
    struct diagnosis *diagnosis =
        scaler_catch_up(trainer->scaler) ? diagnosis_new(trainer->ctx, &incident) : NULL;
    if (!diagnosis)
        return;
    object_unref(rescue->explanation);
    rescue->explanation = diagnosis;
    /* The routine search for a scale must not hide the pins before it. */
    if (!rescue->pinned || incident.action != CLAMP_ACTION_LOWERED_SCALE) {
        object_unref(trainer->diagnosis);
        trainer->diagnosis = object_ref(diagnosis);
    }
    trainer->stats.scale = rescue->scale;
    trainer->stats.causes[incident.finding.cause]++;
    if (incident.action != CLAMP_ACTION_STOPPED)
        diagnosis_log(trainer->ctx, diagnosis);
    if (trainer->opts.on_diagnosis)
        trainer->opts.on_diagnosis(trainer->opts.user, &diagnosis->public);
    if (incident.action == CLAMP_ACTION_STOPPED)
        fail(trainer->ctx, CLAMP_ERROR_NUMERIC, "%s", diagnosis->public.message);
}

/* Reruns the batch with probes, at the lowest scale, in fp32 and then as it was. Returns whether it
 * pinned sites, so that a replay may work. */
static bool investigate(struct rescue *rescue)
{
    const struct subject *subject = rescue->attempt.subject;
    clamp_context *ctx = rescue->trainer->ctx;
    double floor = rescue->trainer->scaler->rules.floor;
    struct incident incident = {0};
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

    for (size_t i = 0; i < incident.pins.count; i++)
        policy_change(ctx, name_string(ctx, incident.pins.sites[i]), true, CLAMP_RULE_FLOAT);
    incident.action = incident.pins.count > 0                               ? CLAMP_ACTION_PINNED
                      : incident.finding.cause == CLAMP_CAUSE_BAD_PARAMETER ? CLAMP_ACTION_STOPPED
                                                                            : CLAMP_ACTION_SKIPPED;
    report(rescue, incident);
    free(incident.pins.sites);
    trial_free(&mixed);
    trial_free(&exact);
    rescue->pinned = rescue->scale_is_all = incident.action == CLAMP_ACTION_PINNED;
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
    if (!rescue->scale_is_all)
        rescue->scale_is_all = trial_is_finite(rescue->attempt.subject, (struct trial_plan){floor});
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
        report(&rescue, (struct incident){.finding.cause = CLAMP_CAUSE_SCALE_TOO_HIGH,
                                          .action = finite ? CLAMP_ACTION_LOWERED_SCALE
                                                           : CLAMP_ACTION_SKIPPED});
    if (finite)
        trainer->scaler->skips_in_row = 0; /* under accumulation, no step may come to say so */
    else if (clamp_ok(ctx))
        drop_batch(&rescue);
    object_unref(rescue.explanation);
    attempt_end(&rescue.attempt);
    scope_unwind(ctx, mark);
    return finite;
}
