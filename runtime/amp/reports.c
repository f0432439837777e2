/* Hearing how steps went, a fixed number of steps late, and stopping a run that only skips. */
#include "amp/scaler.h"

#include "device/queue.h"

static void explain_stall(clamp_scaler *scaler, const struct step_report *report,
                          const char *known_cause)
{
    struct text cause = {0};
    float scale = report->state.last_scale;
    if (known_cause)
        text_add(&cause, "The last was %s", known_cause);
    else if (scaler->bad_losses_in_row > 0)
        text_add(&cause,
                 "The loss itself is not finite, so the forward pass is at fault and no loss "
                 "scale can cure it. Check the inputs, or use bf16 or fp32");
    else if (scale > scaler->rules.floor)
        text_add(&cause,
                 "The gradients overflow, and the loss scale is still falling (%g). Lower "
                 "init_scale, or raise max_skips",
                 scale);
    else
        text_add(&cause,
                 "The loss is finite but the gradients are not, even at the lowest loss "
                 "scale (%g), so the backward pass is at fault. Look for a square root, "
                 "logarithm or division at zero, or use bf16 or fp32",
                 scale);
    if (!known_cause)
        text_add(&cause, ". The trainer's heal mode, or CLAMP_ANOMALY=1, names the op");
    fail(scaler->ctx, CLAMP_ERROR_NUMERIC,
         "step %lld: %d steps in a row were skipped, and the weights are as they were before them. "
         "%s",
         (long long)report->number, scaler->skips_in_row, cause.chars);
    scaler->skips_in_row = 0;
}

static void count(clamp_scaler *scaler, const struct step_report *report)
{
    enum step_outcome outcome = outcome_of(&report->state.last_status);
    scaler->skipped += outcome != STEP_APPLIED;
    scaler->skips_in_row = outcome == STEP_APPLIED ? 0 : scaler->skips_in_row + 1;
    scaler->bad_losses_in_row = outcome == STEP_BAD_LOSS ? scaler->bad_losses_in_row + 1 : 0;
    if (outcome != STEP_APPLIED)
        log_message(scaler->ctx, CLAMP_LOG_VERBOSE,
                    "step %lld: skipped, as %s; loss scale %g -> %g", (long long)report->number,
                    outcome == STEP_BAD_LOSS ? "the loss is not finite"
                                             : "a gradient is not finite",
                    report->state.last_scale, report->state.scale);
}

static void take(clamp_scaler *scaler, const struct step_report *report, const char *cause)
{
    count(scaler, report);
    if (scaler->on_report)
        scaler->on_report(scaler->report_user, report);
    if (faults_judge(scaler->ctx, &report->faults) && scaler->max_skips > 0 &&
        scaler->skips_in_row >= scaler->max_skips)
        explain_stall(scaler, report, cause);
}

static void read_oldest(clamp_scaler *scaler)
{
    const struct step_report *report = &scaler->reports[scaler->reports_read % STEPS_IN_FLIGHT];
    if (!queue_await(scaler->ctx, report->ticket))
        return;
    scaler->reports_read++;
    take(scaler, report, NULL);
}

void reports_add(clamp_scaler *scaler, const struct step_report *report, const char *cause)
{
    if (scaler_catch_up(scaler))
        take(scaler, report, cause);
}

void reports_start(clamp_scaler *scaler, int64_t number)
{
    clamp_context *ctx = scaler->ctx;
    struct step_report *report = &scaler->reports[scaler->reports_started % STEPS_IN_FLIGHT];
    report->number = number;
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

void reports_abandon(clamp_scaler *scaler)
{
    for (int i = 0; i < STEPS_IN_FLIGHT; i++)
        queue_await(scaler->ctx, scaler->reports[i].ticket);
}
