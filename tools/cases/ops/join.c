/* concat and split. */
#include "family.h"

clamp_tensor *run_concat(clamp_tensor **in, const void *args)
{
    int count = 0;
    while (in[count])
        count++;
    return clamp_concat(in, count, *(const int *)args);
}

struct array concat_reference(const struct array *in, const void *args)
{
    int axis = array_axis(in, *(const int *)args);
    struct array shape = in[0];
    for (int k = 1; in[k].data; k++)
        shape.dims[axis] += in[k].dims[axis];
    struct array out = array_new(shape.rank, shape.dims);
    for (int64_t i = 0, at[CLAMP_MAX_RANK]; i < out.count; i++) {
        const struct array *part = in;
        array_coordinates(&out, i, at);
        while (at[axis] >= part->dims[axis])
            at[axis] -= part++->dims[axis];
        out.data[i] = *array_at(part, out.rank, at);
    }
    return out;
}

/* The parts that `used` lists are joined again, in that order. The others get no gradient. */
struct split {
    int axis;
    clamp_dims sizes, used;
};

enum { MAX_PARTS = 4 };

static clamp_tensor *run_split(clamp_tensor **in, const void *args)
{
    const struct split *split = args;
    clamp_tensor *parts[MAX_PARTS], *used[MAX_PARTS + 1] = {0};
    clamp_split(in[0], split->sizes, split->axis, parts);
    for (int i = 0; i < split->used.count; i++)
        used[i] = parts[split->used.values[i]];
    return run_concat(used, &split->axis);
}

static struct array split_reference(const struct array *in, const void *args)
{
    const struct split *split = args;
    int axis = array_axis(in, split->axis);
    struct array parts[MAX_PARTS], used[MAX_PARTS + 1] = {{0}}, shape = *in;
    int64_t strides[CLAMP_MAX_RANK] = {0}, start = 0;
    array_strides(in, strides);
    for (int i = 0; i < split->sizes.count; i++) {
        shape.dims[axis] = split->sizes.values[i];
        parts[i] = array_strided(in, array_shape(&shape), strides, start * strides[axis]);
        start += shape.dims[axis];
    }
    for (int i = 0; i < split->used.count; i++)
        used[i] = parts[split->used.values[i]];
    return concat_reference(used, &axis);
}

/* After the input come the fields of a struct split. */
#define SPLIT(name, input, ...)                                                                    \
    CASE(name, run_split, split_reference, &(struct split){__VA_ARGS__}, {input})
#define CONCAT(axis, ...) CASE("concat", run_concat, concat_reference, &(int){axis}, {__VA_ARGS__})

static void small(struct visitor visitor)
{
    CONCAT(-1, VAR(2, 3), FIXED_IN(0, 1, 2, 1), VAR(2, 0), VAR(2, 19));
    SPLIT("split", VAR(3, 19), -1, D(2, 0, 17), D(1, 2, 0));
    SPLIT("split with an unused part", VAR(2, 9, 3), 1, D(2, 4, 3), D(2, 0));
}

static void large(struct visitor visitor)
{
    CONCAT(0, VAR(5));
    CONCAT(0, VAR(2, 3, 7), VAR(1, 3, 7));
    CONCAT(1, VAR(2, 3, 7), VAR(2, 1, 7), VAR(2, 4, 7));
    CONCAT(1, VAR(0, 3), VAR(0, 2));
    SPLIT("split with a part used twice", VAR(7, 19), 0, D(1, 2, 4), D(1, 0, 1));
    SPLIT("split with only the last part used", VAR(5, 37), 1, D(9, 9, 9, 10), D(3));
    SPLIT("split into one part", VAR(5), 0, D(5), D(0));
    SPLIT("split of nothing", VAR(0, 5), 1, D(2, 3), D(1, 0));
}

static void selftest(struct visitor visitor)
{
    CONCAT(1, VAR(5, RAGGED), VAR(5, 1));
}

static void bench(struct visitor visitor)
{
    CONCAT(1, VAR(8, 64, 56, 56), VAR(8, 64, 56, 56));
}

const struct case_family join_cases = {"join", "indexing", small, large, selftest, bench};
