#include "tensor/dtype.h"

#include <math.h>

#define CHECK_ORDER(type, ...)                                                                     \
    _Static_assert((int)ROW_OF_##type == (int)(type), "rows follow clamp_dtype");
CLAMP_DTYPES(CHECK_ORDER)

#define FACTS(type, ...) {__VA_ARGS__},
static const struct {
    const char *name;
    size_t size;
    bool is_float;
    double low, high;
} types[] = {CLAMP_DTYPES(FACTS)};

static bool is_valid(clamp_dtype dtype)
{
    return (size_t)dtype < COUNT_OF(types);
}

const char *clamp_dtype_name(clamp_dtype dtype)
{
    return is_valid(dtype) ? types[dtype].name : "invalid";
}

size_t clamp_dtype_size(clamp_dtype dtype)
{
    return is_valid(dtype) ? types[dtype].size : 0;
}

bool dtype_is_float(clamp_dtype dtype)
{
    return is_valid(dtype) && types[dtype].is_float;
}

bool dtype_is_16_bit(clamp_dtype dtype)
{
    return dtype_is_float(dtype) && types[dtype].size == 2;
}

bool dtype_check(clamp_context *ctx, clamp_dtype dtype)
{
    return is_valid(dtype) ||
           fail(ctx, CLAMP_ERROR_ARGUMENT, "%d is not a clamp_dtype", (int)dtype);
}

bool dtype_can_hold(clamp_dtype dtype, double value)
{
    if (types[dtype].is_float)
        return !isfinite(value) || fabs(value) < types[dtype].high;
    return value == trunc(value) && value >= types[dtype].low && value <= types[dtype].high;
}

double dtype_overflow_limit(clamp_dtype dtype)
{
    return types[dtype].is_float ? types[dtype].high : 0;
}

double dtype_underflow_limit(clamp_dtype dtype)
{
    return types[dtype].is_float ? types[dtype].low : 0;
}

clamp_dtype dtype_find(int first, bool (*test)(clamp_dtype dtype))
{
    while (first < DTYPE_COUNT && !test((clamp_dtype)first))
        first++;
    return (clamp_dtype)first;
}
