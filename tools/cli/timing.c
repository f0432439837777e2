#include "timing.h"

#include "median.h"

#include <math.h>
#include <time.h>

enum { WARM_UP_RUNS = 2, MIN_RUNS = 5, MAX_RUNS = 1000 };

double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

double median_seconds(timed_fn *run, void *work, double seconds)
{
    for (int i = 0; i < WARM_UP_RUNS; i++)
        if (isnan(run(work)))
            return NAN;
    double times[MAX_RUNS], end = seconds_now() + seconds;
    int count = 0;
    for (; count < MIN_RUNS || (count < MAX_RUNS && seconds_now() < end); count++)
        if (isnan(times[count] = run(work)))
            return NAN;
    return median(times, count);
}

double seconds_until_done(clamp_context *ctx, double start)
{
    return clamp_sync(ctx) ? seconds_now() - start : NAN;
}

static clamp_tensor *random_matrix(clamp_context *ctx, clamp_dtype dtype, int64_t height,
                                   int64_t width, bool transposed)
{
    if (transposed)
        return clamp_transpose(clamp_uniform(ctx, dtype, CLAMP_DIMS(width, height), -1, 1), 0, 1);
    return clamp_uniform(ctx, dtype, CLAMP_DIMS(height, width), -1, 1);
}

void product_operands(clamp_tensor *operands[2], clamp_context *ctx, struct gemm_shape shape,
                      clamp_dtype dtype)
{
    operands[0] = random_matrix(ctx, dtype, shape.m, shape.k, shape.layout[0] == 't');
    operands[1] = random_matrix(ctx, dtype, shape.k, shape.n, shape.layout[1] == 't');
}

static double multiply(void *work)
{
    clamp_tensor **operands = work;
    double start = seconds_now();
    clamp_tensor *product = clamp_matmul(operands[0], operands[1]);
    clamp_release(&product);
    return seconds_until_done(clamp_tensor_context(operands[0]), start);
}

double product_seconds(clamp_tensor *operands[2], double seconds)
{
    return median_seconds(multiply, operands, seconds);
}
