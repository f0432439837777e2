/* Facts about element types, from the table in cl/lib/dtypes.h. Ask these, and never compare types
 * by their order. */
#ifndef TENSOR_DTYPE_H
#define TENSOR_DTYPE_H

#include "core/context.h"

#include "lib/dtypes.h"

#define DTYPE_ROW(type, ...) ROW_OF_##type,
enum { CLAMP_DTYPES(DTYPE_ROW) DTYPE_COUNT };
#undef DTYPE_ROW

/* Both are false for a number that is not a type. */
bool dtype_is_float(clamp_dtype dtype);
bool dtype_is_16_bit(clamp_dtype dtype);

/* Fails unless it is a type. */
bool dtype_check(clamp_context *ctx, clamp_dtype dtype);

/* Whether the value is within the type's range, and whole if the type is an integer. */
bool dtype_can_hold(clamp_dtype dtype, double value);

/* For float types: the least magnitude that rounds to infinity, and the greatest that rounds to
 * zero. Both are 0 for an integer type. */
double dtype_overflow_limit(clamp_dtype dtype);
double dtype_underflow_limit(clamp_dtype dtype);

#define FOR_FLOAT_TYPES(dtype) FOR_TYPES_WHERE(dtype, dtype_is_float)
#define FOR_16_BIT_TYPES(dtype) FOR_TYPES_WHERE(dtype, dtype_is_16_bit)
#define FOR_TYPES_WHERE(dtype, test)                                                               \
    for (clamp_dtype dtype = dtype_find(0, test); (int)(dtype) < DTYPE_COUNT;                      \
         (dtype) = dtype_find((int)(dtype) + 1, test))

/* The first type from `first` on that passes the test, or DTYPE_COUNT. */
clamp_dtype dtype_find(int first, bool (*test)(clamp_dtype dtype));

#endif
