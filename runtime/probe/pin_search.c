#include "probe/pin_search.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_TRIES_FOR_RANGE = 200 };

void pins_add_all(struct pins *pins, const struct trace *trace)
{
    size_t capacity = pins->count;
    if (!RESERVE(trace->ctx, pins->sites, capacity, pins->count + trace->count + 1))
        return;
    for (size_t i = 0; i < trace->count; i++)
        if (computes_in_16_bits(trace->records[i]))
            pins->sites[pins->count++] = trace->records[i]->site;
}

/* Drops ever shorter runs of pins. Early ones go first, which keeps those nearest the fault. */
bool pins_minimize(const struct pin_search *search, struct pins *pins, size_t kept)
{
    int *spare = host_alloc(search->ctx, pins->count, sizeof *spare), tries = 0;
    bool works = spare && pins->count > kept && search->works(search->user, *pins);
    for (size_t run = (pins->count - kept + 1) / 2; works && run > 0;
         run = run > 1 ? (run + 1) / 2 : 0) {
        for (size_t at = kept; at < pins->count && tries < search->max_tries;) {
            size_t end = at + run < pins->count ? at + run : pins->count;
            struct pins fewer = {spare, pins->count - (end - at)};
            memcpy(spare, pins->sites, at * sizeof *spare);
            memcpy(spare + at, pins->sites + end, (pins->count - end) * sizeof *spare);
            tries++;
            if (fewer.count > kept && search->works(search->user, fewer)) {
                memcpy(pins->sites, spare, fewer.count * sizeof *spare);
                pins->count = fewer.count;
            } else {
                at = end;
            }
        }
    }
    free(spare);
    return works;
}

struct range_test {
    const struct batch *batch;
    const struct rerun *fp32;
    double scale;
};

/* A finite loss is not enough: an infinity that a softmax or a sigmoid hides is a wrong number. */
static bool is_as_finite_as_fp32(void *user, struct pins pins)
{
    const struct range_test *test = user;
    struct rerun rerun = rerun_batch(
        test->batch, (struct rerun_opts){test->scale, pins, .probed = true, .results_only = true});
    bool cured = rerun.finite && !first_divergence(&rerun, test->fp32);
    rerun_free(&rerun);
    return cured;
}

/* Each site that would store a number beyond its type, going by the fp32 reference: its result, its
 * result's gradient, or an input that it rounds. That follows a large value as far downstream as it
 * goes. A site that takes its widest input needs no pin once that input is fp32. */
static struct pins out_of_range(const struct trace *mixed, const struct trace *fp32)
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
        bool grad_overflows = in_fp32->has_grad && largest_in(&in_fp32->grad.values) >=
                                                       dtype_overflow_limit(record->dtype);
        if (!widened[i] && (grad_overflows || value_beyond_type(record, in_fp32) > 0)) {
            pins.sites[pins.count++] = record->site;
            widened[i] = true;
        }
    }
    free(widened);
    return pins;
}

struct pins pins_for_range(const struct batch *batch, double scale, const struct rerun *mixed,
                           const struct rerun *fp32)
{
    struct range_test test = {batch, fp32, scale};
    const struct pin_search search = {batch->model->ctx, is_as_finite_as_fp32, &test,
                                      MAX_TRIES_FOR_RANGE};
    struct pins pins = out_of_range(&mixed->trace, &fp32->trace);
    bool found = pins_minimize(&search, &pins, 0);
    if (!found) { /* ranges do not show what an underflow needs */
        pins.count = 0;
        pins_add_all(&pins, &mixed->trace);
        found = pins_minimize(&search, &pins, 0);
    }
    if (!found || !clamp_ok(search.ctx))
        pins.count = 0;
    return pins;
}
