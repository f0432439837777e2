#include "support/harness.h"

TEST_CASES(arithmetic_cases)

TEST(no_elementwise_op_hides_a_nan)
{
    for (const struct elementwise *op = elementwise_ops; op->name; op++) {
        for (clamp_dtype dtype = CLAMP_F32; dtype <= CLAMP_BF16; dtype++) {
            clamp_tensor *x = clamp_full(ctx, dtype, CLAMP_DIMS(17), NAN);
            double *values = values_of(op->call((clamp_tensor *[]){x, x, NULL}));
            CHECKF(isnan(values[0]) && isnan(values[16]), "%s hides a NaN", op->name);
            free(values);
        }
    }
}

TEST(minimum_and_maximum_keep_nan_from_either_side)
{
    clamp_tensor *a = VECTOR(CLAMP_F16, NAN, 1, 2), *b = VECTOR(CLAMP_F16, 1, NAN, 3);
    CHECK_VALUES(clamp_minimum(a, b), 0, NAN, NAN, 2);
    CHECK_VALUES(clamp_maximum(a, b), 0, NAN, NAN, 3);
}

TEST(activations_and_their_gradients_stay_finite_far_out)
{
    clamp_tensor *(*ops[])(clamp_tensor *) = {clamp_gelu, clamp_gelu_tanh, clamp_silu,
                                              clamp_softplus};
    for (size_t i = 0; i < COUNT_OF(ops); i++) {
        clamp_tensor *x =
            clamp_set_requires_grad(VECTOR(CLAMP_F32, -0x1p100, -200, 200, 0x1p100), true);
        clamp_tensor *y = ops[i](x);
        clamp_backward(clamp_sum(y, CLAMP_ALL_AXES, false));
        CHECK_VALUES(y, 1e-30, 0, 0, 200, 0x1p100);
        CHECK_VALUES(clamp_grad(x), 1e-30, 0, 0, 1, 1);
    }
}

TEST(rounding_is_exact_up_to_where_all_floats_are_whole)
{
    clamp_tensor *x =
        VECTOR(CLAMP_F32, 0.5 - 0x1p-25, -0x1p-100, 0x1p22 + 0.5, 0x1p23 + 1, -0x1p100);
    CHECK_VALUES(clamp_floor(x), 0, 0, -1, 0x1p22, 0x1p23 + 1, -0x1p100);
    CHECK_VALUES(clamp_ceil(x), 0, 1, 0, 0x1p22 + 1, 0x1p23 + 1, -0x1p100);
    CHECK_VALUES(clamp_round(x), 0, 0, 0, 0x1p22, 0x1p23 + 1, -0x1p100);
}

TEST(elu_keeps_its_digits_near_zero)
{
    CHECK_VALUES(clamp_elu(VECTOR(CLAMP_F32, -0x1p-40, -INFINITY, INFINITY), 2), 0, -0x1p-39, -2,
                 INFINITY);
}

TEST(bad_arguments_are_named)
{
    clamp_tensor *a = clamp_zeros(ctx, CLAMP_F16, CLAMP_DIMS(2, 3));
    clamp_add(a, clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(4)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "add#", "broadcast", "a: fp16 [2, 3]", "b: fp32 [4]");
    clamp_add(a, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "b is NULL");
    clamp_exp(VECTOR(CLAMP_I32, 1));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "exp#", "i32", "clamp_cast");
    clamp_clip(a, 2, 1);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "low <= high");
}
