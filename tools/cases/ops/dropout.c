#include "family.h"

enum { SEED = 7 };

/* The second input: the numbers that dropout draws from SEED, scaled to fit i32 exactly. */
static clamp_tensor *draws(clamp_context *ctx, clamp_dims shape)
{
    clamp_seed(ctx, SEED);
    return clamp_mul_scalar(clamp_uniform(ctx, CLAMP_F32, shape, 0, 1), 0x1p24);
}

static clamp_tensor *run_dropout(clamp_tensor **in, const void *args)
{
    clamp_seed(clamp_tensor_context(in[0]), SEED);
    return clamp_dropout(in[0], *(const double *)args);
}

static real dropout_element(const real *in, const void *args)
{
    double p = *(const double *)args;
    return in[1].value < p * 0x1p24 ? K(0) : r_div(in[0], K(1 - p));
}

static struct array dropout_reference(const struct array *in, const void *args)
{
    return array_map(in, dropout_element, args);
}

#define DROPOUT(p, ...)                                                                            \
    CASE("dropout", run_dropout, dropout_reference, &(double){p},                                  \
         {VAR(__VA_ARGS__), {INDICES, .shape = D(__VA_ARGS__), .make = draws}})

static void small(struct visitor visitor)
{
    DROPOUT(0.25, 3, 13);
}

static void large(struct visitor visitor)
{
    DROPOUT(0.75, 3, 3001);
    DROPOUT(0.5, 0, 3);
    DROPOUT(0, 5, 3);
    DROPOUT(1, 5, 3);
}

static void bench(struct visitor visitor)
{
    CASE("dropout", run_dropout, NULL, &(double){0.1}, {VAR(1024, 3072)});
}

const struct case_family dropout_cases = {"dropout", NULL, small, large, NULL, bench};
