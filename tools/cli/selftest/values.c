/* The self-test of rounding, special values and random numbers. */
#include "selftest.h"

#include <math.h>

static clamp_tensor *cast_on_device(clamp_context *ctx, clamp_dtype dtype, clamp_dims shape,
                                    const double *values)
{
    return clamp_cast(upload_values(ctx, CLAMP_F32, shape, values), dtype);
}

#define VECTOR(ctx, dtype, ...)                                                                    \
    cast_on_device(ctx, dtype, CLAMP_DIMS(COUNT_OF(((const double[]){__VA_ARGS__}))),              \
                   (const double[]){__VA_ARGS__})

enum { COUNT = 20011 };

/* Its master is rebuilt from the 16-bit copy and the one value that this does not hold. */
static void check_frozen_weights(clamp_context *ctx)
{
    clamp_model *model = clamp_model_new(ctx);
    clamp_tensor *weights =
        clamp_model_add_parameter(model, "w", VECTOR(ctx, CLAMP_F32, 1, 2049, 3));
    clamp_set_requires_grad(weights, false);
    clamp_model_set_precision(model, CLAMP_F16, CLAMP_O2);
    EXPECT_EXACTLY("frozen weights", weights, 1, 2048, 3);
    EXPECT_EXACTLY("their master", clamp_master(weights), 1, 2049, 3);
}

static void check_casts(clamp_context *ctx)
{
    EXPECT_EXACTLY(
        "fp16's edges",
        VECTOR(ctx, CLAMP_F16, 65519, 65520, -65520, 0x1p-25, 0x1.8p-25, 2049, 2051, NAN, INFINITY),
        65504, INFINITY, -INFINITY, 0, 0x1p-24, 2048, 2052, NAN, INFINITY);
    EXPECT_EXACTLY("bf16's edges", VECTOR(ctx, CLAMP_BF16, 257, 259, 0x1.ffp127, NAN, -INFINITY),
                   256, 260, INFINITY, NAN, -INFINITY);
    EXPECT_EXACTLY("a cast to i32", VECTOR(ctx, CLAMP_I32, -2.7, 2.7, NAN), -2, 2, 0);
    EXPECT_EXACTLY("a cast to u8", VECTOR(ctx, CLAMP_U8, -1, 7.9, 300), 0, 7, 255);

    static double values[COUNT], expected[COUNT];
    uint64_t random = 0;
    for (clamp_dtype dtype = CLAMP_F32; dtype <= CLAMP_BF16; dtype++) {
        for (int i = 0; i < COUNT; i++) {
            values[i] =
                round_to_dtype(ldexp(random_between(&random, -1, 1), i % 40 - 25), CLAMP_F32);
            expected[i] = round_to_dtype(values[i], dtype);
        }
        expect_tensor(clamp_dtype_name(dtype),
                      cast_on_device(ctx, dtype, CLAMP_DIMS(COUNT), values), expected, COUNT, 0);
        EXPECT_EXACTLY("full", clamp_full(ctx, dtype, CLAMP_DIMS(5), -3), -3, -3, -3, -3, -3);
    }
    check_frozen_weights(ctx);
}

/* A compiler that assumes finite numbers would hide overflows. */
static void check_special_values(clamp_context *ctx)
{
    for (clamp_dtype dtype = CLAMP_F32; dtype <= CLAMP_BF16; dtype++) {
        clamp_tensor *x = VECTOR(ctx, dtype, -1, NAN, INFINITY, -INFINITY, 2);
        EXPECT_EXACTLY("relu", clamp_relu(x), 0, NAN, INFINITY, 0, 2);
        EXPECT_EXACTLY("x * 0", clamp_mul_scalar(x, 0), 0, NAN, NAN, NAN, 0);
        EXPECT_EXACTLY("x != x", clamp_compare(x, CLAMP_NE, x), 0, 1, 0, 0, 0);
        EXPECT_EXACTLY("max", clamp_max(x, CLAMP_ALL_AXES, false), NAN);
        EXPECT_EXACTLY("a masked softmax",
                       clamp_softmax(VECTOR(ctx, dtype, -INFINITY, -INFINITY), 0), 0, 0);
    }
}

/* The bounds are five standard errors or more. */
static void expect_moments(const char *what, const clamp_tensor *tensor, double mean,
                           double variance)
{
    static float values[COUNT];
    double sum = 0, squares = 0;
    clamp_tensor_read(tensor, CLAMP_F32, values, COUNT);
    for (int i = 0; i < COUNT; i++) {
        sum += values[i];
        squares += (values[i] - mean) * (values[i] - mean);
    }
    expect_near(what, sum / COUNT, mean, 5 * sqrt(variance / COUNT) / mean);
    expect_near(what, squares / COUNT, variance, 5 * sqrt(2.0 / COUNT));
}

static void check_dropout(clamp_context *ctx)
{
    static float out[COUNT];
    static double factors[COUNT];
    clamp_tensor *x =
        clamp_set_requires_grad(clamp_full(ctx, CLAMP_F16, CLAMP_DIMS(COUNT), 1), true);
    clamp_tensor *y = clamp_dropout(x, 0.75);
    expect_moments("dropout's mean and variance", y, 1, 3);
    clamp_tensor_read(y, CLAMP_F32, out, COUNT);
    for (int i = 0; i < COUNT; i++)
        factors[i] = out[i] == 0 ? 0 : 4;
    expect_tensor("dropout", y, factors, COUNT, 0);
    clamp_backward_with(y, CLAMP_BACKWARD_OPTS(.grad = clamp_detach(x)));
    expect_tensor("dropout's gradient", clamp_grad(x), factors, COUNT, 0);
}

static void check_random(clamp_context *ctx)
{
    /* The top of Threefry-2x32's first word for a key and a counter of zero. */
    clamp_seed(ctx, 0);
    EXPECT_EXACTLY("the first random number", clamp_uniform(ctx, CLAMP_F32, CLAMP_DIMS(1), 0, 1),
                   0x6b2001p-24);
    expect_moments("uniform's mean and variance",
                   clamp_uniform(ctx, CLAMP_F32, CLAMP_DIMS(COUNT), 1, 4), 2.5, 0.75);
    expect_moments("normal's mean and variance",
                   clamp_normal(ctx, CLAMP_F32, CLAMP_DIMS(COUNT), 1, 2), 1, 4);
    check_dropout(ctx);
}

const struct row value_rows[] = {
    {"casts", check_casts},
    {"special-values", check_special_values},
    {"random", check_random},
    {0},
};
