/* scatter and scatter_add. The inputs are x, the indices and the source. */
#include "family.h"

struct scatter_args {
    int axis;
    bool adds;
};

static clamp_tensor *run_scatter(clamp_tensor **in, const void *args)
{
    const struct scatter_args *scatter = args;
    return (scatter->adds ? clamp_scatter_add : clamp_scatter)(in[0], scatter->axis, in[1], in[2]);
}

static struct array scatter_reference(const struct array *in, const void *args)
{
    const struct scatter_args *scatter = args;
    struct array out = array_new(in->rank, in->dims);
    for (int64_t i = 0; i < out.count; i++)
        out.data[i] = in->data[i];
    for (int64_t i = 0, at[CLAMP_MAX_RANK]; i < in[1].count; i++) {
        array_coordinates(&in[1], i, at);
        at[array_axis(in, scatter->axis)] = (int64_t)in[1].data[i].value;
        real *target = array_at(&out, out.rank, at);
        *target = scatter->adds ? r_add(*target, in[2].data[i]) : in[2].data[i];
    }
    return out;
}

/* Both ops, with indices over the whole axis, and a source of their shape. */
static void scatter(struct visitor visitor, int axis, clamp_dims x, clamp_dims indices)
{
    double limit = (double)x.values[axis < 0 ? axis + x.count : axis];
    for (int adds = 0; adds <= 1; adds++)
        CASE(adds ? "scatter_add" : "scatter", run_scatter, scatter_reference,
             &(struct scatter_args){axis, adds},
             {{VARIABLE, -2, 2, x}, {INDICES, 0, limit, indices}, {VARIABLE, -2, 2, indices}});
}

static void small(struct visitor visitor)
{
    scatter(visitor, 1, D(3, 4, 3), D(2, 5, 2));
}

static void large(struct visitor visitor)
{
    for (int axis = -3; axis < 0; axis++) {
        scatter(visitor, axis, D(5, 5, 5), D(5, 5, 5));
        scatter(visitor, axis, D(5, 5, 5), D(3, 1, 4));
        scatter(visitor, axis, D(5, 5, 5), D(3, 0, 4));
    }
    scatter(visitor, 0, D(700), D(4099));
    scatter(visitor, 1, D(19, 7), D(19, 1));
    scatter(visitor, 1, D(19, 1), D(11, 3));
    scatter(visitor, 1, D(2, 0), D(2, 0));
}

static void selftest(struct visitor visitor)
{
    scatter(visitor, 0, D(3, RAGGED), D(4, RAGGED));
}

static void bench(struct visitor visitor)
{
    scatter(visitor, 1, D(1024, 1024), D(1024, 1024));
}

const struct case_family scatter_cases = {"scatter", "indexing", small, large, selftest, bench};
