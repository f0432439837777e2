/* Shared by the host and the kernels: a result whose columns run over up to four axes, as a
 * convolution's positions do. Kernels include lib/common.h first. */
#ifndef CL_GEMM_COLUMNS_H
#define CL_GEMM_COLUMNS_H

#include "gemm/epilogue.h"

/* x / value is x * factor >> shift, for x below 2^31. A GPU has no instruction that divides. */
struct divisor {
    unsigned value, factor, shift;
};

/* The sizes of the last three of four axes. */
struct index_space {
    struct divisor size[3];
};

/* It replaces the column strides of a struct gemm_output. */
struct column_map {
    struct index_space space;
    int limit; /* along the last axis; columns past it are padding */
    int out_stride[4], bias_stride[4];
};

#ifdef __OPENCL_VERSION__

/* Gives the remainder, and leaves the quotient. */
INLINE uint divide(uint *x, struct divisor by)
{
    const uint quotient = (ulong)*x * by.factor >> by.shift, remainder = *x - quotient * by.value;
    *x = quotient;
    return remainder;
}

INLINE uint4 coordinates_of(uint index, const struct index_space *space)
{
    const uint last = divide(&index, space->size[2]), third = divide(&index, space->size[1]);
    const uint second = divide(&index, space->size[0]);
    return (uint4)(index, second, third, last);
}

INLINE int offset_of(uint4 at, const int *stride)
{
    return at.s0 * stride[0] + at.s1 * stride[1] + at.s2 * stride[2] + at.s3 * stride[3];
}

/* Where the column starts in out and in the bias. Negative if there is no such column. */
INLINE int2 find_column(const struct column_map *map, const output_matrix *to, int column)
{
    const uint4 at = coordinates_of(column, &map->space);
    if (column >= to->n || at.s3 >= map->limit)
        return -1;
    return (int2)(offset_of(at, map->out_stride), offset_of(at, map->bias_stride));
}

#endif
#endif
