/* The pins, and the loss scale, that cure a batch which is finite but far from fp32's. */
#include "probe/pin_search.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_TRIES_FOR_DIGITS = 100, MAX_TRIES_FOR_GRADIENTS = 16 };

/* The error that a cure must reach at the first wrong site, unless earlier sites have more. */
static const double CLOSE = 0.01;

struct digits_test {
    const struct batch *batch;
    const struct rerun *fp32;
    struct site_error wanted;
};

static bool keeps_digits(void *user, struct pins pins)
{
    const struct digits_test *test = user;
    struct rerun rerun = rerun_batch(
        test->batch, (struct rerun_opts){1, pins, .sampled = true, .forward_only = true});
    bool cured = rerun_is_clean(&rerun) && !first_wrong_result(&rerun.samples, &test->fp32->samples,
                                                               WRONG_RESULT / 2, test->wanted)
                                                .site;
    rerun_free(&rerun);
    return cured;
}

struct pins pins_for_digits(const struct batch *batch, const struct rerun *mixed,
                            const struct rerun *fp32, struct site_error wrong)
{
    double wanted = fmin(fmax(CLOSE, 2 * wrong.error_before), WRONG_RESULT / 2);
    struct digits_test test = {batch, fp32, {wrong.site, wanted}};
    const struct pin_search search = {batch->model->ctx, keeps_digits, &test, MAX_TRIES_FOR_DIGITS};
    struct pins pins = {0};
    pins_add_all(&pins, &mixed->trace);
    if (!pins_minimize(&search, &pins, 0) || !clamp_ok(search.ctx))
        pins.count = 0;
    return pins;
}

/* The sites whose fp16 gradients overflow at this scale, or are faint. `pins` may be NULL. */
static size_t misfits(const struct trace *mixed, const struct trace *fp32, double scale,
                      struct pins *pins)
{
    size_t count = 0;
    for (size_t i = 0; i < mixed->count; i++) {
        const struct record *record = mixed->records[i], *in_fp32 = trace_find(fp32, record->site);
        if (!in_fp32 || !in_fp32->has_grad || !computes_in_16_bits(record))
            continue;
        const struct summary *grad = &in_fp32->grad.values;
        double typical = root_mean_square_of(grad) * scale;
        if (largest_in(grad) * scale * SAFE_HEADROOM < dtype_overflow_limit(record->dtype) &&
            (typical == 0 || typical >= SAFE_HEADROOM * FAINT_GRADIENT))
            continue;
        if (pins)
            pins->sites[pins->count++] = record->site;
        count++;
    }
    return count;
}

struct gradient_test {
    const struct batch *batch;
    const struct rerun *fp32;
    double scale;
};

static bool keeps_gradients(void *user, struct pins pins)
{
    const struct gradient_test *test = user;
    struct rerun rerun =
        rerun_batch(test->batch, (struct rerun_opts){test->scale, pins, .sampled = true});
    bool cured = rerun_is_clean(&rerun) &&
                 worst_gradient_error(&rerun.samples, test->scale, &test->fp32->samples, 1) <=
                     WRONG_GRADIENT / 2;
    rerun_free(&rerun);
    return cured;
}

struct scale_plan plan_for_gradients(const struct batch *batch, const struct scaler_rules *rules,
                                     double weight, const struct rerun *mixed,
                                     const struct rerun *fp32)
{
    clamp_context *ctx = batch->model->ctx;
    struct scale_plan plan = {0, {host_alloc(ctx, mixed->trace.count, sizeof *plan.pins.sites)}};
    size_t fewest = SIZE_MAX;
    for (int doublings = 0; ldexp(rules->floor, doublings) <= rules->ceiling; doublings++) {
        double scale = ldexp(rules->floor, doublings);
        size_t count = misfits(&mixed->trace, &fp32->trace, scale * weight, NULL);
        if (count <= fewest) {
            fewest = count;
            plan.scale = scale;
        }
    }
    struct gradient_test test = {batch, fp32, plan.scale * weight};
    if (!plan.pins.sites || keeps_gradients(&test, plan.pins))
        return plan;
    misfits(&mixed->trace, &fp32->trace, test.scale, &plan.pins);
    const struct pin_search search = {ctx, keeps_gradients, &test, MAX_TRIES_FOR_GRADIENTS};
    if (!pins_minimize(&search, &plan.pins, 0))
        plan = (struct scale_plan){0, {plan.pins.sites}};
    return plan;
}
