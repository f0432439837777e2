/* Reading how steps went, a fixed number of steps late: the warnings about steps that are lost or
 * move nothing, and the error for a run that only skips. */
#include "amp/scaler.h"

#include "device/queue.h"

#include <math.h>

/* A warm-up may start at a rate of 0, so one such step is no news. */
enum { IDLE_STEPS_TO_WARN = 2 };

#define HOW_TO_NAME_THE_OP "The trainer's heal mode, or CLAMP_ANOMALY=1, names the op"

static struct text why_skipped(const struct step_report *report, bool scale_can_help)
{
    struct text cause = {0};
    if (report->state.last_status.bad_loss)
        text_add(&cause,
                 "The loss itself is not finite, so the forward pass is at fault and no loss "
                 "scale can cure it. Check the inputs, or use bf16 or fp32");
    else if (scale_can_help)
        text_add(&cause,
                 "The gradients overflow, and the loss scale is still falling (%g). Lower "
                 "init_scale, or raise max_skips",
                 report->state.last_scale);
    else
        text_add(&cause,
                 "The loss is finite but the gradients are not, even at the lowest loss "
                 "scale (%g), so the backward pass is at fault. Look for a square root, "
                 "logarithm or division at zero, or use bf16 or fp32",
                 report->facts.lowest_scale_tried);
    text_add(&cause, ". " HOW_TO_NAME_THE_OP);
    return cause;
}

static bool scale_can_help(const clamp_scaler *scaler, const struct step_report *report)
{
    return !report->state.last_status.bad_loss &&
           report->facts.lowest_scale_tried > scaler->rules.floor;
}

static void stop_stalled_run(clamp_scaler *scaler, const struct step_report *report,
                             const char *known_cause)
{
    const struct text cause = why_skipped(report, scale_can_help(scaler, report));
    fail(scaler->ctx, CLAMP_ERROR_NUMERIC,
         "step %lld: %d steps in a row were skipped, and the weights are as they were before them. "
         "%s%s",
         (long long)report->facts.number, scaler->skips_in_row, known_cause ? "The last was " : "",
         known_cause ? known_cause : cause.chars);
    scaler->skips_in_row = 0;
}

/* An overflow that a lower scale may cure is routine, and gets no warning. */
static void warn_if_skipped(clamp_scaler *scaler, const struct step_report *report)
{
    if (outcome_of(&report->state.last_status) == STEP_APPLIED || scale_can_help(scaler, report) ||
        report->faults.record.source || !log_count_is_due(++scaler->unexplained_skips))
        return;
    const struct text cause = why_skipped(report, false);
    log_message(scaler->ctx, CLAMP_LOG_WARNING, "step %lld was skipped (%lld so far). %s.",
                (long long)report->facts.number, (long long)scaler->unexplained_skips, cause.chars);
}

static void warn_if_hidden(clamp_scaler *scaler, const struct step_report *report)
{
    const struct step_status *status = &report->state.last_status;
    if (outcome_of(status) == STEP_APPLIED && status->flags.forward > 0 &&
        log_count_is_due(++scaler->hidden_overflows))
        log_message(scaler->ctx, CLAMP_LOG_WARNING,
                    "step %lld: %.200s overflowed 16 bits, and a later op hid the infinity, so the "
                    "step may be wrong (%lld so far). The trainer's heal mode pins such sites.",
                    (long long)report->facts.number,
                    name_string(scaler->ctx, status->flags.forward),
                    (long long)scaler->hidden_overflows);
}

/* NULL if the step could move a weight. */
static const char *why_idle(const struct step_report *report)
{
    const struct step_status *status = &report->state.last_status;
    bool is_solved = status->losses > 0 && status->loss_sum == 0;
    if (status->lr == 0 && !isnan(report->facts.max_lr_scale))
        return "the learning rate is 0. Check it, and whether its schedule has ended";
    if (report->facts.max_lr_scale == 0)
        return "every parameter with a gradient is in a group whose lr_scale is 0";
    if (status->grad_norm == 0 && !is_solved)
        return "every gradient is zero. Look for dead or saturated units, or for gradients too "
               "small for 16 bits at this loss scale";
    return NULL;
}

static void warn_if_idle(clamp_scaler *scaler, const struct step_report *report)
{
    if (scaler->warned_of_idle_steps || outcome_of(&report->state.last_status) != STEP_APPLIED)
        return;
    const char *why = why_idle(report);
    scaler->idle_steps_in_row = why ? scaler->idle_steps_in_row + 1 : 0;
    scaler->warned_of_idle_steps = scaler->idle_steps_in_row == IDLE_STEPS_TO_WARN;
    if (scaler->warned_of_idle_steps)
        log_message(scaler->ctx, CLAMP_LOG_WARNING,
                    "step %lld: training is learning nothing, as %s.",
                    (long long)report->facts.number, why);
}

static void count(clamp_scaler *scaler, const struct step_report *report)
{
    enum step_outcome outcome = outcome_of(&report->state.last_status);
    scaler->skipped += outcome != STEP_APPLIED;
    scaler->skips_in_row = outcome == STEP_APPLIED ? 0 : scaler->skips_in_row + 1;
    scaler->bad_losses_in_row = outcome == STEP_BAD_LOSS ? scaler->bad_losses_in_row + 1 : 0;
    if (outcome != STEP_APPLIED)
        log_message(
            scaler->ctx, CLAMP_LOG_VERBOSE, "step %lld: skipped, as %s; loss scale %g -> %g",
            (long long)report->facts.number,
            outcome == STEP_BAD_LOSS ? "the loss is not finite" : "a gradient is not finite",
            report->state.last_scale, report->state.scale);
}

static void take(clamp_scaler *scaler, const struct step_report *report, const char *cause)
{
    count(scaler, report);
    if (!cause)
        warn_if_skipped(scaler, report);
    warn_if_hidden(scaler, report);
    warn_if_idle(scaler, report);
    if (scaler->on_report)
        scaler->on_report(scaler->report_user, report);
    if (faults_judge(scaler->ctx, &report->faults) && scaler->max_skips > 0 &&
        scaler->skips_in_row >= scaler->max_skips)
        stop_stalled_run(scaler, report, cause);
}

/* NULL after an error. */
static const struct step_report *await_oldest(clamp_scaler *scaler)
{
    struct step_report *report = &scaler->reports[scaler->reports_read % STEPS_IN_FLIGHT];
    if (!queue_await(scaler->ctx, report->ticket))
        return NULL;
    scaler->reports_read++;
    report->facts.lowest_scale_tried = report->state.last_scale;
    return report;
}

static void read_oldest(clamp_scaler *scaler)
{
    const struct step_report *report = await_oldest(scaler);
    if (report)
        take(scaler, report, NULL);
}

void reports_add(clamp_scaler *scaler, const struct step_report *report, const char *cause)
{
    if (scaler_catch_up(scaler))
        take(scaler, report, cause);
}

void reports_start(clamp_scaler *scaler, struct step_facts facts)
{
    clamp_context *ctx = scaler->ctx;
    struct step_report *report = &scaler->reports[scaler->reports_started % STEPS_IN_FLIGHT];
    report->facts = facts;
    report->ticket = faults_look_later(ctx, &report->faults);
    uint64_t ticket = queue_read_later(ctx, scaler->state->storage->buffer, 0, &report->state,
                                       sizeof report->state);
    if (!ticket) {
        queue_await(ctx, report->ticket);
        return;
    }
    report->ticket = ticket;
    if (++scaler->reports_started - scaler->reports_read == STEPS_IN_FLIGHT)
        read_oldest(scaler);
}

bool scaler_catch_up(clamp_scaler *scaler)
{
    if (scaler->reports_read < scaler->reports_started && clamp_ok(scaler->ctx))
        scaler->ctx->counters.waits++;
    while (scaler->reports_read < scaler->reports_started && clamp_ok(scaler->ctx))
        read_oldest(scaler);
    return clamp_ok(scaler->ctx);
}

void reports_close(clamp_scaler *scaler)
{
    const struct step_report *report;
    while (scaler->reports_read < scaler->reports_started && clamp_ok(scaler->ctx) &&
           (report = await_oldest(scaler))) {
        warn_if_skipped(scaler, report);
        warn_if_hidden(scaler, report);
        warn_if_idle(scaler, report);
    }
    for (int i = 0; i < STEPS_IN_FLIGHT; i++)
        queue_await(scaler->ctx, scaler->reports[i].ticket);
}
