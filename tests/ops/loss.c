#include "support/harness.h"

TEST_CASES(loss_cases)

#define EACH CLAMP_LOSS_OPTS(.reduction = CLAMP_REDUCE_NONE)

static clamp_tensor *gradient_of_sum(clamp_tensor *terms, clamp_tensor *leaf)
{
    clamp_backward(clamp_sum(terms, CLAMP_ALL_AXES, false));
    return clamp_grad(leaf);
}

TEST(terms_do_not_overflow_16_bits_before_their_mean)
{
    clamp_tensor *x = clamp_set_requires_grad(VECTOR(CLAMP_F16, 400, 0, 0, 0), true);
    clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O3);
    clamp_tensor *loss = clamp_mse_loss(x, VECTOR(CLAMP_F16, 0, 0, 0, 0), NULL);
    clamp_autocast_end(ctx);
    CHECK_EQ(clamp_tensor_dtype(loss), CLAMP_F16);
    CHECK_VALUES(loss, 0, 40000);
    CHECK_VALUES(gradient_of_sum(loss, x), 0, 200, 0, 0, 0);
}

TEST(no_loss_hides_a_nan)
{
    clamp_tensor *(*const losses[])(clamp_tensor *, clamp_tensor *, const clamp_loss_opts *) = {
        clamp_mse_loss, clamp_l1_loss, huber_loss_with_delta, clamp_binary_cross_entropy,
        clamp_binary_cross_entropy_with_logits};
    for (size_t i = 0; i < COUNT_OF(losses); i++) {
        clamp_tensor *x = clamp_set_requires_grad(VECTOR(CLAMP_F32, NAN, 0.5), true);
        clamp_tensor *terms = losses[i](x, VECTOR(CLAMP_F32, 1, NAN), EACH);
        CHECK_VALUES(terms, 0, NAN, NAN);
        CHECK_VALUES(gradient_of_sum(terms, x), 0, NAN, NAN);
    }
}

TEST(logits_of_any_size)
{
    clamp_tensor *x = clamp_set_requires_grad(VECTOR(CLAMP_F16, 60000, 60000, -60000, 20), true);
    clamp_tensor *terms =
        clamp_binary_cross_entropy_with_logits(x, VECTOR(CLAMP_F16, 1, 0, 1, 1), EACH);
    CHECK_VALUES(terms, 1e-15, 0, 60000, 60000, exp(-20));
    CHECK_VALUES(gradient_of_sum(terms, x), 1e-15, 0, 1, -1, -exp(-20));
}

TEST(probabilities_at_and_past_their_limits)
{
    clamp_tensor *x = clamp_set_requires_grad(VECTOR(CLAMP_F16, 0, 1, 1, 1.5, -1, 0.5), true);
    clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O3);
    clamp_tensor *terms = clamp_binary_cross_entropy(x, VECTOR(CLAMP_F16, 1, 0, 1, 1, 0, 2), EACH);
    clamp_autocast_end(ctx);
    CHECK_EQ(clamp_tensor_dtype(terms), CLAMP_F32);
    CHECK_VALUES(terms, 0, 100, 100, 0, NAN, NAN, NAN);
    CHECK_VALUES(gradient_of_sum(terms, x), 1e6, -1e12, 1e12, 0, NAN, NAN, NAN);
}

TEST(bad_losses_are_named)
{
    clamp_tensor *x = VECTOR(CLAMP_F32, 1, 2);
    clamp_mse_loss(clamp_reshape(x, CLAMP_DIMS(2, 1)), x, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "mse_loss", "[2, 1]", "[2]", "Reshape");
    clamp_mse_loss(x, x, CLAMP_LOSS_OPTS(.reduction = 3));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "3 is not a clamp_reduction");
    clamp_huber_loss(x, x, CLAMP_HUBER_LOSS_OPTS(.delta = 0));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "huber_loss#", "delta must be positive");
    clamp_mse_loss(NULL, x, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "input is NULL");
    clamp_mse_loss(x, VECTOR(CLAMP_I32, 1, 2), NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "target is i32");
}
