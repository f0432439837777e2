#include "support/harness.h"

TEST_CASES(integer_cases)

#define CHECK_TYPED(tensor, dtype, ...)                                                            \
    do {                                                                                           \
        clamp_tensor *result = tensor;                                                             \
        CHECK(clamp_tensor_dtype(result) == (dtype));                                              \
        CHECK_VALUES(result, 0, __VA_ARGS__);                                                      \
    } while (0)

TEST(integers_are_exact_and_wrap)
{
    clamp_tensor *x = VECTOR(CLAMP_I32, 16777217, INT32_MAX, INT32_MIN);
    clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O2);
    CHECK_TYPED(clamp_add_scalar(x, 2), CLAMP_I32, 16777219, INT32_MIN + 1, INT32_MIN + 2);
    CHECK_TYPED(clamp_floor_divide_scalar(x, -1), CLAMP_I32, -16777217, -INT32_MAX, INT32_MIN);
    CHECK_TYPED(clamp_remainder_scalar(x, -1), CLAMP_I32, 0, 0, 0);
    CHECK_TYPED(clamp_clip(x, -INFINITY, 16777219), CLAMP_I32, 16777217, 16777219, INT32_MIN);
    clamp_autocast_end(ctx);
}

TEST(the_result_has_a_type_that_holds_it)
{
    clamp_tensor *mask = VECTOR(CLAMP_U8, 0, 200);
    CHECK_TYPED(clamp_add(mask, mask), CLAMP_I32, 0, 400);
    CHECK_TYPED(clamp_scalar_sub(1, mask), CLAMP_I32, 1, -199);
    CHECK_TYPED(clamp_masked_fill(mask, mask, 255), CLAMP_U8, 0, 255);
    CHECK_TYPED(clamp_masked_fill(mask, mask, -1), CLAMP_I32, 0, -1);
    CHECK_TYPED(clamp_masked_fill(mask, mask, -INFINITY), CLAMP_F32, 0, -INFINITY);
    CHECK_TYPED(clamp_mul_scalar(mask, 0.25), CLAMP_F32, 0, 50);
    CHECK_TYPED(clamp_div_scalar(mask, 16), CLAMP_F32, 0, 12.5);
    CHECK_TYPED(clamp_mul(VECTOR(CLAMP_F16, 3, 3), mask), CLAMP_F16, 0, 600);
    CHECK_TYPED(clamp_logical_not(VECTOR(CLAMP_F32, NAN, -0.0, 0.5)), CLAMP_U8, 0, 1, 0);
}

TEST(a_range_is_exact_in_its_type)
{
    CHECK_TYPED(clamp_arange(ctx, CLAMP_I32, 16777219, 16777216, -2), CLAMP_I32, 16777219,
                16777217);
    CHECK_TYPED(clamp_arange(ctx, CLAMP_BF16, 0, 1, 0.375), CLAMP_BF16, 0, 0.375, 0.75);
    CHECK_TYPED(clamp_arange(ctx, CLAMP_U8, 254, 256, 1), CLAMP_U8, 254, 255);
    CHECK_EQ(clamp_tensor_count(clamp_arange(ctx, CLAMP_I32, 3, 3, 1)), 0);
}

TEST(bad_arguments_are_named)
{
    clamp_remainder_scalar(VECTOR(CLAMP_I32, 1), 0);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "remainder: the divisor is zero");
    clamp_floor_divide_scalar(VECTOR(CLAMP_F32, 1), 2);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "must be i32 or u8");
    clamp_arange(ctx, CLAMP_F32, 0, 1, 0);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "a step that leads from start to stop");
    clamp_arange(ctx, CLAMP_F32, 0, 5, -1);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "a step that leads from start to stop");
    clamp_arange(ctx, CLAMP_I32, 0, 1.1, 0.5);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "i32 cannot hold 0.5");
    clamp_arange(ctx, CLAMP_U8, 0, 257, 1);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "u8 cannot hold 256");
}
