#include "support/harness.h"

enum { SEED = 7 };

struct dropout_args {
    double p;
    const double *uniform; /* the numbers that the seed gives */
};

static clamp_tensor *run_dropout(clamp_tensor **in, const void *args)
{
    const struct dropout_args *dropout = args;
    clamp_seed(ctx, SEED);
    return clamp_dropout(in[0], dropout->p);
}

static struct array dropout_reference(const struct array *in, const void *args)
{
    const struct dropout_args *dropout = args;
    struct array out = array_new(in->rank, in->dims);
    for (int64_t i = 0; i < out.count; i++)
        out.data[i] = dropout->uniform[i] < dropout->p ? 0 : in->data[i] / (1 - dropout->p);
    return out;
}

static void check_dropout(double p, struct case_input input)
{
    clamp_seed(ctx, SEED);
    double *uniform = values_of(clamp_uniform(ctx, CLAMP_F32, input.shape, 0, 1));
    CHECK_OP("dropout", run_dropout, dropout_reference, &(struct dropout_args){p, uniform},
             {input});
    free(uniform);
}

TEST(forward_and_backward_share_a_mask)
{
    check_dropout(0.25, (struct case_input)VAR(3, 13));
}

LARGE_TEST(extreme_shapes_and_probabilities)
{
    check_dropout(0.75, (struct case_input)VAR(3, 3001));
    check_dropout(0.5, (struct case_input)VAR(0, 3));
    check_dropout(0, (struct case_input)VAR(5, 3));
    check_dropout(1, (struct case_input)VAR(5, 3));
}

LARGE_TEST(the_mean_is_kept_and_seeds_replay)
{
    clamp_tensor *ones = clamp_expand(VECTOR(CLAMP_F32, 1), CLAMP_DIMS(1 << 18));
    clamp_tensor *first = clamp_dropout(ones, 0.1), *second = clamp_dropout(ones, 0.1);
    CHECK_VALUES(clamp_mean(first, CLAMP_ALL_AXES, false), 3e-3, 1);
    CHECK(!same_bits(first, second));

    clamp_seed(ctx, 0);
    CHECK(same_bits(clamp_dropout(ones, 0.1), first));
    clamp_dropout(ones, 0);
    CHECK(same_bits(clamp_dropout(ones, 0.1), second));
    clamp_seed(ctx, 1);
    CHECK(!same_bits(clamp_dropout(ones, 0.1), first));
}

TEST(a_dropped_nan_stays)
{
    CHECK_VALUES(clamp_dropout(VECTOR(CLAMP_F16, NAN, INFINITY, 1), 1), 0, NAN, NAN, 0);
}

TEST(bad_probabilities_are_named)
{
    const double bad[] = {-0.1, 1.5, NAN};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        clamp_dropout(VECTOR(CLAMP_F32, 1), bad[i]);
        CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "clamp_dropout", "from 0 to 1");
    }
    CHECK(clamp_dropout(NULL, 0.5) == NULL);
}
