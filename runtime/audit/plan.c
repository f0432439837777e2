/* The recommendation: for each 16-bit type, pins and a scale that were seen to work. */
#include "audit/audit.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_TRIES_FOR_ACCURACY = 64 };

struct planner {
    const struct reference *reference;
    struct batch batch;
    struct pins pins;
    const struct measurement *latest; /* with those pins */
    struct measurement own;
};

static void measure_again(struct planner *planner)
{
    measurement_free(&planner->own);
    planner->own = measure(planner->reference, planner->batch.precision, planner->pins, 0);
    planner->latest = &planner->own;
}

static bool is_as_finite_as_fp32(const struct planner *planner)
{
    const struct measurement *measurement = planner->latest;
    bool hides_overflow =
        measurement->unscaled.flags.forward && rerun_is_clean(&planner->reference->fp32);
    return measurement->unscaled.finite && measurement->scaled.finite && !hides_overflow &&
           !first_divergence(&measurement->unscaled, &planner->reference->fp32);
}

static void pin_for_range(struct planner *planner)
{
    planner->pins = pins_for_range(&planner->batch, 1, &planner->latest->unscaled,
                                   &planner->reference->fp32, NULL);
}

static bool is_accurate(void *user, struct pins pins)
{
    const struct planner *planner = user;
    return gradients_agree(planner->reference, &planner->batch, pins, planner->latest->scale);
}

/* Digits can be lost anywhere, with no sign at the site. So this starts from every site. */
static void pin_for_accuracy(struct planner *planner)
{
    const struct pin_search search = {planner->batch.model->ctx, is_accurate, planner,
                                      MAX_TRIES_FOR_ACCURACY};
    size_t kept = planner->pins.count;
    pins_add_all(&planner->pins, &planner->latest->unscaled.trace);
    pins_minimize(&search, &planner->pins, kept);
}

static void repair(struct planner *planner, void (*pin)(struct planner *planner))
{
    if (!clamp_ok(planner->batch.model->ctx))
        return;
    pin(planner);
    measure_again(planner);
}

/* Lower is better: each pin counts, and a result that nearly overflows or wholly vanishes counts
 * as half a pin. Infinite if the pins leave nothing in 16 bits. */
static double cost_of(const struct planner *planner)
{
    const struct trace *trace = &planner->latest->unscaled.trace;
    bool any_16_bit = false, tight = false;
    for (size_t i = 0; i < trace->count; i++) {
        const struct record *record = trace->records[i];
        const struct record *in_fp32 = trace_find(&planner->reference->fp32.trace, record->site);
        if (in_fp32 && computes_in_16_bits(record)) {
            any_16_bit = true;
            tight |= nearly_overflows(record, in_fp32) || result_flushed(record, in_fp32) == 1;
        }
    }
    bool has_pins = planner->pins.count > 0 || clamp_policy_site_at(trace->ctx, 0, NULL);
    return any_16_bit || !has_pins ? (double)planner->pins.count + 0.5 * tight : INFINITY;
}

static void adopt(struct audit *audit, const struct planner *planner, clamp_audit_plan *plan)
{
    const char **pins = AUDIT_NEW(audit, char *, planner->pins.count);
    for (size_t i = 0; i < planner->pins.count && pins; i++)
        pins[plan->pin_count++] = name_string(audit->ctx, planner->pins.sites[i]);
    plan->pins = pins;
    plan->works = true;
    plan->scale = planner->latest->scale;
    plan->relative_error = planner->latest->total.relative_error;
}

/* Gives the plan's cost, which is infinite if there is none that works. */
static double make_plan(struct audit *audit, const struct reference *reference,
                        const struct measurement *known, clamp_audit_plan *plan)
{
    struct planner planner = {reference, reference->batch, .latest = known};
    planner.batch.precision = plan->precision;
    if (!known || known->precision != plan->precision)
        measure_again(&planner);
    if (!is_as_finite_as_fp32(&planner))
        repair(&planner, pin_for_range);
    if (is_as_finite_as_fp32(&planner) && planner.latest->total.disagrees)
        repair(&planner, pin_for_accuracy);

    double cost = INFINITY;
    if (clamp_ok(audit->ctx) && is_as_finite_as_fp32(&planner) &&
        !planner.latest->total.disagrees) {
        adopt(audit, &planner, plan);
        cost = cost_of(&planner);
    }
    measurement_free(&planner.own);
    free(planner.pins.sites);
    return cost;
}

void audit_make_plans(struct audit *audit, const struct reference *reference,
                      const struct measurement *known)
{
    clamp_audit_plan *plans = AUDIT_NEW(audit, clamp_audit_plan, PLAN_COUNT);
    const clamp_audit_plan **list = AUDIT_NEW(audit, clamp_audit_plan *, PLAN_COUNT);
    if (!plans || !list || !clamp_ok(audit->ctx))
        return;
    for (int i = 0; i < PLAN_COUNT; i++) {
        plans[i] = (clamp_audit_plan){.precision = i, .scale = 1, .relative_error = NAN};
        list[i] = &plans[i];
    }
    audit->public.plans = list;
    if (!reference->fp32.finite)
        return;

    plans[CLAMP_F32].works = true;
    plans[CLAMP_F32].relative_error = 0;
    audit->public.recommended = &plans[CLAMP_F32];
    double least = INFINITY;
    clamp_dtype first = audit->public.precision == CLAMP_BF16 ? CLAMP_BF16 : CLAMP_F16;
    const clamp_dtype order[] = {first, first == CLAMP_F16 ? CLAMP_BF16 : CLAMP_F16};
    for (size_t i = 0; i < COUNT_OF(order); i++) {
        double cost = make_plan(audit, reference, known, &plans[order[i]]);
        if (cost < least) {
            least = cost;
            audit->public.recommended = &plans[order[i]];
        }
    }
}
