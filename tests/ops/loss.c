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

TEST(mse_in_every_reduction)
{
    for (clamp_reduction reduction = 0; reduction <= CLAMP_REDUCE_NONE; reduction++) {
        CHECK_LOSS(clamp_mse_loss, squared_error, reduction, VAR(3, 7), VAR(3, 7));
        CHECK_LOSS(clamp_mse_loss, squared_error, reduction, FIXED_IN(0, 1, 0), FIXED_IN(0, 1, 0));
    }
}

TEST(bad_losses_are_named)
{
    clamp_tensor *x = VECTOR(CLAMP_F32, 1, 2);
    clamp_mse_loss(clamp_reshape(x, CLAMP_DIMS(2, 1)), x, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "mse_loss", "[2, 1]", "[2]", "Reshape");
    clamp_mse_loss(x, x, CLAMP_LOSS_OPTS(.reduction = 3));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "3 is not a clamp_reduction");
    clamp_mse_loss(NULL, x, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "input is NULL");
    clamp_mse_loss(x, VECTOR(CLAMP_I32, 1, 2), NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "target is i32");
}
