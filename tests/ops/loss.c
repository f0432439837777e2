#include "support/reduced.h"

struct loss {
    clamp_tensor *(*op)(clamp_tensor *input, clamp_tensor *target, const clamp_loss_opts *opts);
    double (*term)(double input, double target);
    clamp_reduction reduction;
};

static clamp_tensor *run_loss(clamp_tensor **in, const void *args)
{
    const struct loss *loss = args;
    return loss->op(in[0], in[1], CLAMP_LOSS_OPTS(.reduction = loss->reduction));
}

static struct array loss_reference(const struct array *in, const void *args)
{
    const struct loss *loss = args;
    struct array terms = array_new(in->rank, in->dims);
    for (int64_t i = 0; i < terms.count; i++)
        terms.data[i] = loss->term(in[0].data[i], in[1].data[i]);
    return array_reduced(terms, loss->reduction, terms.count);
}

#define CHECK_LOSS(op, term, reduction, ...)                                                       \
    CHECK_OP(#op, run_loss, loss_reference, &(struct loss){op, term, reduction}, {__VA_ARGS__})

static double squared_error(double input, double target)
{
    return (input - target) * (input - target);
}

static double absolute_error(double input, double target)
{
    return fabs(input - target);
}

static const double DELTA = 0.7;

static clamp_tensor *huber_loss(clamp_tensor *input, clamp_tensor *target,
                                const clamp_loss_opts *opts)
{
    return clamp_huber_loss(input, target,
                            CLAMP_HUBER_LOSS_OPTS(.reduction = opts->reduction, .delta = DELTA));
}

static double huber_error(double input, double target)
{
    double error = fabs(input - target), quadratic = fmin(error, DELTA);
    return quadratic * (error - quadratic / 2);
}

static double surprise(double input, double target)
{
    return -target * log(input) - (1 - target) * log(1 - input);
}

static double logit_surprise(double input, double target)
{
    return surprise(1 / (1 + exp(-input)), target);
}

static void check_losses(clamp_reduction reduction, clamp_dims shape)
{
    const struct case_input any = {VARIABLE, -4, 4, shape}, share = {VARIABLE, 0.01, 0.99, shape};
    CHECK_LOSS(clamp_mse_loss, squared_error, reduction, any, any);
    CHECK_LOSS(clamp_l1_loss, absolute_error, reduction, any, any);
    CHECK_LOSS(huber_loss, huber_error, reduction, share, any);
    CHECK_LOSS(clamp_binary_cross_entropy, surprise, reduction, share, share);
    CHECK_LOSS(clamp_binary_cross_entropy_with_logits, logit_surprise, reduction, any, share);
}

TEST(every_loss)
{
    check_losses(CLAMP_REDUCE_NONE, CLAMP_DIMS(3, 7));
}

LARGE_TEST(every_loss_in_every_reduction_and_shape)
{
    check_losses(CLAMP_REDUCE_MEAN, CLAMP_DIMS(3, 37));
    check_losses(CLAMP_REDUCE_SUM, CLAMP_DIMS(2, 3, 5));
    check_losses(CLAMP_REDUCE_SUM, CLAMP_DIMS(2, 0));
    check_losses(CLAMP_REDUCE_MEAN, CLAMP_SCALAR);
    CHECK_LOSS(clamp_mse_loss, squared_error, CLAMP_REDUCE_MEAN, VAR(8209), VAR(8209));
    CHECK_LOSS(clamp_mse_loss, squared_error, CLAMP_REDUCE_NONE, VAR(8209), VAR(8209));
}

TEST(mse_in_every_reduction)
{
    for (clamp_reduction reduction = 0; reduction <= CLAMP_REDUCE_NONE; reduction++) {
        CHECK_LOSS(clamp_mse_loss, squared_error, reduction, VAR(3, 7), VAR(3, 7));
        CHECK_LOSS(clamp_mse_loss, squared_error, reduction, FIXED_IN(0, 1, 0), FIXED_IN(0, 1, 0));
    }
}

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
        clamp_mse_loss, clamp_l1_loss, huber_loss, clamp_binary_cross_entropy,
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
