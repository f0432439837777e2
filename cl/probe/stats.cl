/* Counts what is in a tensor, by its bits alone. */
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

kernel void probe_stats(global struct tensor_stats *total, TENSOR(in), int count)
{
    OPEN(in);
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
