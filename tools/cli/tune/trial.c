#include "trial.h"

#include "timing.h"
#include "verdict.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define SECONDS_PER_SHAPE 0.25

/* For a CPU. A GPU needs each size this many times larger to be kept busy. */
enum { GPU_FACTOR = 3 };
static const struct gemm_shape shapes[] = {
    {1024, 1024, 1024, "nn"}, {1024, 768, 256, "nt"}, {256, 1024, 1024, "tn"},
    {1024, 256, 1024, "nn"},  {250, 501, 783, "nt"},
};

static float *values_of(const clamp_tensor *tensor)
{
    int64_t count = clamp_tensor_count(tensor);
    float *values = allocate(count, sizeof *values);
    if (values)
        clamp_tensor_read(tensor, CLAMP_F32, values, count);
    return values;
}

static double dot(const float *row, const double *vector, int64_t count)
{
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += row[i] * vector[i];
    return sum;
}

/* Freivalds's check, c x = a (b x), which sees every element at the cost of reading it once. The
 * operands hold small integers, so that both sides are exact. */
static bool product_matches(struct gemm_shape shape, const float *a, const float *b, const float *c)
{
    double *x = allocate(shape.n + shape.k, sizeof *x);
    if (!x)
        return false;
    double *bx = x + shape.n;
    for (int64_t i = 0; i < shape.n; i++)
        x[i] = (double)(1 + i * 7919 % 1009);
    for (int64_t k = 0; k < shape.k; k++)
        bx[k] = dot(b + k * shape.n, x, shape.n);
    int64_t row = 0;
    while (row < shape.m &&
           dot(c + row * shape.n, x, shape.n) == dot(a + row * shape.k, bx, shape.k))
        row++;
    free(x);
    return row == shape.m;
}

/* Overwrites the operands with -1, 0 and 1. Their sums stay far below 256, which 16 bits hold. */
static bool is_right(clamp_tensor *operands[2], struct gemm_shape shape)
{
    for (int i = 0; i < 2; i++)
        clamp_tensor_assign(operands[i],
                            clamp_cast(clamp_mul_scalar(operands[i], 1.25), CLAMP_I32));
    float *a = values_of(operands[0]), *b = values_of(operands[1]);
    float *c = values_of(clamp_matmul(operands[0], operands[1]));
    bool right = a && b && c && clamp_ok(clamp_tensor_context(operands[0])) &&
                 product_matches(shape, a, b, c);
    free(a);
    free(b);
    free(c);
    return right || complain("its %lld x %lld x %lld product is wrong", (long long)shape.m,
                             (long long)shape.n, (long long)shape.k);
}

/* The library passes over a back end that fails its first test, and CLBlast would be timed instead.
 */
static bool takes_its_path(clamp_context *ctx, clamp_dtype dtype)
{
    const char *path = clamp_matmul_path(ctx, dtype), *tuning = clamp_tuning_get(ctx);
    return path && tuning &&
           (!strstr(tuning, TENSOR_CORES_ON) || strcmp(path, "mma") == 0 ||
            complain("the tensor-core kernel does not build, is wrong or has crashed, or "
                     "CLAMP_MATMUL is set"));
}

double try_tuning(clamp_context *ctx, const char *tuning, clamp_dtype dtype)
{
    if (!clamp_tuning_set(ctx, tuning) || !takes_its_path(ctx, dtype))
        return NAN;
    int64_t factor = clamp_context_device(ctx)->kind == CLAMP_DEVICE_GPU ? GPU_FACTOR : 1;
    size_t count = COUNT_OF(shapes);
    double log_sum = 0;
    for (size_t i = 0; i < count && !isnan(log_sum); i++) {
        struct gemm_shape shape = {factor * shapes[i].m, factor * shapes[i].n, factor * shapes[i].k,
                                   shapes[i].layout};
        clamp_tensor *operands[2];
        clamp_scope_begin(ctx, NULL);
        product_operands(operands, ctx, shape, dtype);
        double seconds = product_seconds(operands, SECONDS_PER_SHAPE);
        log_sum += is_right(operands, shape) ? log(product_flops(shape) / seconds / 1e9) : NAN;
        clamp_scope_end(ctx, NULL);
    }
    return exp(log_sum / (double)count);
}
