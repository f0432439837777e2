/* The losses that have a term for each element. */
#include "family.h"

struct loss {
    clamp_tensor *(*op)(clamp_tensor *input, clamp_tensor *target, const clamp_loss_opts *opts);
    real (*term)(real input, real target);
    clamp_reduction reduction;
};

static clamp_tensor *run_loss(clamp_tensor **in, const void *args)
{
    const struct loss *loss = args;
    return loss->op(in[0], in[1], CLAMP_LOSS_OPTS(.reduction = loss->reduction));
}

struct array reduce_loss(struct array terms, int64_t reduction, int64_t count)
{
    if (reduction == CLAMP_REDUCE_NONE)
        return terms;
    struct array total = array_new(0, NULL);
    *total.data = r_div(r_sum(terms.data, terms.count),
                        K(reduction == CLAMP_REDUCE_MEAN ? (double)count : 1));
    return total;
}

static struct array loss_reference(const struct array *in, const void *args)
{
    const struct loss *loss = args;
    struct array terms = array_new(in->rank, in->dims);
    for (int64_t i = 0; i < terms.count; i++)
        terms.data[i] = loss->term(in[0].data[i], in[1].data[i]);
    return reduce_loss(terms, loss->reduction, terms.count);
}

static real squared_error(real input, real target)
{
    real error = r_sub(input, target);
    return r_mul(error, error);
}

static real absolute_error(real input, real target)
{
    return r_abs(r_sub(input, target));
}

static const double DELTA = 0.7;

clamp_tensor *huber_loss_with_delta(clamp_tensor *input, clamp_tensor *target,
                                    const clamp_loss_opts *opts)
{
    return clamp_huber_loss(input, target,
                            CLAMP_HUBER_LOSS_OPTS(.reduction = opts->reduction, .delta = DELTA));
}

static real huber_error(real input, real target)
{
    real error = absolute_error(input, target), quadratic = error.value < DELTA ? error : K(DELTA);
    return r_mul(quadratic, r_sub(error, r_mul(quadratic, K(0.5))));
}

static real bce(real input, real target)
{
    return r_neg(
        r_add(r_mul(target, r_log(input)), r_mul(r_sub(K(1), target), r_log(r_sub(K(1), input)))));
}

static real bce_with_logits(real input, real target)
{
    return bce(r_sigmoid(input), target);
}

#define LOSS(name, op, term, reduction, ...)                                                       \
    CASE(name, run_loss, loss_reference, &(struct loss){op, term, reduction}, {__VA_ARGS__})
#define MSE(...) LOSS("mse_loss", clamp_mse_loss, squared_error, __VA_ARGS__)

static void every_loss(struct visitor visitor, clamp_reduction reduction, clamp_dims shape)
{
    const struct case_input any = {VARIABLE, -4, 4, shape}, share = {VARIABLE, 0.01, 0.99, shape};
    MSE(reduction, any, any);
    LOSS("l1_loss", clamp_l1_loss, absolute_error, reduction, any, any);
    LOSS("huber_loss", huber_loss_with_delta, huber_error, reduction, share, any);
    LOSS("binary_cross_entropy", clamp_binary_cross_entropy, bce, reduction, share, share);
    LOSS("binary_cross_entropy_with_logits", clamp_binary_cross_entropy_with_logits,
         bce_with_logits, reduction, any, share);
}

static void small(struct visitor visitor)
{
    every_loss(visitor, CLAMP_REDUCE_NONE, D(3, 7));
    for (clamp_reduction reduction = 0; reduction <= CLAMP_REDUCE_NONE; reduction++) {
        MSE(reduction, VAR(3, 7), VAR(3, 7));
        MSE(reduction, FIXED_IN(0, 1, 0), FIXED_IN(0, 1, 0));
    }
}

static void large(struct visitor visitor)
{
    every_loss(visitor, CLAMP_REDUCE_MEAN, D(3, 37));
    every_loss(visitor, CLAMP_REDUCE_SUM, D(2, 3, 5));
    every_loss(visitor, CLAMP_REDUCE_SUM, D(2, 0));
    every_loss(visitor, CLAMP_REDUCE_MEAN, CLAMP_SCALAR);
    MSE(CLAMP_REDUCE_MEAN, VAR(8209), VAR(8209));
    MSE(CLAMP_REDUCE_NONE, VAR(8209), VAR(8209));
}

static void selftest(struct visitor visitor)
{
    MSE(CLAMP_REDUCE_SUM, VAR(5155), VAR(5155));
}

static void bench(struct visitor visitor)
{
    MSE(CLAMP_REDUCE_MEAN, VAR(1024, 3072), FIXED_IN(-2, 2, 1024, 3072));
}

const struct case_family loss_cases = {"loss", "losses", small, large, selftest, bench};
