#include "support/harness.h"

/* The elements that one result is made from. */
struct group {
    const double *values;
    int64_t count;
    double parameter;
};

struct reduction {
    clamp_tensor *(*op)(clamp_tensor *x, clamp_dims axes, bool keep_axes);
    double (*reference)(struct group group);
    clamp_dims axes;
    bool keep_axes;
};

static clamp_tensor *run_reduction(clamp_tensor **in, const void *args)
{
    const struct reduction *reduction = args;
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
        out.data[i] = reduction->reference((struct group){groups.data + i * length, length});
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

#define CHECK_REDUCTION(name, axes, keep_axes, ...)                                                \
    CHECK_OP(#name, run_reduction, reduction_reference,                                            \
             &(struct reduction){clamp_##name, name##_of, axes, keep_axes}, {__VA_ARGS__})

TEST(sums_and_means)
{
    CHECK_REDUCTION(sum, CLAMP_DIMS(-1), false, VAR(3, 37));
    CHECK_REDUCTION(sum, CLAMP_DIMS(2, 0), true, VAR(3, 5, 2));
    CHECK_REDUCTION(mean, CLAMP_DIMS(0), false, VAR(5, 19));
    CHECK_REDUCTION(mean, CLAMP_ALL_AXES, false, VAR(4, 7));
}

LARGE_TEST(sums_and_means_over_every_set_of_axes)
{
    for (unsigned set = 0; set < 16; set++) {
        int64_t list[4];
        clamp_dims axes = {0, list};
        for (int axis = 0; axis < 4; axis++)
            if (set & (1u << axis))
                list[axes.count++] = axis;
        CHECK_REDUCTION(sum, axes, set % 2, VAR(2, 3, 5, 17));
        CHECK_REDUCTION(mean, axes, set % 3, VAR(3, 1, 2, 5));
    }
    CHECK_REDUCTION(sum, CLAMP_DIMS(0, 2, 4), false, VAR(2, 3, 2, 3, 2, 3));
    CHECK_REDUCTION(mean, CLAMP_ALL_AXES, true, {VARIABLE, -2, 2, CLAMP_SCALAR});
}

LARGE_TEST(long_axes_take_several_passes)
{
    CHECK_REDUCTION(sum, CLAMP_DIMS(1), false, VAR_IN(-1, 2, 2, 16411));
    CHECK_REDUCTION(mean, CLAMP_DIMS(0), false, VAR_IN(-1, 2, 16411, 2));
    CHECK_REDUCTION(mean, CLAMP_DIMS(1), true, VAR(2, 131, 19));
}

LARGE_TEST(empty_sums_and_means)
{
    CHECK_REDUCTION(sum, CLAMP_DIMS(1), false, VAR(3, 0));
    CHECK_REDUCTION(sum, CLAMP_DIMS(0), false, VAR(0, 3));
    CHECK_REDUCTION(mean, CLAMP_DIMS(1), false, VAR(0, 3));
    CHECK_REDUCTION(mean, CLAMP_DIMS(0, 2), false, FIXED_IN(0, 1, 0, 3, 2));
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
