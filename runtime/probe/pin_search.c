#include "probe/pin_search.h"

#include "diagnose/cause.h"

#include <stdlib.h>
#include <string.h>

/* Past this many reruns the search settles for a set that works but may not be the least. */
enum { MAX_RERUNS = 200 };

struct search {
    const struct batch *batch;
    const struct rerun *mixed, *fp32;
    double scale;
    bool *pinned; /* for each of mixed's records */
    bool *start;  /* the set that works, before it is shrunk */
    struct pins pins;
    int reruns;
};

static bool is_candidate(const struct record *record)
{
    return dtype_is_16_bit(record->dtype) && record->op->policy != OP_VIEW;
}

static void list_pins(struct search *search)
{
    search->pins.count = 0;
    for (size_t i = 0; i < search->mixed->trace.count; i++)
        if (search->pinned[i])
            search->pins.sites[search->pins.count++] = search->mixed->trace.records[i]->site;
}

/* A finite loss is not enough: an infinity that a softmax or a sigmoid hides is a wrong number. */
static bool works(struct search *search)
{
    list_pins(search);
    if (search->pins.count == 0)
        return false;
    search->reruns++;
    struct rerun rerun =
        rerun_batch(search->batch, (struct rerun_opts){.scale = search->scale,
                                                       .probed = true,
                                                       .pins = search->pins.sites,
                                                       .pin_count = search->pins.count,
                                                       .results_only = true});
    bool cured = rerun.finite && !first_divergence(&rerun, search->fp32);
    rerun_free(&rerun);
    return cured;
}

/* Pins each site that would store a number beyond its type, going by the fp32 run: its result, its
 * result's gradient, or an input that it rounds. That follows a large value as far downstream as it
 * goes. A site that takes its widest input needs no pin once that input is fp32. */
static void pin_by_range(struct search *search, bool *widened)
{
    for (size_t i = 0; i < search->mixed->trace.count; i++) {
        const struct record *record = search->mixed->trace.records[i];
        const struct record *in_fp32 = trace_find(&search->fp32->trace, record->site);
        if (!in_fp32 || !is_candidate(record))
            continue;
        for (int k = 0; k < record->operand_count && record->follows_inputs; k++) {
            const struct operand *operand = &record->operands[k];
            widened[i] |=
                operand->promotes_dtype && operand->producer && widened[operand->producer->index];
        }
        bool grad_outgrows = in_fp32->has_grad && largest_in(&in_fp32->grad.values) >=
                                                      dtype_overflow_limit(record->dtype);
        search->pinned[i] = !widened[i] && (grad_outgrows || outgrows_its_type(record, in_fp32));
        widened[i] |= search->pinned[i];
    }
}

/* Takes out whatever pins in [begin, end) the batch can do without, by halves, so k pins among n
 * sites cost about k log n reruns. Early ones go first, which keeps those nearest the fault. */
static void shrink(struct search *search, size_t begin, size_t end)
{
    size_t count = 0;
    for (size_t i = begin; i < end; i++)
        count += search->start[i];
    if (count == 0 || search->reruns >= MAX_RERUNS)
        return;

    memset(&search->pinned[begin], 0, (end - begin) * sizeof *search->pinned);
    if (works(search))
        return;
    memcpy(&search->pinned[begin], &search->start[begin], (end - begin) * sizeof *search->pinned);
    if (count > 1) {
        shrink(search, begin, (begin + end) / 2);
        shrink(search, (begin + end) / 2, end);
    }
}

static void pin_everything(struct search *search)
{
    for (size_t i = 0; i < search->mixed->trace.count; i++)
        search->pinned[i] = is_candidate(search->mixed->trace.records[i]);
}

static bool search_from_pinned(struct search *search)
{
    size_t count = search->mixed->trace.count;
    if (!works(search))
        return false;
    memcpy(search->start, search->pinned, count * sizeof *search->pinned);
    shrink(search, 0, count);
    list_pins(search);
    return true;
}

struct pins pins_find(const struct batch *batch, double scale, const struct rerun *mixed,
                      const struct rerun *fp32)
{
    clamp_context *ctx = batch->model->ctx;
    size_t count = mixed->trace.count;
    struct search search = {batch, mixed, fp32, scale};
    search.pinned = host_alloc(ctx, count, sizeof *search.pinned);
    search.start = host_alloc(ctx, count, sizeof *search.start);
    search.pins.sites = host_alloc(ctx, count, sizeof *search.pins.sites);
    bool *widened = host_alloc(ctx, count, sizeof *widened);

    bool found = false;
    if (search.pinned && search.start && search.pins.sites && widened) {
        pin_by_range(&search, widened);
        found = search_from_pinned(&search);
        if (!found) { /* ranges do not show what an underflow needs */
            pin_everything(&search);
            found = search_from_pinned(&search);
        }
    }
    if (!found || !clamp_ok(ctx))
        search.pins.count = 0;
    free(widened);
    free(search.start);
    free(search.pinned);
    return search.pins;
}
