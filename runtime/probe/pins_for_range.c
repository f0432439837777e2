/* The pins that cure an overflow, or another fault that leaves a value not finite. */
#include "probe/pin_search.h"

#include <stdlib.h>

enum { DIRECT_TRIES = 4, MAX_TRIES = 200 };

/* Rounding can push a value that just fits in fp32's pass over the limit. */
static const double SECOND_TRY_MARGIN = 1.1;

struct range_test {
    const struct batch *batch;
    const struct rerun *fp32;
    double scale;
    struct overflow_flags flags; /* of the last try */
    bool widens_all;             /* of the last that worked */
};

/* A finite loss is not enough: an infinity that a softmax or a sigmoid hides is a wrong number. */
static bool is_as_finite_as_fp32(void *user, struct pins pins)
{
    struct range_test *test = user;
    struct rerun rerun = rerun_batch(
        test->batch, (struct rerun_opts){test->scale, pins, .probed = true, .results_only = true});
    bool cured = (rerun_is_clean(test->fp32) ? rerun_is_clean(&rerun) : rerun.finite) &&
                 !first_divergence(&rerun, test->fp32);
    test->flags = rerun.flags;
    if (cured)
        test->widens_all = !any_in_16_bits(&rerun.trace);
    rerun_free(&rerun);
    return cured;
}

/* Each site that would store a number within `margin` of its type's limit, going by the fp32
 * reference: its result, its result's gradient, or an input that it rounds. That follows a large
 * value as far downstream as it goes. A site that takes its widest input needs no pin once that
 * input is fp32. */
static struct pins out_of_range(const struct trace *mixed, const struct trace *fp32, double margin)
{
    struct pins pins = {host_alloc(mixed->ctx, mixed->count, sizeof *pins.sites)};
    bool *widened = host_alloc(mixed->ctx, mixed->count, sizeof *widened);
    for (size_t i = 0; i < mixed->count && pins.sites && widened; i++) {
        const struct record *record = mixed->records[i];
        const struct record *in_fp32 = trace_find(fp32, record->site);
        if (!in_fp32 || !computes_in_16_bits(record))
            continue;
        for (int k = 0; k < record->operand_count && record->follows_inputs; k++) {
            const struct operand *operand = &record->operands[k];
            widened[i] |=
                operand->promotes_dtype && operand->producer && widened[operand->producer->index];
        }
        double limit = dtype_overflow_limit(record->dtype) / margin;
        bool grad_overflows = in_fp32->has_grad && largest_in(&in_fp32->grad.values) >= limit;
        if (!widened[i] && (grad_overflows || largest_stored(in_fp32) >= limit)) {
            pins.sites[pins.count++] = record->site;
            widened[i] = true;
        }
    }
    free(widened);
    return pins;
}

static bool try_ranges(struct range_test *test, const struct rerun *mixed, struct pins *pins)
{
    clamp_context *ctx = mixed->trace.ctx;
    *pins = out_of_range(&mixed->trace, &test->fp32->trace, 1);
    if (pins->count > 0 && is_as_finite_as_fp32(test, *pins))
        return true;
    if (!test->flags.forward && !test->flags.backward)
        return false;

    /* The flag also finds a site that fp32 never ran, as when the program branches on a value. */
    free(pins->sites);
    *pins = out_of_range(&mixed->trace, &test->fp32->trace, SECOND_TRY_MARGIN);
    for (int tries = 0; tries < DIRECT_TRIES; tries++) {
        size_t count = pins->count;
        if (test->flags.forward &&
            (tries > 0 || !trace_find(&test->fp32->trace, test->flags.forward)))
            pins_add(ctx, pins, test->flags.forward);
        if (pins->count == 0 || (tries > 0 && pins->count == count))
            return false;
        if (is_as_finite_as_fp32(test, *pins))
            return true;
    }
    return false;
}

struct pins pins_for_range(const struct batch *batch, double scale, const struct rerun *mixed,
                           const struct rerun *fp32, bool *widens_all)
{
    struct range_test test = {batch, fp32, scale, mixed->flags};
    const struct pin_search search = {batch->model->ctx, is_as_finite_as_fp32, &test, MAX_TRIES};
    struct pins pins;
    bool found = try_ranges(&test, mixed, &pins);
    if (!found) { /* ranges do not show what an underflow or a cancellation needs */
        pins.count = 0;
        pins_add_all(&pins, &mixed->trace);
        found = pins_minimize(&search, &pins, 0);
    }
    if (!found || !clamp_ok(search.ctx))
        pins.count = 0;
    if (widens_all)
        *widens_all = test.widens_all;
    return pins;
}
