#include "support/harness.h"

TEST_CASES(softmax_cases)

LARGE_TEST(a_scalar_gives_one)
{
    CHECK_VALUES(clamp_softmax(clamp_full(ctx, CLAMP_F16, CLAMP_SCALAR, 5), -1), 0, 1);
}

TEST(a_fully_masked_line_gives_zeros_and_zero_gradients)
{
    const double hidden = -INFINITY;
    for (int axis = 0; axis < 2; axis++) {
        clamp_tensor *x = VALUES(CLAMP_F16, CLAMP_DIMS(2, 2), hidden, hidden, hidden, 3);
        clamp_tensor *upstream = VALUES(CLAMP_F16, CLAMP_DIMS(2, 2), 1, 2, 2, 4);
        clamp_tensor *y = clamp_softmax(clamp_set_requires_grad(x, true), axis);
        CHECK_VALUES(y, 0, 0, 0, 0, 1);
        clamp_backward_with(y, CLAMP_BACKWARD_OPTS(.grad = upstream));
        CHECK_VALUES(clamp_grad(x), 0, 0, 0, 0, 0);

        y = clamp_log_softmax(x, axis);
        CHECK_VALUES(y, 0, hidden, hidden, hidden, 0);
        clamp_backward_with(y, CLAMP_BACKWARD_OPTS(.grad = upstream));
        CHECK_VALUES(clamp_grad(x), 0, 0, axis == 0 ? 2 : 0, axis == 1 ? 2 : 0, -2);
    }
}

TEST(nan_and_infinity_spoil_only_their_line)
{
    clamp_tensor *x = VALUES(CLAMP_F32, CLAMP_DIMS(3, 2), NAN, -INFINITY, 1, INFINITY, 3e38, 3e38);
    CHECK_VALUES(clamp_softmax(x, 1), 0, NAN, NAN, NAN, NAN, 0.5, 0.5);
    CHECK_VALUES(clamp_log_softmax(x, 1), 1e-6, NAN, NAN, NAN, NAN, -M_LN2, -M_LN2);
}

TEST(autocast_gives_fp32_at_o1)
{
    clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O1);
    CHECK_EQ(clamp_tensor_dtype(clamp_softmax(VECTOR(CLAMP_F16, 1, 2), 0)), CLAMP_F32);
    clamp_autocast_end(ctx);
}

TEST(bad_arguments_are_named)
{
    clamp_softmax(VECTOR(CLAMP_F32, 1, 2), 1);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "softmax#", "no axis 1");
    clamp_log_softmax(VECTOR(CLAMP_I32, 1, 2), 0);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "log_softmax#", "float type");
    CHECK(clamp_softmax(NULL, 0) == NULL);
}
