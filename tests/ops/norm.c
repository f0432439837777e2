/* Layer, RMS, group and batch norm, and L2 normalisation. */
#include "support/harness.h"

#include "autograd/state.h"

enum norm_kind { LAYER, RMS, GROUP, BATCH, BATCH_EVALUATION, L2 };

struct norm_args {
    enum norm_kind kind;
    int number; /* of normalised axes, or of groups; for L2, the axis */
};

/* Large enough to matter. */
static const double EPS = 0.03;

static clamp_tensor *run_norm(clamp_tensor **in, const void *args)
{
    const struct norm_args *norm = args;
    clamp_dims whole = clamp_tensor_shape(in[0]);
    if (norm->kind == L2)
        return clamp_normalize(in[0], norm->number, EPS);
    if (norm->kind == GROUP)
        return clamp_group_norm(in[0], norm->number, in[1], in[2], EPS);
    if (norm->kind == BATCH || norm->kind == BATCH_EVALUATION)
        return clamp_batch_norm(in[0], in[3], in[4], in[1], in[2],
                                CLAMP_BATCH_NORM_OPTS(.training = norm->kind == BATCH, .eps = EPS));
    clamp_dims shape = {norm->number, whole.values + whole.count - norm->number};
    return norm->kind == RMS ? clamp_rms_norm(in[0], shape, in[1], EPS)
                             : clamp_layer_norm(in[0], shape, in[1], in[2], EPS);
}

static int64_t count_from(const struct array *x, int axis)
{
    int64_t count = 1;
    for (; axis < x->rank; axis++)
        count *= x->dims[axis];
    return count;
}

/* Which statistics and which weight element i takes. Both are less than the count of elements. */
struct place {
    int64_t set, weight;
};

static struct place place_of(const struct norm_args *norm, const struct array *x, int64_t i)
{
    if (norm->kind == LAYER || norm->kind == RMS) {
        int64_t length = count_from(x, x->rank - norm->number);
        return (struct place){i / length, i % length};
    }
    if (norm->kind == L2) {
        int64_t inner = count_from(x, norm->number + 1);
        return (struct place){i / count_from(x, norm->number) * inner + i % inner};
    }
    int64_t channel = i / count_from(x, 2) % x->dims[1];
    return (struct place){norm->kind == GROUP ? i / (count_from(x, 1) / norm->number) : channel,
                          channel};
}

static struct array norm_reference(const struct array *in, const void *args)
{
    const struct norm_args *norm = args;
    struct array out = array_new(in->rank, in->dims), work = ARRAY(3, in->count);
    double *sizes = work.data, *means = sizes + in->count, *squares = means + in->count;
    for (int64_t i = 0; i < out.count; i++) {
        int64_t set = place_of(norm, in, i).set;
        double before = in->data[i] - means[set]; /* Welford's method */
        sizes[set]++;
        if (norm->kind != RMS && norm->kind != L2)
            means[set] += before / sizes[set];
        squares[set] += before * (in->data[i] - means[set]);
    }
    for (int64_t i = 0; i < out.count; i++) {
        struct place at = place_of(norm, in, i);
        bool given = norm->kind == BATCH_EVALUATION;
        double mean = given ? in[3].data[at.set] : means[at.set];
        double variance = given ? in[4].data[at.set] : squares[at.set] / sizes[at.set];
        double divisor = norm->kind == L2 ? fmax(sqrt(squares[at.set]), EPS) : sqrt(variance + EPS);
        out.data[i] = (in->data[i] - mean) / divisor * (in[1].data ? in[1].data[at.weight] : 1) +
                      (in[2].data ? in[2].data[at.weight] : 0);
    }
    free(work.data);
    return out;
}

#define CHECK_NORM(kind, number, ...)                                                              \
    CHECK_OP(#kind, run_norm, norm_reference, &(struct norm_args){kind, number}, {__VA_ARGS__})

TEST(layer_and_rms_norm)
{
    CHECK_NORM(LAYER, 1, VAR(5, 21), VAR(21), VAR(21));
    CHECK_NORM(RMS, 2, VAR(2, 3, 7), VAR(3, 7));
}

LARGE_TEST(layer_and_rms_norm_in_other_shapes)
{
    CHECK_NORM(LAYER, 1, VAR(3, 23, 32), VAR(32), VAR(32));
    CHECK_NORM(LAYER, 2, VAR(2, 41, 61), VAR(41, 61));
    CHECK_NORM(LAYER, 6, VAR(2, 1, 2, 1, 2, 3), VAR(2, 1, 2, 1, 2, 3));
    CHECK_NORM(LAYER, 1, VAR(7));
    CHECK_NORM(LAYER, 1, VAR(4, 1), VAR(1), VAR(1));
    CHECK_NORM(LAYER, 1, VAR(0, 5), VAR(5), VAR(5));
    CHECK_NORM(LAYER, 1, VAR(5, 0), VAR(0), VAR(0));
    CHECK_NORM(RMS, 1, VAR(70, 33));
}

TEST(group_and_batch_norm)
{
    CHECK_NORM(GROUP, 2, VAR(1, 4, 17), VAR(4), VAR(4));
    CHECK_NORM(BATCH, 0, VAR(5, 3), VAR(3), VAR(3));
}

LARGE_TEST(group_and_batch_norm_in_other_shapes)
{
    CHECK_NORM(GROUP, 3, VAR(2, 6, 5, 7), VAR(6), VAR(6));
    CHECK_NORM(GROUP, 1, VAR(3, 300), VAR(300), VAR(300));
    CHECK_NORM(GROUP, 2, VAR(2, 2, 2100));
    CHECK_NORM(GROUP, 2, VAR(0, 4, 3), VAR(4), VAR(4));
    CHECK_NORM(GROUP, 2, VAR(2, 4, 0), VAR(4), VAR(4));
    CHECK_NORM(GROUP, 2, VAR(2, 0, 3), VAR(0), VAR(0));
    CHECK_NORM(BATCH, 0, VAR(3, 4, 5, 7), VAR(4), VAR(4));
    CHECK_NORM(BATCH, 0, VAR(4, 1030, 1), VAR(1030), VAR(1030));
    CHECK_NORM(BATCH, 0, VAR(300, 2, 2), VAR(2));
    CHECK_NORM(BATCH, 0, VAR(300, 1));
    CHECK_NORM(BATCH, 0, VAR(0, 3), VAR(3), VAR(3));
    CHECK_NORM(BATCH, 0, VAR(2, 3, 0), VAR(3), VAR(3));
}

TEST(batch_norm_evaluates_with_given_statistics)
{
    CHECK_NORM(BATCH_EVALUATION, 0, VAR(2, 2, 5), VAR(2), VAR(2), FIXED_IN(-1, 1, 2),
               FIXED_IN(0.5, 2, 2));
    CHECK_NORM(BATCH_EVALUATION, 0, VAR(1, 3), VAR(3), VAR(3), FIXED_IN(-1, 1, 3),
               FIXED_IN(0.5, 2, 3));
}

/* Backward then runs without the values that only the other gradients need. */
LARGE_TEST(any_input_may_be_frozen)
{
    for (int wanted = 0; wanted < 3; wanted++) {
        struct case_input in[] = {FIXED_IN(-2, 2, 4, 6, 6), FIXED_IN(-2, 2, 6), FIXED_IN(-2, 2, 6)};
        in[wanted].kind = VARIABLE;
        CHECK_NORM(LAYER, 1, in[0], in[1], in[2]);
        CHECK_NORM(GROUP, 2, in[0], in[1], in[2]);
        CHECK_NORM(BATCH, 0, in[0], in[1], in[2]);
    }
}

TEST(normalize)
{
    CHECK_NORM(L2, 1, VAR(3, 19));
    CHECK_NORM(L2, 0, VAR(3, 19));
}

LARGE_TEST(normalize_in_other_shapes_and_below_eps)
{
    CHECK_NORM(L2, 1, VAR(2, 5, 1030));
    CHECK_NORM(L2, 0, VAR(4099));
    CHECK_NORM(L2, 1, VAR_IN(-0.01, 0.01, 3, 4));
    CHECK_NORM(L2, 1, VAR(3, 0));
    CHECK_VALUES(clamp_normalize(VECTOR(CLAMP_F16, 0, 0), 0, 1e-12), 0, 0, 0);
}

TEST(squares_do_not_leave_the_range)
{
    CHECK_VALUES(clamp_rms_norm(VECTOR(CLAMP_F16, 300, 400), CLAMP_DIMS(2), NULL, 1e-6), 5e-4,
                 0.8485, 1.1314);
    clamp_tensor *huge = VALUES(CLAMP_F32, CLAMP_DIMS(1, 2), 3e30, 4e30);
    CHECK_VALUES(clamp_rms_norm(huge, CLAMP_DIMS(2), NULL, 1e-6), 1e-4, 0.8485, 1.1314);
    CHECK_VALUES(clamp_layer_norm(huge, CLAMP_DIMS(2), NULL, NULL, 1e-5), 1e-6, -1, 1);
    CHECK_VALUES(clamp_group_norm(huge, 1, NULL, NULL, 1e-5), 0, NAN, NAN);
    clamp_tensor *mixed = VALUES(CLAMP_F32, CLAMP_DIMS(2, 3), 3e30, 3, 3e-30, 4e30, 4, 4e-30);
    CHECK_VALUES(clamp_normalize(mixed, 0, 0), 1e-6, 0.6, 0.6, 0.6, 0.8, 0.8, 0.8);
}

/* Every norm that subtracts a mean, over all of x. */
static clamp_tensor *centred(enum norm_kind kind, clamp_tensor *x, int64_t channels)
{
    if (kind == LAYER)
        return clamp_layer_norm(x, clamp_tensor_shape(x), NULL, NULL, 1e-12);
    if (kind == GROUP)
        return clamp_group_norm(clamp_reshape(x, CLAMP_DIMS(1, channels, -1)), 1, NULL, NULL,
                                1e-12);
    return clamp_batch_norm(clamp_reshape(x, CLAMP_DIMS(channels, 1, -1)), NULL, NULL, NULL, NULL,
                            CLAMP_BATCH_NORM_OPTS(.training = 1, .eps = 1e-12));
}

static const enum norm_kind CENTRED_KINDS[] = {LAYER, GROUP, BATCH};

TEST(a_large_mean_does_not_cancel_the_variance_and_nan_spreads)
{
    for (size_t i = 0; i < COUNT_OF(CENTRED_KINDS); i++) {
        clamp_tensor *x = VECTOR(CLAMP_F32, 1e6, 1e6 + 2, 1e6 + 2, 1e6);
        CHECK_VALUES(centred(CENTRED_KINDS[i], x, 2), 1e-6, -1, 1, 1, -1);
        CHECK_VALUES(centred(CENTRED_KINDS[i], VECTOR(CLAMP_F16, 1, NAN), 2), 0, NAN, NAN);
    }
    CHECK_VALUES(clamp_normalize(VECTOR(CLAMP_F16, 1, NAN), 0, 1e-12), 0, NAN, NAN);
}

LARGE_TEST(a_long_constant_input_gives_exact_zeros)
{
    clamp_tensor *x = clamp_full(ctx, CLAMP_F32, CLAMP_DIMS(7, 150001), 1000.1);
    for (size_t i = 0; i < COUNT_OF(CENTRED_KINDS); i++)
        CHECK_VALUES(clamp_sum(clamp_abs(centred(CENTRED_KINDS[i], x, 7)), CLAMP_ALL_AXES, false),
                     0, 0);
}

TEST(training_moves_only_finite_running_statistics)
{
    /* Strided, with the mean and the variance side by side. */
    clamp_tensor *both = VALUES(CLAMP_F32, CLAMP_DIMS(3, 2), 0, 1, 0, 1, 10, 20);
    clamp_tensor *mean = clamp_reshape(clamp_slice(both, 1, 0, 1, 1), CLAMP_DIMS(3));
    clamp_tensor *var = clamp_reshape(clamp_slice(both, 1, 1, 2, 1), CLAMP_DIMS(3));
    clamp_tensor *x =
        VALUES(CLAMP_F16, CLAMP_DIMS(2, 3, 2), 1, 2, 1, INFINITY, 4, 4, 3, 6, 1, 1, 4, 4);
    const clamp_batch_norm_opts *training = CLAMP_BATCH_NORM_OPTS(.training = 1, .momentum = 0.25);
    clamp_batch_norm(x, mean, var, NULL, NULL, training);
    CHECK_VALUES(both, 1e-6, 0.75, 0.75 + 0.25 * 14 / 3, 0, 1, 8.5, 15);

    clamp_batch_norm(x, mean, var, NULL, NULL, NULL);
    clamp_batch_norm(clamp_slice(x, 0, 0, 0, 1), mean, var, NULL, NULL, training);
    autograd_state(ctx)->modes.recomputing = true;
    clamp_batch_norm(x, mean, var, NULL, NULL, training);
    autograd_state(ctx)->modes.recomputing = false;
    CHECK_VALUES(both, 1e-6, 0.75, 0.75 + 0.25 * 14 / 3, 0, 1, 8.5, 15);
}

TEST(bad_arguments_are_named)
{
    clamp_tensor *x = clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(2, 3));
    clamp_tensor *two = VECTOR(CLAMP_F32, 1, 1), *three = VECTOR(CLAMP_F32, 1, 1, 1);
    clamp_layer_norm(x, CLAMP_DIMS(2), NULL, NULL, 1e-5);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "layer_norm#", "must end in [2]");
    clamp_layer_norm(x, CLAMP_DIMS(1, 2, 3), NULL, NULL, 1e-5);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "must end in [1, 2, 3]");
    clamp_layer_norm(x, CLAMP_DIMS(3), three, two, 1e-5);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "bias must be [3]");
    clamp_rms_norm(x, CLAMP_SCALAR, NULL, 1e-5);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "at least one axis");
    clamp_normalize(x, 0, NAN);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "eps");
    clamp_normalize(x, 2, 1e-12);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "no axis 2");
    clamp_group_norm(x, 2, NULL, NULL, 1e-5);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "3 channels", "2 groups");
    clamp_group_norm(x, 0, NULL, NULL, 1e-5);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "0 groups");
    clamp_group_norm(two, 1, NULL, NULL, 1e-5);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "[batch, channels, ...]");

    const clamp_batch_norm_opts *training = CLAMP_BATCH_NORM_OPTS(.training = 1);
    clamp_batch_norm(x, NULL, NULL, NULL, NULL, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "evaluation needs");
    clamp_batch_norm(x, three, NULL, NULL, NULL, training);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "both");
    clamp_batch_norm(x, three, two, NULL, NULL, training);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "running_var must be [3]");
    clamp_batch_norm(x, three, VECTOR(CLAMP_F16, 1, 1, 1), NULL, NULL, training);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "running_var must be fp32");
    clamp_batch_norm(x, clamp_expand(VECTOR(CLAMP_F32, 0), CLAMP_DIMS(3)), three, NULL, NULL,
                     training);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "running_mean is an expanded view");
    clamp_batch_norm(clamp_slice(x, 0, 0, 1, 1), NULL, NULL, NULL, NULL, training);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "more than one value");
    clamp_batch_norm(x, three, three, NULL, NULL, CLAMP_BATCH_NORM_OPTS(.momentum = 2));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "momentum");
}
