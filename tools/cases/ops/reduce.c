#include "family.h"

clamp_tensor *run_reduction(clamp_tensor **in, const void *args)
{
    const struct reduction *reduction = args;
    if (reduction->op_with)
        return reduction->op_with(in[0], reduction->parameter, reduction->axes,
                                  reduction->keep_axes);
    return reduction->op(in[0], reduction->axes, reduction->keep_axes);
}

struct array reduction_reference(const struct array *in, const void *args)
{
    const struct reduction *reduction = args;
    unsigned axes = reduction->axes.count == 0 ? ~0u : 0;
    for (int64_t i = 0; i < reduction->axes.count; i++)
        axes |= 1u << array_axis(in, reduction->axes.values[i]);
    struct array shape = {0};
    for (int axis = 0; axis < in->rank; axis++)
        if (reduction->keep_axes || !(axes >> axis & 1))
            shape.dims[shape.rank++] = axes >> axis & 1 ? 1 : in->dims[axis];

    struct array out = array_new(shape.rank, shape.dims), rows = array_to_rows(in, axes);
    int64_t length = rows.dims[1];
    for (int64_t i = 0; i < out.count; i++)
        out.data[i] = reduction->of(rows.data + i * length, length, reduction->parameter);
    return out;
}

real sum_of(const real *x, int64_t count, double unused)
{
    (void)unused;
    return r_sum(x, count);
}

real mean_of(const real *x, int64_t count, double unused)
{
    (void)unused;
    return r_div(r_sum(x, count), K((double)count));
}

static real *mapped(real (*function)(real), const real *x, int64_t count)
{
    real *y = scratch_new(count, sizeof *y);
    for (int64_t i = 0; i < count; i++)
        y[i] = function(x[i]);
    return y;
}

static real argmax_of(const real *x, int64_t count, double unused)
{
    (void)unused;
    int64_t best = 0;
    for (int64_t i = 1; i < count; i++)
        best = x[i].value > x[best].value ? i : best;
    return K((double)best);
}

static double highest(const real *x, int64_t count)
{
    return count ? x[(int64_t)argmax_of(x, count, 0).value].value : -INFINITY;
}

/* Equal elements share the gradient. */
real max_of(const real *x, int64_t count, double unused)
{
    double most = highest(x, count);
    real *ties = scratch_new(count, sizeof *ties);
    int64_t tie_count = 0;
    for (int64_t i = 0; i < count; i++)
        if (x[i].value == most)
            ties[tie_count++] = x[i];
    return mean_of(ties, tie_count, unused);
}

static real min_of(const real *x, int64_t count, double unused)
{
    return r_neg(max_of(mapped(r_neg, x, count), count, unused));
}

real mean_square_from(real centre, const real *x, int64_t count, double correction)
{
    real *distances = scratch_new(count, sizeof *distances);
    for (int64_t i = 0; i < count; i++)
        distances[i] = r_sub(x[i], centre);
    return r_div(r_dot(distances, 1, distances, 1, count), K(fmax((double)count - correction, 0)));
}

real var_of(const real *x, int64_t count, double correction)
{
    return mean_square_from(mean_of(x, count, 0), x, count, correction);
}

static real raised(real x, double exponent)
{
    return r_function(x, pow(x.value, exponent), exponent * pow(x.value, exponent - 1));
}

static real norm_of(const real *x, int64_t count, double order)
{
    real *terms = mapped(r_abs, x, count);
    if (isinf(order))
        return max_of(terms, count, 0);
    for (int64_t i = 0; i < count; i++)
        terms[i] = raised(terms[i], order);
    return raised(r_sum(terms, count), 1 / order);
}

real logsumexp_of(const real *x, int64_t count, double unused)
{
    (void)unused;
    real shift = K(highest(x, count)), *terms = scratch_new(count, sizeof *terms);
    for (int64_t i = 0; i < count; i++)
        terms[i] = r_exp(r_sub(x[i], shift));
    return r_add(r_log(r_sum(terms, count)), shift);
}

#define REDUCE(name, axes, keep_axes, ...)                                                         \
    CASE(#name, run_reduction, reduction_reference,                                                \
         &(struct reduction){clamp_##name, name##_of, axes, keep_axes}, {__VA_ARGS__})

#define REDUCE_WITH(name, parameter, axes, keep_axes, ...)                                         \
    CASE(#name, run_reduction, reduction_reference,                                                \
         &(struct reduction){NULL, name##_of, axes, keep_axes, clamp_##name, parameter},           \
         {__VA_ARGS__})

static void small(struct visitor visitor)
{
    REDUCE(sum, D(-1), false, VAR(3, 37));
    REDUCE(sum, D(2, 0), true, VAR(3, 5, 2));
    REDUCE(mean, D(0), false, VAR(5, 19));
    REDUCE(mean, CLAMP_ALL_AXES, false, VAR(4, 7));
    REDUCE(max, D(1), false, VAR(3, 19));
    REDUCE(min, D(0), true, VAR(3, 19));
    REDUCE(argmax, D(0, 2), false, FIXED_IN(-2, 2, 3, 2, 7));
    REDUCE(logsumexp, D(-1), false, VAR(3, 19));
    REDUCE_WITH(var, 1, D(0), false, VAR(3, 19));
    REDUCE_WITH(norm, 2, D(1), true, VAR(3, 19));
}

static void every_set_of_axes(struct visitor visitor)
{
    for (unsigned set = 0; set < 16; set++) {
        int64_t list[4];
        clamp_dims axes = {0, list};
        for (int axis = 0; axis < 4; axis++)
            if (set & (1u << axis))
                list[axes.count++] = axis;
        REDUCE(sum, axes, set % 2, VAR(2, 3, 5, 17));
        REDUCE(mean, axes, set % 3, VAR(3, 1, 2, 5));
        REDUCE(max, axes, set % 2, VAR(2, 3, 2, 3));
        REDUCE(min, axes, set % 3, VAR(3, 1, 2, 5));
        REDUCE(argmax, axes, set % 2, FIXED_IN(-2, 2, 2, 3, 5, 17));
        REDUCE(logsumexp, axes, set % 2, VAR(2, 3, 1, 17));
        REDUCE_WITH(var, set % 2, axes, set % 3, VAR(2, 3, 2, 17));
        REDUCE_WITH(norm, 1 + set % 3, axes, set % 2, VAR(2, 3, 1, 17));
    }
    REDUCE(sum, D(0, 2, 4), false, VAR(2, 3, 2, 3, 2, 3));
    REDUCE(mean, CLAMP_ALL_AXES, true, {VARIABLE, -2, 2, CLAMP_SCALAR});
    REDUCE(max, D(0), false, {VARIABLE, -2, 2, CLAMP_SCALAR});
}

/* These take several passes. */
static void long_axes(struct visitor visitor)
{
    REDUCE(sum, D(1), false, VAR_IN(-1, 2, 2, 16411));
    REDUCE(mean, D(0), false, VAR_IN(-1, 2, 16411, 2));
    REDUCE(mean, D(1), true, VAR(2, 131, 19));
    REDUCE_WITH(var, 0, D(1), false, VAR(2, 3, 1061));
    for (int axis = 0; axis < 2; axis++) {
        const struct case_input x = VAR(axis ? 2 : 8209, axis ? 8209 : 2);
        const struct case_input fixed = {FIXED, -2, 2, x.shape};
        REDUCE(min, D(axis), false, fixed);
        REDUCE(argmax, D(axis), false, fixed);
        REDUCE(logsumexp, D(axis), false, x);
        REDUCE_WITH(var, 1, D(axis), false, x);
        REDUCE_WITH(norm, 2, D(axis), false, x);
    }
}

static void empty_axes(struct visitor visitor)
{
    REDUCE(sum, D(1), false, VAR(3, 0));
    REDUCE(sum, D(0), false, VAR(0, 3));
    REDUCE(mean, D(1), false, VAR(0, 3));
    REDUCE(mean, D(0, 2), false, FIXED_IN(0, 1, 0, 3, 2));
    REDUCE(max, D(1), false, VAR(0, 3));
    REDUCE(argmax, D(0), false, FIXED_IN(0, 1, 3, 0));
    REDUCE(logsumexp, D(1), false, VAR(3, 0));
    REDUCE_WITH(norm, 2, D(0), false, VAR(0, 3));
    REDUCE_WITH(var, 0, D(0), false, FIXED_IN(0, 1, 0, 3));
}

static void large(struct visitor visitor)
{
    every_set_of_axes(visitor);
    long_axes(visitor);
    empty_axes(visitor);
    REDUCE(sum, D(0), false, VAR(8300, 8)); /* aligned columns, in two parts on a GPU */
    static const double orders[] = {1, 1.5, 7, INFINITY};
    for (size_t i = 0; i < COUNT_OF(orders); i++)
        REDUCE_WITH(norm, orders[i], D(1), false, VAR(5, 7));
}

static void selftest(struct visitor visitor)
{
    REDUCE(sum, D(1), false, VAR(5, RAGGED));
    REDUCE(mean, D(0), false, VAR(RAGGED, 5));
    REDUCE(logsumexp, D(1), false, VAR(5, RAGGED));
}

static void bench(struct visitor visitor)
{
    REDUCE(sum, D(0), false, VAR(1024, 3072));
    REDUCE(mean, D(1), false, VAR(1024, 3072));
    REDUCE(max, CLAMP_ALL_AXES, false, VAR(1024, 3072));
}

const struct case_family reduce_cases = {"reduce", "reductions", small, large, selftest, bench};
