/* Floats of any type in host memory. */
#ifndef TENSOR_HOST_VALUES_H
#define TENSOR_HOST_VALUES_H

#include "tensor/dtype.h"

#include <math.h>

union float_bits {
    uint32_t bits;
    float value;
};

static inline float host_float_at(const void *values, clamp_dtype dtype, int64_t index)
{
    if (dtype == CLAMP_F32)
        return ((const float *)values)[index];
    uint32_t half = ((const uint16_t *)values)[index];
    if (dtype == CLAMP_BF16)
        return (union float_bits){half << 16}.value;
    uint32_t size = half & 0x7fff, sign = (half & 0x8000) << 16;
    union float_bits wide = {size >= 0x7c00 ? size << 13 | 0x7f800000 : (size << 13) + (112 << 23)};
    if (size < 0x400)
        wide.value = (float)size * 0x1p-24f;
    return (union float_bits){wide.bits | sign}.value;
}

/* The index of the first finite value that `narrow` would turn into an infinity, or `count`. */
static inline int64_t host_find_overflow(const void *values, clamp_dtype dtype, int64_t count,
                                         clamp_dtype narrow)
{
    double limit = dtype_overflow_limit(narrow);
    if (limit >= dtype_overflow_limit(dtype))
        return count;
    for (int64_t i = 0; i < count; i++) {
        float value = host_float_at(values, dtype, i);
        if (fabsf(value) >= limit && isfinite(value))
            return i;
    }
    return count;
}

#endif
