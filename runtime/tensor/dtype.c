#include "tensor/shape.h"

static const struct {
    const char *name;
    size_t size;
    double overflow_limit, underflow_limit;
} types[] = {
    [CLAMP_F32] = {"fp32", 4, 0x1.ffffffp127, 0x1p-150},
    [CLAMP_F16] = {"fp16", 2, 65520, 0x1p-25},
    [CLAMP_BF16] = {"bf16", 2, 0x1.ffp127, 0x1p-134},
    [CLAMP_I32] = {"i32", 4, 0, 0},
    [CLAMP_U8] = {"u8", 1, 0, 0},
};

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

bool dtype_is_16_bit(clamp_dtype dtype)
{
    return dtype == CLAMP_F16 || dtype == CLAMP_BF16;
}

bool dtype_is_float(clamp_dtype dtype)
{
    return dtype == CLAMP_F32 || dtype_is_16_bit(dtype);
}

bool dtype_check(clamp_context *ctx, clamp_dtype dtype)
{
    return is_valid(dtype) ||
           fail(ctx, CLAMP_ERROR_ARGUMENT, "%d is not a clamp_dtype", (int)dtype);
}

double dtype_overflow_limit(clamp_dtype dtype)
{
    return types[dtype].overflow_limit;
}

double dtype_underflow_limit(clamp_dtype dtype)
{
    return types[dtype].underflow_limit;
}
