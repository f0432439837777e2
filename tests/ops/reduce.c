#include "support/harness.h"

/* The elements that one result is made from. */
struct group {
    const double *values;
    int64_t count;
    double parameter; /* a correction, or an order */
};

struct reduction {
    clamp_tensor *(*op)(clamp_tensor *x, clamp_dims axes, bool keep_axes);
    double (*reference)(struct group group);
    clamp_dims axes;
    bool keep_axes;
    clamp_tensor *(*op_with)(clamp_tensor *x, double parameter, clamp_dims axes, bool keep_axes);
    double parameter;
};

static clamp_tensor *run_reduction(clamp_tensor **in, const void *args)
{
    const struct reduction *reduction = args;
    if (reduction->op_with)
        return reduction->op_with(in[0], reduction->parameter, reduction->axes,
                                  reduction->keep_axes);
    return reduction->op(in[0], reduction->axes, reduction->keep_axes);
}

static bool reduces(clamp_dims axes, int axis, int rank)
{
    for (int64_t i = 0; i < axes.count; i++)
        if ((axes.values[i] + rank) % rank == axis)
            return true;
    return axes.count == 0;
}

static struct array reduction_reference(const struct array *in, const void *args)
{
    const struct reduction *reduction = args;
    int64_t dims[CLAMP_MAX_RANK], at[CLAMP_MAX_RANK], length = 1;
    for (int axis = 0; axis < in->rank; axis++) {
        bool reduced = reduces(reduction->axes, axis, in->rank);
        dims[axis] = reduced ? 1 : in->dims[axis];
        length *= reduced ? in->dims[axis] : 1;
    }

    /* At first `out` counts the elements that each group has been given. */
    struct array out = array_new(in->rank, dims), groups = ARRAY(in->count);
    for (int64_t i = 0; i < in->count; i++) {
        array_coordinates(in, i, at);
        double *filled = array_at(&out, in->rank, at);
        groups.data[(filled - out.data) * length + (int64_t)(*filled)++] = in->data[i];
    }
    for (int64_t i = 0; i < out.count; i++)
        out.data[i] = reduction->reference(
            (struct group){groups.data + i * length, length, reduction->parameter});
    free(groups.data);

    out.rank = 0;
    for (int axis = 0; axis < in->rank; axis++)
        if (reduction->keep_axes || !reduces(reduction->axes, axis, in->rank))
            out.dims[out.rank++] = dims[axis];
    return out;
}

static double sum_of(struct group group)
{
    long double sum = 0; /* finite differences magnify its rounding errors */
    for (int64_t i = 0; i < group.count; i++)
        sum += group.values[i];
    return (double)sum;
}

static double mean_of(struct group group)
{
    return sum_of(group) / (double)group.count;
}

static double argmax_of(struct group group)
{
    int64_t best = 0;
    for (int64_t i = 1; i < group.count; i++)
        best = group.values[i] > group.values[best] ? i : best;
    return (double)best;
}

static double max_of(struct group group)
{
    return group.values[(int64_t)argmax_of(group)];
}

static double min_of(struct group group)
{
    double least = INFINITY;
    for (int64_t i = 0; i < group.count; i++)
        least = fmin(least, group.values[i]);
    return least;
}

static double var_of(struct group group)
{
    double mean = mean_of(group);
    long double sum = 0;
    for (int64_t i = 0; i < group.count; i++)
        sum += (group.values[i] - mean) * (group.values[i] - mean);
    return (double)sum / fmax((double)group.count - group.parameter, 0);
}

static double norm_of(struct group group)
{
    if (isinf(group.parameter))
        return fmax(max_of(group), -min_of(group));
    long double sum = 0;
    for (int64_t i = 0; i < group.count; i++)
        sum += pow(fabs(group.values[i]), group.parameter);
    return pow((double)sum, 1 / group.parameter);
}

static double logsumexp_of(struct group group)
{
    long double sum = 0;
    for (int64_t i = 0; i < group.count; i++)
        sum += exp(group.values[i]);
    return log((double)sum);
}

#define CHECK_REDUCTION(name, axes, keep_axes, ...)                                                \
    CHECK_OP(#name, run_reduction, reduction_reference,                                            \
             &(struct reduction){clamp_##name, name##_of, axes, keep_axes}, {__VA_ARGS__})

#define CHECK_REDUCTION_WITH(name, parameter, axes, keep_axes, ...)                                \
    CHECK_OP(#name, run_reduction, reduction_reference,                                            \
             &(struct reduction){NULL, name##_of, axes, keep_axes, clamp_##name, parameter},       \
             {__VA_ARGS__})

TEST(sums_and_means)
{
    CHECK_REDUCTION(sum, CLAMP_DIMS(-1), false, VAR(3, 37));
    CHECK_REDUCTION(sum, CLAMP_DIMS(2, 0), true, VAR(3, 5, 2));
    CHECK_REDUCTION(mean, CLAMP_DIMS(0), false, VAR(5, 19));
    CHECK_REDUCTION(mean, CLAMP_ALL_AXES, false, VAR(4, 7));
}

LARGE_TEST(every_set_of_axes)
{
    for (unsigned set = 0; set < 16; set++) {
        int64_t list[4];
        clamp_dims axes = {0, list};
        for (int axis = 0; axis < 4; axis++)
            if (set & (1u << axis))
                list[axes.count++] = axis;
        CHECK_REDUCTION(sum, axes, set % 2, VAR(2, 3, 5, 17));
        CHECK_REDUCTION(mean, axes, set % 3, VAR(3, 1, 2, 5));
        CHECK_REDUCTION(max, axes, set % 2, VAR(2, 3, 2, 3));
        CHECK_REDUCTION(min, axes, set % 3, VAR(3, 1, 2, 5));
        CHECK_REDUCTION(argmax, axes, set % 2, FIXED_IN(-2, 2, 2, 3, 5, 17));
        CHECK_REDUCTION(logsumexp, axes, set % 2, VAR(2, 3, 1, 17));
        CHECK_REDUCTION_WITH(var, set % 2, axes, set % 3, VAR(2, 3, 2, 17));
        CHECK_REDUCTION_WITH(norm, 1 + set % 3, axes, set % 2, VAR(2, 3, 1, 17));
    }
    CHECK_REDUCTION(sum, CLAMP_DIMS(0, 2, 4), false, VAR(2, 3, 2, 3, 2, 3));
    CHECK_REDUCTION(mean, CLAMP_ALL_AXES, true, {VARIABLE, -2, 2, CLAMP_SCALAR});
    CHECK_REDUCTION(max, CLAMP_DIMS(0), false, {VARIABLE, -2, 2, CLAMP_SCALAR});
}

LARGE_TEST(long_axes_take_several_passes)
{
    CHECK_REDUCTION(sum, CLAMP_DIMS(1), false, VAR_IN(-1, 2, 2, 16411));
    CHECK_REDUCTION(mean, CLAMP_DIMS(0), false, VAR_IN(-1, 2, 16411, 2));
    CHECK_REDUCTION(mean, CLAMP_DIMS(1), true, VAR(2, 131, 19));
    CHECK_REDUCTION_WITH(var, 0, CLAMP_DIMS(1), false, VAR(2, 3, 1061));
    for (int axis = 0; axis < 2; axis++) {
        const struct case_input x = VAR(axis ? 2 : 8209, axis ? 8209 : 2);
        const struct case_input fixed = {FIXED, -2, 2, x.shape};
        CHECK_REDUCTION(min, CLAMP_DIMS(axis), false, fixed);
        CHECK_REDUCTION(argmax, CLAMP_DIMS(axis), false, fixed);
        CHECK_REDUCTION(logsumexp, CLAMP_DIMS(axis), false, x);
        CHECK_REDUCTION_WITH(var, 1, CLAMP_DIMS(axis), false, x);
        CHECK_REDUCTION_WITH(norm, 2, CLAMP_DIMS(axis), false, x);
    }
}

LARGE_TEST(empty_reductions)
{
    CHECK_REDUCTION(sum, CLAMP_DIMS(1), false, VAR(3, 0));
    CHECK_REDUCTION(sum, CLAMP_DIMS(0), false, VAR(0, 3));
    CHECK_REDUCTION(mean, CLAMP_DIMS(1), false, VAR(0, 3));
    CHECK_REDUCTION(mean, CLAMP_DIMS(0, 2), false, FIXED_IN(0, 1, 0, 3, 2));
    CHECK_REDUCTION(max, CLAMP_DIMS(1), false, VAR(0, 3));
    CHECK_REDUCTION(argmax, CLAMP_DIMS(0), false, FIXED_IN(0, 1, 3, 0));
    CHECK_REDUCTION(logsumexp, CLAMP_DIMS(1), false, VAR(3, 0));
    CHECK_REDUCTION_WITH(norm, 2, CLAMP_DIMS(0), false, VAR(0, 3));
    CHECK_REDUCTION_WITH(var, 0, CLAMP_DIMS(0), false, FIXED_IN(0, 1, 0, 3));
}

LARGE_TEST(a_sum_of_fp16_does_not_overflow)
{
    clamp_tensor *ones = clamp_full(ctx, CLAMP_F16, CLAMP_DIMS(512, 512), 1);
    CHECK_VALUES(clamp_sum(ones, CLAMP_ALL_AXES, false), 0, 262144);
    clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O3);
    CHECK_VALUES(clamp_mean(ones, CLAMP_ALL_AXES, false), 0, 1);
    clamp_autocast_end(ctx);
}

TEST(masks_are_counted)
{
    clamp_tensor *mask = VECTOR(CLAMP_U8, 1, 0, 1, 1);
    CHECK_VALUES(clamp_sum(mask, CLAMP_ALL_AXES, false), 0, 3);
    CHECK_VALUES(clamp_mean(mask, CLAMP_ALL_AXES, false), 0, 0.75);
}

TEST(statistics)
{
    CHECK_REDUCTION(max, CLAMP_DIMS(1), false, VAR(3, 19));
    CHECK_REDUCTION(min, CLAMP_DIMS(0), true, VAR(3, 19));
    CHECK_REDUCTION(argmax, CLAMP_DIMS(0, 2), false, FIXED_IN(-2, 2, 3, 2, 7));
    CHECK_REDUCTION(logsumexp, CLAMP_DIMS(-1), false, VAR(3, 19));
    CHECK_REDUCTION_WITH(var, 1, CLAMP_DIMS(0), false, VAR(3, 19));
    CHECK_REDUCTION_WITH(norm, 2, CLAMP_DIMS(1), true, VAR(3, 19));
}

LARGE_TEST(norms_of_any_order)
{
    static const double orders[] = {1, 1.5, 7, INFINITY};
    for (size_t i = 0; i < COUNT_OF(orders); i++)
        CHECK_REDUCTION_WITH(norm, orders[i], CLAMP_DIMS(1), false, VAR(5, 7));
}

#define ROWS(dtype, rows, ...)                                                                     \
    clamp_set_requires_grad(clamp_reshape(VECTOR(dtype, __VA_ARGS__), CLAMP_DIMS(rows, -1)), true)
#define EACH_ROW CLAMP_DIMS(1), false

/* Runs backward from the sum of `y`, and returns it. */
static clamp_tensor *after_backward(clamp_tensor *y)
{
    clamp_backward(clamp_sum(y, CLAMP_ALL_AXES, false));
    return y;
}

TEST(ties_share_the_gradient_and_nan_is_kept)
{
    clamp_tensor *x = ROWS(CLAMP_F16, 3, 1, 5, 5, 5, -INFINITY, -INFINITY, -INFINITY, -INFINITY,
                           INFINITY, NAN, 2, NAN);
    CHECK_VALUES(after_backward(clamp_max(x, EACH_ROW)), 0, 5, -INFINITY, NAN);
    CHECK_VALUES(clamp_grad(x), 1e-7, 0, 1 / 3., 1 / 3., 1 / 3., 0.25, 0.25, 0.25, 0.25, NAN, NAN,
                 NAN, NAN);
    CHECK_VALUES(clamp_min(x, EACH_ROW), 0, 1, -INFINITY, NAN);
    CHECK_VALUES(clamp_max(x, CLAMP_DIMS(0), false), 0, INFINITY, NAN, 5, NAN);
    CHECK_VALUES(clamp_argmax(x, EACH_ROW), 0, 1, 0, 1);
    CHECK_VALUES(clamp_argmax(x, CLAMP_DIMS(0), false), 0, 2, 2, 0, 2);
    CHECK_EQ(clamp_tensor_dtype(clamp_argmax(x, EACH_ROW)), CLAMP_I32);
}

TEST(a_maximum_rounded_to_16_bits_still_finds_its_element)
{
    clamp_tensor *x = ROWS(CLAMP_F32, 1, 2048, 2049);
    clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O2);
    CHECK_VALUES(after_backward(clamp_max(x, EACH_ROW)), 0, 2048);
    clamp_autocast_end(ctx);
    CHECK_VALUES(clamp_grad(x), 0, 0, 1);
}

LARGE_TEST(argmax_is_exact_past_2_to_the_24)
{
    clamp_tensor *x = clamp_zeros(ctx, CLAMP_F16, CLAMP_DIMS(16777220));
    clamp_tensor_assign(clamp_slice(x, 0, 16777217, CLAMP_END, 1), VECTOR(CLAMP_F16, 1));
    CHECK_VALUES(clamp_argmax(x, CLAMP_ALL_AXES, false), 0, 16777217);
}

TEST(variance_does_not_cancel)
{
    clamp_tensor *x = ROWS(CLAMP_F32, 3, 1e7, 1e7, 1e7 + 1, 0.1, 0.1, 0.1, 1, NAN, 2);
    CHECK_VALUES(after_backward(clamp_var(x, 1, EACH_ROW)), 1e-7, 1 / 3., 0, NAN);
    CHECK_VALUES(clamp_grad(x), 1e-7, -1 / 3., -1 / 3., 2 / 3., 0, 0, 0, NAN, NAN, NAN);
    CHECK_VALUES(clamp_var(x, 3, EACH_ROW), 0, INFINITY, NAN, NAN);
    CHECK_VALUES(clamp_var(ROWS(CLAMP_F32, 1, 1.5e19, -1.5e19), 0, EACH_ROW), 1e32, 2.25e38);
}

TEST(squares_neither_overflow_nor_vanish_in_a_norm)
{
    clamp_tensor *x = ROWS(CLAMP_F32, 3, 0x3p100, -0x4p100, 0x3p-100, 0x4p-100, 0, 0);
    CHECK_VALUES(after_backward(clamp_norm(x, 2, EACH_ROW)), 0, 0x5p100, 0x5p-100, 0);
    CHECK_VALUES(clamp_grad(x), 1e-7, 0.6, -0.8, 0.6, 0.8, 0, 0);
    clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O3);
    CHECK_VALUES(clamp_norm(ROWS(CLAMP_F16, 1, 300, 400), 2, EACH_ROW), 0, 500);
    clamp_autocast_end(ctx);
}

TEST(norms_keep_infinity_and_nan)
{
    static const double orders[] = {1, 2, 3, INFINITY};
    clamp_tensor *x = ROWS(CLAMP_F32, 3, 1, -INFINITY, NAN, INFINITY, 0, 0);
    for (size_t i = 0; i < COUNT_OF(orders); i++) {
        CHECK_VALUES(after_backward(clamp_norm(x, orders[i], EACH_ROW)), 0, INFINITY, NAN, 0);
        CHECK_VALUES(clamp_slice(clamp_grad(x), 0, 2, 3, 1), 0, 0, 0);
    }
}

TEST(logsumexp_of_extremes)
{
    clamp_tensor *x = ROWS(CLAMP_F32, 5, 1e4, 1e4, -INFINITY, -1e4, -INFINITY, -INFINITY, INFINITY,
                           1, NAN, INFINITY);
    CHECK_VALUES(after_backward(clamp_logsumexp(x, EACH_ROW)), 1e-3, 1e4 + log(2), -1e4, -INFINITY,
                 INFINITY, NAN);
    CHECK_VALUES(clamp_grad(x), 0, 0.5, 0.5, 0, 1, 0, 0, NAN, 0, NAN, NAN);
}

TEST(bad_statistics_are_named)
{
    clamp_tensor *x = clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(2, 0));
    clamp_min(x, EACH_ROW);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "min#", "is empty", "[2, 0]");
    clamp_argmax(x, CLAMP_ALL_AXES, false);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "argmax#", "is empty");
    clamp_var(x, -1, EACH_ROW);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "correction must be 0 or more");
    clamp_norm(x, NAN, EACH_ROW);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "p must be 1 or more");
    clamp_logsumexp(x, CLAMP_DIMS(-3), false);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "no axis -3");
    CHECK(!clamp_max(NULL, EACH_ROW));
}

TEST(bad_axes_are_named)
{
    clamp_tensor *x = clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(2, 3));
    clamp_sum(x, CLAMP_DIMS(2), false);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "no axis 2", "from -2 to 1");
    clamp_mean(x, CLAMP_DIMS(1, -1), false);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "axis 1 is given twice");
    clamp_sum(VECTOR(CLAMP_I32, 1), CLAMP_ALL_AXES, false);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "sum#", "i32", "clamp_cast");
    CHECK(!clamp_sum(NULL, CLAMP_ALL_AXES, false));
}
