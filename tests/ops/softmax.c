#include "support/harness.h"

struct softmax_args {
    int axis;
    bool logarithm;
};

static clamp_tensor *run_softmax(clamp_tensor **in, const void *args)
{
    const struct softmax_args *softmax = args;
    return (softmax->logarithm ? clamp_log_softmax : clamp_softmax)(in[0], softmax->axis);
}

static struct array softmax_reference(const struct array *in, const void *args)
{
    const struct softmax_args *softmax = args;
    struct array out = array_new(in->rank, in->dims), folded = *in;
    folded.dims[(softmax->axis + in->rank) % in->rank] = 1;
    struct array sums = array_new(folded.rank, folded.dims);
    int64_t at[CLAMP_MAX_RANK];
    for (int64_t i = 0; i < out.count; i++) {
        array_coordinates(&out, i, at);
        *array_at(&sums, out.rank, at) += exp(in->data[i]);
    }
    for (int64_t i = 0; i < out.count; i++) {
        array_coordinates(&out, i, at);
        double logarithm = in->data[i] - log(*array_at(&sums, out.rank, at));
        out.data[i] = softmax->logarithm ? logarithm : exp(logarithm);
    }
    free(sums.data);
    return out;
}

static void check_both(int axis, struct case_input input)
{
    CHECK_OP("softmax", run_softmax, softmax_reference, &(struct softmax_args){axis, false},
             {input});
    CHECK_OP("log_softmax", run_softmax, softmax_reference, &(struct softmax_args){axis, true},
             {input});
}

TEST(rows_and_columns)
{
    check_both(-1, (struct case_input)VAR(2, 37));
    check_both(1, (struct case_input)VAR(2, 3, 19));
}

LARGE_TEST(long_short_and_empty_lines)
{
    check_both(1, (struct case_input)VAR(2, 5001));
    check_both(0, (struct case_input)VAR(3, 1031));
    check_both(0, (struct case_input)VAR(300, 2));
    check_both(-2, (struct case_input)VAR(2, 1, 2, 1, 3, 2));
    check_both(1, (struct case_input)VAR(4, 1));
    check_both(0, (struct case_input)VAR_IN(200, 210, 9));
    check_both(0, (struct case_input)VAR(0, 3));
    check_both(1, (struct case_input)VAR(0, 3));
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
