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

struct summary summarise(clamp_tensor *tensor)
{
    clamp_context *ctx = tensor->ctx;
    struct tensor_stats stats = {0};
    int64_t count = tensor_count(tensor);
    struct scope_mark mark = scope_mark(ctx);
    clamp_tensor *total = tensor_new(ctx, CLAMP_I32, SHAPE(sizeof stats / sizeof(unsigned)));
    tensor_upload(total, &stats);
    LAUNCH(ctx, KERNEL("probe/stats.cl", "probe_stats"), grid_items(ceil_div(count, STATS_CHUNK)),
           arg_whole(total), arg_tensor(tensor_contiguous(tensor)), arg_int(count));
    bool ok = tensor_download(total, &stats);
    scope_unwind(ctx, mark);
    if (!ok)
        return (struct summary){.min = NAN, .max = NAN, .first_bad = -1};

    unsigned first = stats.first_nan_or_plus ? stats.first_nan_or_plus : stats.first_minus;
    struct summary summary = {
        .count = count,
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
