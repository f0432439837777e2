#include "probe/summary.h"

#include <math.h>
#include <string.h>

static double value_of_key(unsigned key)
{
    unsigned bits = key & 0x80000000u ? key & 0x7fffffffu : ~key;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

enum { STATS_WORDS = sizeof(struct tensor_stats) / sizeof(unsigned) };

struct probe probe_start(struct readback *readback, clamp_tensor *tensor)
{
    struct probe probe = {readback_take(readback, STATS_WORDS)};
    probe_add(readback, &probe, tensor);
    return probe;
}

void probe_add(struct readback *readback, struct probe *probe, clamp_tensor *tensor)
{
    if (!tensor)
        return;
    clamp_context *ctx = readback->ctx;
    int64_t count = tensor_count(tensor);
    struct scope_mark mark = scope_mark(ctx);
    LAUNCH(ctx, KERNEL("probe/stats.cl", "probe_stats"), grid_items(ceil_div(count, STATS_CHUNK)),
           arg_tensor(readback_view(readback, probe->slot, STATS_WORDS)),
           arg_tensor(tensor_contiguous(tensor)), arg_int(count));
    scope_unwind(ctx, mark);
    probe->count += count;
}

struct summary probe_summary(const struct readback *readback, struct probe probe)
{
    struct tensor_stats stats;
    if (!readback_get(readback, probe.slot, &stats, sizeof stats))
        return (struct summary){.min = NAN, .max = NAN, .first_bad = -1};

    unsigned first = stats.first_nan_or_plus ? stats.first_nan_or_plus : stats.first_minus;
    struct summary summary = {
        .count = probe.count,
        .zeros = stats.zeros,
        .nans = stats.nans,
        .plus_infinities = stats.plus_infinities,
        .minus_infinities = stats.minus_infinities,
        .min = stats.lowest ? value_of_key(~stats.lowest) : NAN,
        .max = stats.highest ? value_of_key(stats.highest) : NAN,
        .first_bad = first ? (int64_t)~first : -1,
    };
    memcpy(summary.exponents, stats.exponents, sizeof summary.exponents);
    return summary;
}

double largest_in(const struct summary *summary)
{
    return isnan(summary->min) ? 0 : fmax(fabs(summary->min), fabs(summary->max));
}

double root_mean_square_of(const struct summary *summary)
{
    double squares = 0;
    for (int e = 0; e < EXPONENTS; e++)
        squares += ldexp(summary->exponents[e], 2 * (e - 127));
    return summary->count > 0 ? sqrt(squares / (double)summary->count) : 0;
}
