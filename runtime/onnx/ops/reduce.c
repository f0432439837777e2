/* Reductions and running sums. */
#include "onnx/ops/ops.h"

/* Combines the halves of an axis until one position is left. */
static struct value *fold_axis(struct value *x, int axis, enum operation operation)
{
    if (x->shape.dims[axis] == 0 && operation <= MUL)
        x = value_pad(x, axis, 0, 1, host_scalar(x->ctx, x->type, operation == MUL));
    if (x->shape.dims[axis] == 0)
        fail(x->ctx, CLAMP_ERROR_ARGUMENT, "an empty axis has no largest or smallest element");
    for (int64_t size; clamp_ok(x->ctx) && (size = x->shape.dims[axis]) > 1;) {
        const int64_t half = size / 2;
        struct value *parts[] = {value_apply(value_slice(x, axis, 0, half, 1), operation,
                                             value_slice(x, axis, half, half, 1)),
                                 value_slice(x, axis, 2 * half, size % 2, 1)};
        x = value_concat(parts, 1 + (int)(size % 2), axis);
    }
    return x;
}

struct reduction {
    clamp_tensor *(*of_floats)(clamp_tensor *x, clamp_dims axes, bool keep_axes);
    bool folds; /* integers too, with: */
    enum operation operation;
};

static struct value *reduce(const struct step *step)
{
    const struct reduction *reduction = step->node->op->how;
    struct value *x = step->in[0];
    const clamp_dims axes = step_list(step, "axes", 1);
    const bool keeps = step_int(step, "keepdims", 1);
    if (axes.count == 0 && step_int(step, "noop_with_empty_axes", 0)) {
        /* Each element is reduced alone, which still squares it or takes its size. */
        clamp_tensor *alone = reduction->folds ? NULL : clamp_unsqueeze(value_tensor(x), 0);
        return alone ? step_result(step, reduction->of_floats(alone, CLAMP_DIMS(0), false)) : x;
    }
    if (!reduction->folds || (onnx_is_float(x->type) && reduction->of_floats))
        return step_result(step, reduction->of_floats(value_tensor(x), axes, keeps));

    x = onnx_is_float(x->type) ? x : value_on_host(x);
    unsigned reduced = axes.count == 0 ? ~0u : 0;
    for (int64_t i = 0; i < axes.count; i++)
        reduced |= 1u << step_resolve(step, axes.values[i], x->shape.rank);
    for (int axis = x->shape.rank - 1; axis >= 0 && clamp_ok(step->ctx); axis--) {
        if (reduced >> axis & 1) {
            x = fold_axis(x, axis, reduction->operation);
            x = keeps || !clamp_ok(step->ctx) ? x : value_reshape(x, shape_without(x->shape, axis));
        }
    }
    return x;
}

static clamp_tensor *l1_norm(clamp_tensor *x, clamp_dims axes, bool keep_axes)
{
    return clamp_norm(x, 1, axes, keep_axes);
}

static clamp_tensor *l2_norm(clamp_tensor *x, clamp_dims axes, bool keep_axes)
{
    return clamp_norm(x, 2, axes, keep_axes);
}

static clamp_tensor *sum_of_squares(clamp_tensor *x, clamp_dims axes, bool keep_axes)
{
    return clamp_sum(clamp_pow_scalar(x, 2), axes, keep_axes);
}

static struct value *reversed(struct value *x, int axis)
{
    return value_slice(x, axis, x->shape.dims[axis] - 1, x->shape.dims[axis], -1);
}

static struct value *arg_extreme(const struct step *step)
{
    const int axis = step_axis(step, 0);
    const bool takes_last = step_int(step, "select_last_index", 0);
    const int64_t size = step->in[0]->shape.dims[axis];
    clamp_tensor *x =
        clamp_detach(value_tensor(takes_last ? reversed(step->in[0], axis) : step->in[0]));
    x = node_is(step->node, "ArgMin") ? clamp_neg(x) : x;
    clamp_tensor *positions;
    if (onnx_is_float(step->in[0]->type))
        positions = clamp_argmax(x, CLAMP_DIMS(axis), true);
    else
        clamp_topk(x, 1, axis, &positions);
    struct value *result = value_of_tensor(
        ONNX_INT64, takes_last ? clamp_scalar_sub((double)(size - 1), positions) : positions);
    return step_int(step, "keepdims", 1) || !clamp_ok(step->ctx)
               ? result
               : value_reshape(result, shape_without(result->shape, axis));
}

static struct value *cumsum_of_integers(struct value *x, int axis)
{
    x = value_on_host(x);
    struct value *sums = host_zeros(x->ctx, x->type, x->shape);
    for (struct cursor c = cursor_over(sums, x); c.left > 0; cursor_next(&c)) {
        uint64_t before =
            c.index[axis] > 0 ? (uint64_t)host_get(sums, c.at[0] - sums->strides[axis]).i : 0;
        host_set(sums, c.at[0],
                 (union number){(int64_t)(before + (uint64_t)host_get(x, c.at[1]).i)});
    }
    return sums;
}

static struct value *cumsum(const struct step *step)
{
    struct value *x = step->in[0];
    const int axis = step_resolve(step, value_integer(step->in[1]), x->shape.rank);
    const bool runs_back = step_int(step, "reverse", 0);
    x = runs_back ? reversed(x, axis) : x;
    if (step_int(step, "exclusive", 0) && x->shape.dims[axis] > 0)
        x = value_pad(x, axis, 1, -1, host_scalar(step->ctx, x->type, 0));
    x = onnx_is_float(x->type) ? step_result(step, clamp_cumsum(value_tensor(x), axis))
                               : cumsum_of_integers(x, axis);
    return runs_back ? reversed(x, axis) : x;
}

#define REDUCTION(...)                                                                             \
    reduce, 1, 1, 0, "axes keepdims noop_with_empty_axes", &(const struct reduction){__VA_ARGS__}, \
        .settings = INPUT_BIT(1)

const struct onnx_op onnx_reduce_ops[] = {
    {"ReduceSum", REDUCTION(clamp_sum, true, ADD)},
    {"ReduceMax", REDUCTION(clamp_max, true, MAX)},
    {"ReduceMin", REDUCTION(clamp_min, true, MIN)},
    {"ReduceProd", REDUCTION(NULL, true, MUL)},
    {"ReduceMean", REDUCTION(clamp_mean)},
    {"ReduceL1", REDUCTION(l1_norm)},
    {"ReduceL2", REDUCTION(l2_norm)},
    {"ReduceSumSquare", REDUCTION(sum_of_squares)},
    {"ReduceLogSumExp", REDUCTION(clamp_logsumexp)},
    {"ArgMax", arg_extreme, 1, .attributes = "axis keepdims select_last_index"},
    {"ArgMin", arg_extreme, 1, .attributes = "axis keepdims select_last_index"},
    {"CumSum", cumsum, 2, .attributes = "exclusive reverse"},
    {0},
};
