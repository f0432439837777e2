#include "support/harness.h"

TEST_CASES(reduce_cases)

LARGE_TEST(a_sum_of_fp16_does_not_overflow)
{
    clamp_tensor *ones = clamp_full(ctx, CLAMP_F16, CLAMP_DIMS(512, 512), 1);
    CHECK_VALUES(clamp_sum(ones, CLAMP_ALL_AXES, false), 0, 262144);
    clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O3);
    CHECK_VALUES(clamp_mean(ones, CLAMP_ALL_AXES, false), 0, 1);
    clamp_autocast_end(ctx);
}

TEST(masks_are_counted)
{
    clamp_tensor *mask = VECTOR(CLAMP_U8, 1, 0, 1, 1);
    CHECK_VALUES(clamp_sum(mask, CLAMP_ALL_AXES, false), 0, 3);
    CHECK_VALUES(clamp_mean(mask, CLAMP_ALL_AXES, false), 0, 0.75);
}

#define ROWS(dtype, rows, ...)                                                                     \
    clamp_set_requires_grad(clamp_reshape(VECTOR(dtype, __VA_ARGS__), CLAMP_DIMS(rows, -1)), true)
#define EACH_ROW CLAMP_DIMS(1), false

/* Runs backward from the sum of `y`, and returns it. */
static clamp_tensor *after_backward(clamp_tensor *y)
{
    clamp_backward(clamp_sum(y, CLAMP_ALL_AXES, false));
    return y;
}

TEST(ties_share_the_gradient_and_nan_is_kept)
{
    clamp_tensor *x = ROWS(CLAMP_F16, 3, 1, 5, 5, 5, -INFINITY, -INFINITY, -INFINITY, -INFINITY,
                           INFINITY, NAN, 2, NAN);
    CHECK_VALUES(after_backward(clamp_max(x, EACH_ROW)), 0, 5, -INFINITY, NAN);
    CHECK_VALUES(clamp_grad(x), 1e-7, 0, 1 / 3., 1 / 3., 1 / 3., 0.25, 0.25, 0.25, 0.25, NAN, NAN,
                 NAN, NAN);
    CHECK_VALUES(clamp_min(x, EACH_ROW), 0, 1, -INFINITY, NAN);
    CHECK_VALUES(clamp_max(x, CLAMP_DIMS(0), false), 0, INFINITY, NAN, 5, NAN);
    CHECK_VALUES(clamp_argmax(x, EACH_ROW), 0, 1, 0, 1);
    CHECK_VALUES(clamp_argmax(x, CLAMP_DIMS(0), false), 0, 2, 2, 0, 2);
    CHECK_EQ(clamp_tensor_dtype(clamp_argmax(x, EACH_ROW)), CLAMP_I32);
}

TEST(a_maximum_rounded_to_16_bits_still_finds_its_element)
{
    clamp_tensor *x = ROWS(CLAMP_F32, 1, 2048, 2049);
    clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O2);
    CHECK_VALUES(after_backward(clamp_max(x, EACH_ROW)), 0, 2048);
    clamp_autocast_end(ctx);
    CHECK_VALUES(clamp_grad(x), 0, 0, 1);
}

LARGE_TEST(argmax_is_exact_past_2_to_the_24)
{
    clamp_tensor *x = clamp_zeros(ctx, CLAMP_F16, CLAMP_DIMS(16777220));
    clamp_tensor_assign(clamp_slice(x, 0, 16777217, CLAMP_END, 1), VECTOR(CLAMP_F16, 1));
    CHECK_VALUES(clamp_argmax(x, CLAMP_ALL_AXES, false), 0, 16777217);
}

TEST(variance_does_not_cancel)
{
    clamp_tensor *x = ROWS(CLAMP_F32, 3, 1e7, 1e7, 1e7 + 1, 0.1, 0.1, 0.1, 1, NAN, 2);
    CHECK_VALUES(after_backward(clamp_var(x, 1, EACH_ROW)), 1e-7, 1 / 3., 0, NAN);
    CHECK_VALUES(clamp_grad(x), 1e-7, -1 / 3., -1 / 3., 2 / 3., 0, 0, 0, NAN, NAN, NAN);
    CHECK_VALUES(clamp_var(x, 3, EACH_ROW), 0, INFINITY, NAN, NAN);
    CHECK_VALUES(clamp_var(ROWS(CLAMP_F32, 1, 1.5e19, -1.5e19), 0, EACH_ROW), 1e32, 2.25e38);
}

TEST(squares_neither_overflow_nor_vanish_in_a_norm)
{
    clamp_tensor *x = ROWS(CLAMP_F32, 3, 0x3p100, -0x4p100, 0x3p-100, 0x4p-100, 0, 0);
    CHECK_VALUES(after_backward(clamp_norm(x, 2, EACH_ROW)), 0, 0x5p100, 0x5p-100, 0);
    CHECK_VALUES(clamp_grad(x), 1e-7, 0.6, -0.8, 0.6, 0.8, 0, 0);
    clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O3);
    CHECK_VALUES(clamp_norm(ROWS(CLAMP_F16, 1, 300, 400), 2, EACH_ROW), 0, 500);
    clamp_autocast_end(ctx);
}

TEST(norms_keep_infinity_and_nan)
{
    static const double orders[] = {1, 2, 3, INFINITY};
    clamp_tensor *x = ROWS(CLAMP_F32, 3, 1, -INFINITY, NAN, INFINITY, 0, 0);
    for (size_t i = 0; i < COUNT_OF(orders); i++) {
        CHECK_VALUES(after_backward(clamp_norm(x, orders[i], EACH_ROW)), 0, INFINITY, NAN, 0);
        CHECK_VALUES(clamp_slice(clamp_grad(x), 0, 2, 3, 1), 0, 0, 0);
    }
}

TEST(logsumexp_of_extremes)
{
    clamp_tensor *x = ROWS(CLAMP_F32, 5, 1e4, 1e4, -INFINITY, -1e4, -INFINITY, -INFINITY, INFINITY,
                           1, NAN, INFINITY);
    CHECK_VALUES(after_backward(clamp_logsumexp(x, EACH_ROW)), 1e-3, 1e4 + log(2), -1e4, -INFINITY,
                 INFINITY, NAN);
    CHECK_VALUES(clamp_grad(x), 0, 0.5, 0.5, 0, 1, 0, 0, NAN, 0, NAN, NAN);
}

TEST(bad_statistics_are_named)
{
    clamp_tensor *x = clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(2, 0));
    clamp_min(x, EACH_ROW);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "min#", "is empty", "[2, 0]");
    clamp_argmax(x, CLAMP_ALL_AXES, false);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "argmax#", "is empty");
    clamp_var(x, -1, EACH_ROW);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "correction must be 0 or more");
    clamp_norm(x, NAN, EACH_ROW);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "p must be 1 or more");
    clamp_logsumexp(x, CLAMP_DIMS(-3), false);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "no axis -3");
    CHECK(!clamp_max(NULL, EACH_ROW));
}

TEST(bad_axes_are_named)
{
    clamp_tensor *x = clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(2, 3));
    clamp_sum(x, CLAMP_DIMS(2), false);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "no axis 2", "from -2 to 1");
    clamp_mean(x, CLAMP_DIMS(1, -1), false);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "axis 1 is given twice");
    clamp_sum(VECTOR(CLAMP_I32, 1), CLAMP_ALL_AXES, false);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "sum#", "i32", "clamp_cast");
    CHECK(!clamp_sum(NULL, CLAMP_ALL_AXES, false));
}
