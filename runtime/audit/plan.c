/* The recommendation: for each 16-bit type, pins and a scale that were seen to work. */
#include "audit/audit.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Past this many reruns, a set of pins that works is good enough. */
enum { MAX_RERUNS = 64 };

struct planner {
    const struct reference *reference;
    struct batch batch;
    struct pins pins;
    const struct measurement *latest; /* with those pins */
    struct measurement own;
};

static void examine_again(struct planner *planner)
{
    measurement_free(&planner->own);
    planner->own = measure(planner->reference, planner->batch.precision, planner->pins, 0);
    planner->latest = &planner->own;
}

static bool is_as_finite_as_fp32(const struct planner *planner)
{
    const struct measurement *measurement = planner->latest;
    return measurement->unscaled.finite && measurement->scaled.finite &&
           !first_divergence(&measurement->unscaled, &planner->reference->fp32);
}

static void pin_for_range(struct planner *planner)
{
    planner->pins =
        pins_find(&planner->batch, 1, &planner->latest->unscaled, &planner->reference->fp32);
}

/* Drops ever shorter runs of the pins after the first `kept`, wherever the gradients still agree.
 */
static void thin_out(struct planner *planner, size_t kept, int *spare)
{
    struct pins *pins = &planner->pins;
    int reruns = 0;
    for (size_t run = (pins->count - kept + 1) / 2; run > 0; run = run > 1 ? (run + 1) / 2 : 0) {
        for (size_t at = kept; at < pins->count && reruns++ < MAX_RERUNS;) {
            size_t end = at + run < pins->count ? at + run : pins->count;
            struct pins fewer = {spare, pins->count - (end - at)};
            memcpy(spare, pins->sites, at * sizeof *spare);
            memcpy(spare + at, pins->sites + end, (pins->count - end) * sizeof *spare);
            if (gradients_agree(planner->reference, &planner->batch, fewer,
                                planner->latest->scale)) {
                memcpy(pins->sites, spare, fewer.count * sizeof *spare);
                pins->count = fewer.count;
            } else {
                at = end;
            }
        }
    }
}

/* Digits can be lost anywhere, with no sign at the site. So this starts from every site. */
static void pin_for_accuracy(struct planner *planner)
{
    clamp_context *ctx = planner->batch.model->ctx;
    const struct trace *trace = &planner->latest->unscaled.trace;
    struct pins *pins = &planner->pins;
    size_t kept = pins->count, capacity = kept;
    int *spare = host_alloc(ctx, kept + trace->count, sizeof *spare);
    if (spare && RESERVE(ctx, pins->sites, capacity, kept + trace->count + 1)) {
        for (size_t i = 0; i < trace->count; i++)
            if (computes_in_16_bits(trace->records[i]))
                pins->sites[pins->count++] = trace->records[i]->site;
        if (gradients_agree(planner->reference, &planner->batch, *pins, planner->latest->scale))
            thin_out(planner, kept, spare);
    }
    free(spare);
}

static void repair(struct planner *planner, void (*pin)(struct planner *planner))
{
    const struct batch *batch = &planner->batch;
    if (!clamp_ok(batch->model->ctx))
        return;
    struct override override = override_begin(batch->model, batch->precision, batch->level);
    pin(planner);
    override_end(&override);
    examine_again(planner);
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
    return any_16_bit || planner->pins.count == 0 ? (double)planner->pins.count + 0.5 * tight
                                                  : INFINITY;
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
        examine_again(&planner);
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
    enum { PLAN_COUNT = CLAMP_BF16 + 1 };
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
