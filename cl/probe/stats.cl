/* Counts what is in a tensor, by its bits alone, measures how far it is from another, and samples
 * it. */
#include "lib/common.h"
#include "probe/stats_types.h"

/* The work-items of a work-group share their counts of exponents, which are too many for a GPU's
 * registers. */
INLINE void scan_chunk(global struct tensor_stats *total, local uint *exponents, tensor in,
                       int count)
{
    struct {
        uint zeros, nans, plus_infinities, minus_infinities;
        uint highest, lowest, first_nan_or_plus, first_minus;
    } own = {0};
    const int begin = global_id() * STATS_CHUNK, end = min(begin + STATS_CHUNK, count);
    for (int i = begin; i < end; i++) {
        const uint bits = as_uint(load1(in, i)), size = bits & 0x7fffffffu;
        if (bits == 0xff800000u) {
            own.minus_infinities++;
            own.first_minus = max(own.first_minus, ~(uint)i);
        } else if (size >= 0x7f800000u) {
            own.plus_infinities += size == 0x7f800000u;
            own.nans += size != 0x7f800000u;
            own.first_nan_or_plus = max(own.first_nan_or_plus, ~(uint)i);
        } else {
            const uint key = bits == size ? bits | 0x80000000u : ~bits; /* ordered as the floats */
            own.highest = max(own.highest, key);
            own.lowest = max(own.lowest, ~key);
            own.zeros += size == 0;
            if (LOCAL_SIZE == 1)
                exponents[size >> 23] += size != 0;
            else if (size != 0)
                atomic_inc(&exponents[size >> 23]);
        }
    }

    atomic_add(&total->zeros, own.zeros);
    atomic_add(&total->nans, own.nans);
    atomic_add(&total->plus_infinities, own.plus_infinities);
    atomic_add(&total->minus_infinities, own.minus_infinities);
    atomic_max(&total->highest, own.highest);
    atomic_max(&total->lowest, own.lowest);
    atomic_max(&total->first_nan_or_plus, own.first_nan_or_plus);
    atomic_max(&total->first_minus, own.first_minus);
}

kernel void probe_stats(TENSOR(out), TENSOR(in), int count)
{
    OPEN(out);
    OPEN(in);
    global struct tensor_stats *total = ELEMENTS(out, struct tensor_stats);
    local uint exponents[EXPONENTS];
    for (int exponent = local_id(); exponent < EXPONENTS; exponent += LOCAL_SIZE)
        exponents[exponent] = 0;
    if (LOCAL_SIZE > 1)
        barrier(CLK_LOCAL_MEM_FENCE);
    if (global_id() <= (count - 1) / STATS_CHUNK)
        scan_chunk(total, exponents, in, count);
    if (LOCAL_SIZE > 1)
        barrier(CLK_LOCAL_MEM_FENCE);
    for (int exponent = local_id(); exponent < EXPONENTS; exponent += LOCAL_SIZE)
        if (exponents[exponent])
            atomic_add(&total->exponents[exponent], exponents[exponent]);
}

/* A power of two, so that dividing by it rounds nothing. */
INLINE float unit_for(float largest)
{
    return is_non_finite(largest) ? 1.0f
                                  : as_float(max(as_uint(largest) & 0x7f800000u, 0x00800000u));
}

/* A work-group for each chunk of a / scale and of b. One that is absent is zeros. */
kernel void probe_difference(TENSOR(out), TENSOR(a), TENSOR(b), int count, float scale)
{
    OPEN(out);
    OPEN(a);
    OPEN(b);
    GROUP_SCRATCH;
    const int begin = group_id() * STATS_CHUNK, end = min(begin + STATS_CHUNK, count);
    vec most_a = 0.0f, most_b = 0.0f, most_d = 0.0f;
    FOR_GROUP_VECTORS (i, n, begin, end) {
        const vec x = present(a) ? load(a, i, n) / scale : (vec)0.0f;
        const vec y = present(b) ? load(b, i, n) : (vec)0.0f;
        most_a = MAX_KEEPING_NAN(most_a, fabs(x));
        most_b = MAX_KEEPING_NAN(most_b, fabs(y));
        most_d = MAX_KEEPING_NAN(most_d, fabs(x - y));
    }
    const float largest = group_max(SCRATCH, vec_max(most_a)), unit_a = unit_for(largest);
    const float unit_b = unit_for(group_max(SCRATCH, vec_max(most_b)));
    const float unit_d = unit_for(group_max(SCRATCH, vec_max(most_d)));

    vec aa = 0.0f, ab = 0.0f, bb = 0.0f, dd = 0.0f;
    FOR_GROUP_VECTORS (i, n, begin, end) {
        const vec x = present(a) ? load(a, i, n) / scale : (vec)0.0f;
        const vec y = present(b) ? load(b, i, n) : (vec)0.0f;
        const vec u = x / unit_a, v = y / unit_b, d = (x - y) / unit_d;
        aa += u * u;
        ab += u * v;
        bb += v * v;
        dd += d * d;
    }
    const float sum_aa = group_sum(SCRATCH, vec_sum(aa)), sum_ab = group_sum(SCRATCH, vec_sum(ab));
    const float sum_bb = group_sum(SCRATCH, vec_sum(bb)), sum_dd = group_sum(SCRATCH, vec_sum(dd));
    if (local_id() == 0) {
        const struct chunk_difference sums = {largest, unit_a, unit_b, unit_d,
                                              sum_aa,  sum_ab, sum_bb, sum_dd};
        ELEMENTS(out, struct chunk_difference)[group_id()] = sums;
    }
}

/* One element from each of `size` equal stretches, at no fixed stride, which might miss a column.
 */
kernel void probe_sample(TENSOR(out), int size, TENSOR(in), int count)
{
    OPEN(out);
    OPEN(in);
    const int k = global_id();
    if (k >= size)
        return;
    const int begin = (long)k * count / size, end = (long)(k + 1) * count / size;
    ELEMENTS(out, float)[k] = load1(in, begin + ((uint)k * 0x9e3779b1u >> 8) % (uint)(end - begin));
}
