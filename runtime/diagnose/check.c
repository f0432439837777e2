/* The comparison with fp32 of a batch that is finite. A cheap look comes first, as a healthy run
 * pays only for that. A wrong result or a faint gradient then counts only if the loss or a
 * parameter's gradient suffers, and if a cure is seen to work. */
#include "diagnose/explain.h"

#include <math.h>
#include <stdlib.h>

static const double WRONG_LOSS = 0.02;

static struct site_error first_wrong(const struct samples *mixed, const struct rerun *fp32)
{
    return first_wrong_result(mixed, &fp32->samples, WRONG_RESULT, (struct site_error){0});
}

bool samples_are_suspect(const struct samples *mixed, const struct rerun *fp32)
{
    return has_faint_gradient(mixed) || first_wrong(mixed, fp32).site;
}

struct comparison {
    const struct batch *batch;
    struct rerun mixed, fp32;
    double gradient_error;
};

static struct finding finding_at(const struct comparison *both, clamp_cause cause, int site,
                                 double error)
{
    const struct record *record = trace_find(&both->mixed.trace, site);
    bool backward = cause == CLAMP_CAUSE_GRADIENT_UNDERFLOW;
    return (struct finding){cause,
                            record,
                            backward,
                            backward ? &record->grad : &record->out,
                            trace_find(&both->fp32.trace, site),
                            .relative_error = error};
}

static bool cure_rounding(const struct comparison *both, struct incident *incident)
{
    const struct site_error wrong = first_wrong(&both->mixed.samples, &both->fp32);
    bool harms = fabs(both->mixed.loss - both->fp32.loss) > WRONG_LOSS * fabs(both->fp32.loss) ||
                 both->gradient_error > WRONG_GRADIENT;
    if (!wrong.site || !harms)
        return false;
    incident->pins = pins_for_digits(both->batch, &both->mixed, &both->fp32, wrong);
    if (incident->pins.count == 0)
        return false;
    incident->finding =
        finding_at(both, CLAMP_CAUSE_ROUNDING, incident->pins.sites[0], wrong.error);
    incident->finding.shown_by = trace_find(&both->mixed.trace, wrong.site);
    incident->action = CLAMP_ACTION_PINNED;
    return true;
}

/* Backward runs last to first, so that is where the loss of a gradient begins. 0 if none is faint.
 */
static int first_faint_site(const struct comparison *both, double scale)
{
    for (size_t i = both->mixed.trace.count; i-- > 0;) {
        const struct record *record = both->mixed.trace.records[i];
        const struct record *in_fp32 = trace_find(&both->fp32.trace, record->site);
        if (!in_fp32 || !in_fp32->has_grad || !record->has_grad || !computes_in_16_bits(record))
            continue;
        double typical = root_mean_square_of(&in_fp32->grad.values) * scale;
        if (typical > 0 && typical < FAINT_GRADIENT)
            return record->site;
    }
    return 0;
}

static bool cure_underflow(const struct comparison *both, const struct scaler_rules *rules,
                           double weight, struct incident *incident)
{
    int site = first_faint_site(both, incident->scale * weight);
    if (both->batch->precision != CLAMP_F16 || !site || both->gradient_error <= WRONG_GRADIENT)
        return false;
    free(incident->pins.sites);
    const struct scale_plan plan =
        plan_for_gradients(both->batch, rules, weight, &both->mixed, &both->fp32);
    incident->pins = plan.pins;
    incident->next_scale = plan.scale;
    incident->finding =
        finding_at(both, CLAMP_CAUSE_GRADIENT_UNDERFLOW, site, both->gradient_error);
    incident->action = plan.pins.count > 0 ? CLAMP_ACTION_PINNED : CLAMP_ACTION_RAISED_SCALE;
    return plan.pins.count > 0 || plan.scale > incident->scale;
}

struct diagnosis *diagnose_finite(const struct batch *batch, const struct scaler_rules *rules,
                                  double weight, struct incident incident)
{
    const double scale = incident.scale * weight;
    struct comparison both = {batch};
    both.mixed = rerun_batch(batch, (struct rerun_opts){scale, .probed = true, .sampled = true});
    both.fp32 = rerun_batch(
        batch, (struct rerun_opts){1, .in_fp32 = true, .probed = true, .sampled = true});
    both.gradient_error = worst_gradient_error(&both.mixed.samples, scale, &both.fp32.samples, 1);
    bool cured =
        both.mixed.finite && both.fp32.finite &&
        (cure_rounding(&both, &incident) || cure_underflow(&both, rules, weight, &incident));
    struct diagnosis *diagnosis = cured ? diagnosis_new(batch->model->ctx, &incident) : NULL;
    free(incident.pins.sites);
    rerun_free(&both.mixed);
    rerun_free(&both.fp32);
    return diagnosis;
}
