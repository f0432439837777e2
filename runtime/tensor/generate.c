/* Tensors of constants and of random numbers. */
#include "tensor/generate.h"

#include <math.h>
#include <stdlib.h>

struct draw random_draw(clamp_context *ctx)
{
    uint64_t seed = ctx->random.seed, number = ctx->random.draws++;
    /* The counter has 32 bits for the draw's number; the rest goes into the key. */
    unsigned lap = (unsigned)(number >> 32) * 0x9e3779b9u;
    return (struct draw){{(unsigned)seed, (unsigned)(seed >> 32) ^ lap}, (unsigned)number};
}

clamp_tensor *clamp_empty(clamp_context *ctx, clamp_dtype dtype, clamp_dims dims)
{
    struct shape shape;
    if (!clamp_ok(ctx) || !shape_from_dims(ctx, dims, &shape))
        return tensor_placeholder(ctx);
    return tensor_new(ctx, dtype, shape);
}

clamp_tensor *clamp_full(clamp_context *ctx, clamp_dtype dtype, clamp_dims shape, double value)
{
    clamp_tensor *tensor = clamp_empty(ctx, dtype, shape);
    if (clamp_ok(ctx) && !dtype_can_hold(dtype, value))
        fail(ctx, CLAMP_ERROR_ARGUMENT, "clamp_full: %s cannot hold %g", clamp_dtype_name(dtype),
             value);
    if (clamp_ok(ctx))
        tensor_fill(tensor, value);
    return clamp_ok(ctx) ? tensor : tensor_placeholder(ctx);
}

clamp_tensor *clamp_zeros(clamp_context *ctx, clamp_dtype dtype, clamp_dims shape)
{
    return clamp_full(ctx, dtype, shape, 0);
}

static bool check_range(clamp_context *ctx, clamp_dtype dtype, double start, double step,
                        double count)
{
    if (!(isfinite(step) && count >= 0 && count <= CLAMP_MAX_ELEMENTS))
        return fail(
            ctx, CLAMP_ERROR_ARGUMENT,
            "clamp_arange needs finite numbers, and a step that leads from start to stop in "
            "at most %d elements",
            CLAMP_MAX_ELEMENTS);
    const double samples[] = {start, start + step, start + (count - 1) * step};
    for (size_t i = 0; i < COUNT_OF(samples) && (double)i < count; i++)
        if (!dtype_can_hold(dtype, samples[i]))
            return fail(ctx, CLAMP_ERROR_ARGUMENT, "clamp_arange: %s cannot hold %g",
                        clamp_dtype_name(dtype), samples[i]);
    return true;
}

clamp_tensor *clamp_arange(clamp_context *ctx, clamp_dtype dtype, double start, double stop,
                           double step)
{
    double count = ceil((stop - start) / step);
    if (!clamp_ok(ctx) || !dtype_check(ctx, dtype) || !check_range(ctx, dtype, start, step, count))
        return tensor_placeholder(ctx);
    clamp_tensor *tensor = tensor_new(ctx, dtype, SHAPE((int64_t)count));
    union {
        float real;
        int32_t integer;
    } *values = host_alloc(ctx, (size_t)count, sizeof *values);
    for (int64_t i = 0; values && i < (int64_t)count; i++) {
        if (dtype == CLAMP_I32)
            values[i].integer = (int32_t)(start + (double)i * step);
        else
            values[i].real = (float)(start + (double)i * step);
    }
    clamp_tensor_write(tensor, dtype == CLAMP_I32 ? dtype : CLAMP_F32, values, (int64_t)count);
    free(values);
    return clamp_ok(ctx) ? tensor : tensor_placeholder(ctx);
}

static clamp_tensor *new_random(clamp_context *ctx, clamp_dtype dtype, clamp_dims shape,
                                bool normal, double offset, double spread)
{
    const char *function = normal ? "clamp_normal" : "clamp_uniform";
    clamp_tensor *tensor = clamp_empty(ctx, dtype, shape);
    if (!dtype_is_float(dtype))
        fail(ctx, CLAMP_ERROR_ARGUMENT, "%s makes floats, not %s", function,
             clamp_dtype_name(dtype));
    if (!isfinite(offset) || !isfinite(spread) || spread < 0)
        fail(ctx, CLAMP_ERROR_ARGUMENT, "%s needs finite numbers, and %s", function,
             normal ? "std >= 0" : "low <= high");
    if (!clamp_ok(ctx))
        return tensor_placeholder(ctx);

    struct draw draw = random_draw(ctx);
    int64_t count = tensor_count(tensor);
    LAUNCH(ctx, KERNEL("tensor/tensor.cl", "tensor_random"), grid_items(spans_in(ctx, count)),
           arg_tensor(tensor), arg_int(count), ARG_STRUCT(draw), arg_int(normal), arg_float(offset),
           arg_float(spread));
    return clamp_ok(ctx) ? tensor : tensor_placeholder(ctx);
}

clamp_tensor *clamp_uniform(clamp_context *ctx, clamp_dtype dtype, clamp_dims shape, double low,
                            double high)
{
    return new_random(ctx, dtype, shape, false, low, high - low);
}

clamp_tensor *clamp_normal(clamp_context *ctx, clamp_dtype dtype, clamp_dims shape, double mean,
                           double std)
{
    return new_random(ctx, dtype, shape, true, mean, std);
}
