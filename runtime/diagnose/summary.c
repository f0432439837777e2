#include "diagnose/summary.h"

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
    struct tally tally = {0};
    int64_t count = tensor_count(tensor);
    struct scope_mark mark = scope_mark(ctx);
    clamp_tensor *total = tensor_new(ctx, CLAMP_I32, SHAPE(sizeof tally / sizeof(unsigned)));
    tensor_upload(total, &tally);
    LAUNCH(ctx, KERNEL("probe/stats.cl", "probe_tally"), grid_items(ceil_div(count, TALLY_STRETCH)),
           arg_whole(total), arg_tensor(tensor_contiguous(tensor)), arg_int(count));
    bool ok = tensor_download(total, &tally);
    scope_unwind(ctx, mark);
    if (!ok)
        return (struct summary){.min = NAN, .max = NAN, .first_bad = -1};

    unsigned first = tally.first_nan_or_plus ? tally.first_nan_or_plus : tally.first_minus;
    struct summary summary = {
        .count = count,
        .zeros = tally.zeros,
        .nans = tally.nans,
        .plus_infinities = tally.plus_infinities,
        .minus_infinities = tally.minus_infinities,
        .min = tally.lowest ? value_of_key(~tally.lowest) : NAN,
        .max = tally.highest ? value_of_key(tally.highest) : NAN,
        .first_bad = first ? (int64_t)~first : -1,
    };
    memcpy(summary.exponents, tally.exponents, sizeof summary.exponents);
    return summary;
}

double largest_in(const struct summary *summary)
{
    return isnan(summary->min) ? 0 : fmax(fabs(summary->min), fabs(summary->max));
}
