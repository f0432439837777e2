/* The ops that graphs are made of, and how to place each. Calls and references are the cases'. */
#include "graph.h"

#include "core/util.h"

/* Copies that last as long as the graph. */
#define ARGS(type, ...) scratch_copy(&(type){__VA_ARGS__}, sizeof(type))

static struct array vector(int64_t size)
{
    return (struct array){1, {size}};
}

/* ---- Elementwise ---- */

/* A shape that broadcasts with `shape`, which becomes that of the two together. */
static struct array broadcasting_with(struct graph *graph, struct array *shape)
{
    if (random_below(graph, 2))
        return *shape;
    struct array other = {.rank = (int)random_below(graph, shape->rank + 2)};
    if (other.rank > shape->rank) {
        memmove(shape->dims + 1, shape->dims, (size_t)shape->rank++ * sizeof *shape->dims);
        shape->dims[0] = 1;
    }
    for (int axis = 0; axis < other.rank; axis++) {
        int64_t *size = &shape->dims[shape->rank - other.rank + axis];
        other.dims[axis] = random_below(graph, 3) == 0 ? 1
                           : *size == 1                ? random_size(graph)
                                                       : *size;
        *size = other.dims[axis] == 1 ? *size : other.dims[axis];
    }
    return other;
}

static bool plan_pair(struct graph *graph, struct vertex *v)
{
    add_operand(graph, v, broadcasting_with(graph, &v->values));
    if (v->in[1] && random_below(graph, 2)) {
        struct vertex *first = v->in[0];
        v->in[0] = v->in[1];
        v->in[1] = first;
    }
    return true;
}

/* clang-format off */
DEFINE_ELEMENTWISE(where, clamp_where(clamp_compare_scalar(a, CLAMP_GT, 0.5), a, b),
                   a.value > 0.5 ? a : b)
DEFINE_ELEMENTWISE(scale, clamp_mul_scalar(a, -0.3), r_mul(a, r_constant(-0.3)))
DEFINE_ELEMENTWISE(detach, clamp_detach(a), r_constant(a.value))
/* clang-format on */

/* The library's gradient goes by the stored result, so a value that rounds to zero has none. */
static real stored_relu(const real *in, const void *dtype)
{
    return round_to_dtype(in->value, *(const clamp_dtype *)dtype) > 0 ? *in : r_constant(0);
}

static struct array relu_reference(const struct array *in, const void *dtype)
{
    return array_map(in, stored_relu, dtype);
}

static clamp_tensor *run_relu(clamp_tensor **in, const void *dtype)
{
    (void)dtype;
    return clamp_relu(in[0]);
}

static bool plan_relu(struct graph *graph, struct vertex *v)
{
    v->args = ARGS(clamp_dtype, reference_dtype(graph, v));
    return true;
}

static bool plan_cast(struct graph *graph, struct vertex *v)
{
    v->settings[0] =
        graph->precision == CLAMP_F32 ? CLAMP_F32 : random_below(graph, CLAMP_BF16 + 1);
    v->args = ARGS(clamp_dtype, (clamp_dtype)v->settings[0]);
    return true;
}

/* ---- Moving elements ---- */

static clamp_dims kept(const int64_t *values, int count)
{
    return (clamp_dims){count, scratch_copy(values, (size_t)count * sizeof *values)};
}

static void set_view(struct vertex *v, clamp_tensor *(*op)(clamp_tensor *, clamp_dims),
                     clamp_dims list, const int64_t *strides, int64_t offset)
{
    int rank = v->values.rank;
    v->args = ARGS(struct view, op, kept(list.values, (int)list.count), kept(v->values.dims, rank),
                   kept(strides, rank), offset);
}

static bool plan_expand(struct graph *graph, struct vertex *v)
{
    const struct array *in = &v->in[0]->values;
    broadcasting_with(graph, &v->values);
    int64_t strides[CLAMP_MAX_RANK] = {0};
    for (int axis = 0; axis < in->rank; axis++)
        if (in->dims[axis] != 1)
            strides[v->values.rank - in->rank + axis] = array_count_from(in, axis + 1);
    set_view(v, clamp_expand, array_shape(&v->values), strides, 0);
    return true;
}

static bool plan_transpose(struct graph *graph, struct vertex *v)
{
    const struct array *in = &v->in[0]->values;
    int other = (int)(v->settings[0] = random_below(graph, in->rank));
    int64_t strides[CLAMP_MAX_RANK] = {0};
    array_strides(in, strides);
    v->values.dims[v->axis] = in->dims[other];
    v->values.dims[other] = in->dims[v->axis];
    strides[v->axis] = array_count_from(in, other + 1);
    strides[other] = array_count_from(in, v->axis + 1);
    set_view(v, transpose_by_list, CLAMP_DIMS(v->axis, other), strides, 0);
    return other != v->axis;
}

/* Moves a factor from one axis to a new one, or joins two axes. */
static bool plan_reshape(struct graph *graph, struct vertex *v)
{
    struct array *shape = &v->values;
    int64_t factor = max64(random_size(graph), 1);
    if (shape->rank > 1 && random_below(graph, 2)) {
        shape->rank--;
        shape->dims[v->axis % shape->rank] *= shape->dims[shape->rank];
    } else if (shape->rank > 0 && shape->dims[v->axis] % factor == 0) {
        shape->dims[v->axis] /= factor;
        shape->dims[shape->rank++] = factor;
    } else {
        shape->dims[shape->rank++] = 1;
    }
    int64_t strides[CLAMP_MAX_RANK] = {0};
    array_strides(shape, strides);
    set_view(v, clamp_reshape, array_shape(shape), strides, 0);
    return true;
}

static bool plan_slice(struct graph *graph, struct vertex *v)
{
    int64_t *size = &v->values.dims[v->axis], step = 1 + random_below(graph, 2);
    int64_t start = random_below(graph, *size), stop = *size - random_below(graph, *size - start);
    memcpy(v->settings, (int64_t[]){start, stop, step}, sizeof v->settings);
    *size = ceil_div(stop - start, step);
    int64_t strides[CLAMP_MAX_RANK] = {0};
    array_strides(&v->in[0]->values, strides);
    int64_t offset = start * strides[v->axis];
    strides[v->axis] *= step;
    set_view(v, slice_by_list, CLAMP_DIMS(v->axis, start, stop, step), strides, offset);
    return v->values.rank > 0;
}

/* Three indices, which may repeat. They are no vertex, as every vertex is a float. */
struct selection {
    int axis;
    double indices[3];
};

static clamp_tensor *run_selection(clamp_tensor **in, const void *args)
{
    const struct selection *selection = args;
    clamp_tensor *indices = tensor_of(CLAMP_I32, CLAMP_DIMS(3), selection->indices);
    return run_index_select((clamp_tensor *[]){in[0], indices}, &selection->axis);
}

static struct array selection_reference(const struct array *in, const void *args)
{
    const struct selection *selection = args;
    struct array indices = array_new(1, (const int64_t[]){3});
    for (int i = 0; i < 3; i++)
        indices.data[i] = r_constant(selection->indices[i]);
    return index_select_reference((struct array[]){in[0], indices}, &selection->axis);
}

static bool plan_selection(struct graph *graph, struct vertex *v)
{
    int64_t size = v->values.dims[v->axis];
    struct selection selection = {v->axis};
    for (int i = 0; i < 3; i++)
        selection.indices[i] = (double)(v->settings[i] = random_below(graph, size));
    v->args = scratch_copy(&selection, sizeof selection);
    v->values.dims[v->axis] = 3;
    return v->values.rank > 0 && size > 0;
}

static bool plan_concat(struct graph *graph, struct vertex *v)
{
    for (int64_t more = 1 + random_below(graph, 2); more > 0; more--) {
        struct array shape = v->in[0]->values;
        if (random_below(graph, 2))
            shape.dims[v->axis] = random_size(graph);
        add_operand(graph, v, shape);
        v->values.dims[v->axis] += shape.dims[v->axis];
    }
    v->args = ARGS(int, v->axis);
    return v->values.rank > 0;
}

/* ---- Over axes ---- */

/* settings[0] has a bit for each axis, and settings[1] is whether they stay. */
static bool plan_reduction(struct graph *graph, struct vertex *v, struct reduction reduction)
{
    const struct array *in = &v->in[0]->values;
    int64_t axes[CLAMP_MAX_RANK] = {0};
    int count = 0;
    v->settings[0] =
        1 << v->axis | (random_below(graph, 2) ? random_below(graph, 1 << in->rank) : 0);
    v->settings[1] = random_below(graph, 2);
    reduction.keep_axes = v->settings[1];
    v->values.rank = 0;
    for (int axis = 0; axis < in->rank; axis++) {
        bool reduced = v->settings[0] >> axis & 1;
        if (reduced)
            axes[count++] = axis;
        if (reduction.keep_axes || !reduced)
            v->values.dims[v->values.rank++] = reduced ? 1 : in->dims[axis];
    }
    reduction.axes = kept(axes, count);
    v->args = scratch_copy(&reduction, sizeof reduction);
    return in->rank > 0;
}

static bool plan_softmax_or_log(struct vertex *v, bool logarithm)
{
    v->args = ARGS(struct softmax_args, v->axis, logarithm);
    return v->values.rank > 0;
}

/* Over the last axis, with a weight or with a bias too. */
static bool plan_norm(struct graph *graph, struct vertex *v, enum norm_kind kind)
{
    v->axis = (int)max64(v->values.rank - 1, 0);
    for (int64_t more = random_below(graph, 3); more > 0; more--)
        add_operand(graph, v, vector(v->values.dims[v->axis]));
    v->args = ARGS(struct norm_args, kind, 1, 0.01);
    return v->values.rank > 0;
}

#define PLAN(name, plan)                                                                           \
    static bool plan_##name(struct graph *graph, struct vertex *v)                                 \
    {                                                                                              \
        (void)graph;                                                                               \
        return plan;                                                                               \
    }
#define REDUCTION_OF(...) plan_reduction(graph, v, (struct reduction){__VA_ARGS__})

/* clang-format off */
PLAN(sum,         REDUCTION_OF(clamp_sum, sum_of))
PLAN(mean,        REDUCTION_OF(clamp_mean, mean_of))
PLAN(max,         v->values.count > 0 && REDUCTION_OF(clamp_max, max_of))
PLAN(var,         REDUCTION_OF(NULL, var_of, .op_with = clamp_var))
PLAN(logsumexp,   REDUCTION_OF(clamp_logsumexp, logsumexp_of))
PLAN(softmax,     plan_softmax_or_log(v, false))
PLAN(log_softmax, plan_softmax_or_log(v, true))
PLAN(layer_norm,  plan_norm(graph, v, LAYER_NORM))
PLAN(rms_norm,    plan_norm(graph, v, RMS_NORM))
/* clang-format on */

/* ---- Products ---- */

/* A matrix or a batch of them, times another, or a vector if settings[0] is 1. */
static bool plan_matmul(struct graph *graph, struct vertex *v)
{
    struct array left = v->values, right;
    if (left.rank < 2)
        return false;
    int64_t k = left.dims[left.rank - 1], n = random_size(graph);
    v->settings[0] = random_below(graph, 6) == 0;
    if (v->settings[0]) {
        v->values.rank--;
        right = vector(k);
    } else {
        v->values.rank -= 2;
        right = broadcasting_with(graph, &v->values);
        right.dims[right.rank++] = k;
        right.dims[right.rank++] = n;
        v->values.dims[v->values.rank++] = left.dims[left.rank - 2];
        v->values.dims[v->values.rank++] = n;
    }
    add_operand(graph, v, right);
    return true;
}

static bool plan_linear(struct graph *graph, struct vertex *v)
{
    v->axis = (int)max64(v->values.rank - 1, 0);
    int64_t outputs = random_size(graph);
    add_operand(graph, v, (struct array){2, {outputs, v->values.dims[v->axis]}});
    if (random_below(graph, 2))
        add_operand(graph, v, vector(outputs));
    v->values.dims[v->axis] = outputs;
    return v->values.rank > 0;
}

/* clang-format off */
#define KIND(name, typing, family, ...) {#name, typing, run_##family, family##_reference, __VA_ARGS__}

/* Those that join paths, or share memory, are listed more than once. */
const struct kind kinds[] = {
    KIND(add,          WIDEST,     elementwise, plan_pair),
    KIND(add,          WIDEST,     elementwise, plan_pair),
    KIND(add,          WIDEST,     elementwise, plan_pair),
    KIND(sub,          WIDEST,     elementwise, plan_pair),
    KIND(mul,          WIDEST,     elementwise, plan_pair),
    KIND(mul,          WIDEST,     elementwise, plan_pair),
    KIND(div,          WIDEST,     elementwise, plan_pair),
    KIND(maximum,      WIDEST,     elementwise, plan_pair),
    KIND(where,        WIDEST,     elementwise, plan_pair, DEFINED_ELEMENTWISE(where)),
    KIND(scale,        WIDEST,     elementwise, NULL, DEFINED_ELEMENTWISE(scale)),
    KIND(relu,         WIDEST,     relu,        plan_relu),
    KIND(exp,          WIDE_RANGE, elementwise, NULL),
    KIND(log,          WIDE_RANGE, elementwise, NULL),
    KIND(sqrt,         WIDEST,     elementwise, NULL),
    KIND(tanh,         WIDEST,     elementwise, NULL),
    KIND(silu,         WIDEST,     elementwise, NULL),
    KIND(gelu,         WIDEST,     elementwise, NULL),
    KIND(cast,         CAST,       cast,        plan_cast),
    KIND(detach,       VIEW,       elementwise, NULL, DEFINED_ELEMENTWISE(detach)),
    KIND(expand,       VIEW,       view,        plan_expand),
    KIND(transpose,    VIEW,       view,        plan_transpose),
    KIND(transpose,    VIEW,       view,        plan_transpose),
    KIND(transpose,    VIEW,       view,        plan_transpose),
    KIND(reshape,      VIEW,       view,        plan_reshape),
    KIND(slice,        VIEW,       view,        plan_slice),
    KIND(slice,        VIEW,       view,        plan_slice),
    KIND(index_select, VIEW,       selection,   plan_selection),
    KIND(concat,       WIDEST,     concat,      plan_concat),
    KIND(sum,          REDUCTION,  reduction,   plan_sum),
    KIND(mean,         REDUCTION,  reduction,   plan_mean),
    KIND(max,          WIDEST,     reduction,   plan_max),
    KIND(var,          REDUCTION,  reduction,   plan_var),
    KIND(logsumexp,    REDUCTION,  reduction,   plan_logsumexp),
    KIND(softmax,      WIDE_RANGE, softmax,     plan_softmax),
    KIND(log_softmax,  WIDE_RANGE, softmax,     plan_log_softmax),
    KIND(layer_norm,   WIDE_RANGE, norm,        plan_layer_norm),
    KIND(rms_norm,     WIDE_RANGE, norm,        plan_rms_norm),
    KIND(matmul,       PRODUCT,    matmul,      plan_matmul),
    KIND(matmul,       PRODUCT,    matmul,      plan_matmul),
    KIND(matmul,       PRODUCT,    matmul,      plan_matmul),
    KIND(linear,       PRODUCT,    linear,      plan_linear),
};
/* clang-format on */

const int kind_count = COUNT_OF(kinds);
