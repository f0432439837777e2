#include "probe/difference.h"

#include "probe/stats_types.h"

#include <math.h>

enum { CHUNK_WORDS = sizeof(struct chunk_difference) / sizeof(float) };

void difference_add(struct difference *total, struct difference part)
{
    total->aa += part.aa;
    total->ab += part.ab;
    total->bb += part.bb;
    total->error += part.error;
    if (part.largest > total->largest || isnan(part.largest))
        total->largest = part.largest;
}

struct pending_difference difference_start(struct readback *readback, const clamp_tensor *a,
                                           double scale, const clamp_tensor *b)
{
    clamp_context *ctx = readback->ctx;
    int64_t count = a ? tensor_count(a) : b ? tensor_count(b) : 0;
    int64_t chunks = ceil_div(count, STATS_CHUNK);
    int64_t slot = readback_take(readback, chunks * CHUNK_WORDS);
    struct scope_mark mark = scope_mark(ctx);
    LAUNCH(ctx, KERNEL("probe/stats.cl", "probe_difference"), grid_groups(chunks),
           arg_tensor(readback_view(readback, slot, chunks * CHUNK_WORDS)), arg_tensor(a),
           arg_tensor(b), arg_int(count), arg_float(scale));
    scope_unwind(ctx, mark);
    return (struct pending_difference){slot, chunks};
}

struct difference difference_finish(const struct readback *readback,
                                    struct pending_difference pending)
{
    struct difference total = {0};
    struct chunk_difference chunk;
    for (int64_t i = 0; i < pending.chunks && readback_get(readback, pending.slot + i * CHUNK_WORDS,
                                                           &chunk, sizeof chunk);
         i++) {
        double a = chunk.unit_a, b = chunk.unit_b, d = chunk.unit_d;
        difference_add(&total,
                       (struct difference){a * a * chunk.aa, a * b * chunk.ab, b * b * chunk.bb,
                                           d * d * chunk.dd, chunk.largest_a});
    }
    return total;
}
