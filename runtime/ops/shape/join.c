/* Joining tensors along an axis, and taking them apart. */
#include "autograd/op.h"
#include "ops/families.h"

#include <clamp/ops/shape.h>

#include <limits.h>

static bool find_axis(const struct op_call *call, int *axis)
{
    int rank = call->in[0]->shape.rank;
    return axis_resolve(call->ctx, *(const int *)call->attrs, rank, axis) &&
           (rank > 0 || op_fail(call, "scalars cannot be joined. Reshape them to [1]"));
}

static bool check_match(const struct op_call *call, int i, int axis)
{
    const clamp_tensor *first = call->in[0], *other = call->in[i];
    if (other->shape.rank != first->shape.rank ||
        !shape_equal(shape_without(other->shape, axis), shape_without(first->shape, axis)))
        return op_fail(call, "tensor %d is %s, but may differ from the first only on axis %d", i,
                       SHAPE_TEXT(other->shape), axis);
    return dtype_is_float(other->dtype) == dtype_is_float(first->dtype) ||
           op_fail(call, "tensor %d is %s, but the first is %s. Convert one with clamp_cast", i,
                   clamp_dtype_name(other->dtype), clamp_dtype_name(first->dtype));
}

static void concat_forward(struct op_call *call)
{
    struct shape shape = call->in[0]->shape;
    clamp_dtype dtype = dtype_is_float(call->in[0]->dtype) ? call->dtype : call->in[0]->dtype;
    int axis;
    if (!find_axis(call, &axis))
        return;
    for (int i = 1; i < call->input_count; i++) {
        if (!check_match(call, i, axis))
            return;
        shape.dims[axis] += call->in[i]->shape.dims[axis];
        dtype = call->in[i]->dtype == CLAMP_I32 ? CLAMP_I32 : dtype;
    }

    call->out = tensor_new(call->ctx, dtype, shape);
    int64_t start = 0;
    for (int i = 0; i < call->input_count; start += call->in[i++]->shape.dims[axis])
        tensor_copy(tensor_slice(call->out, axis, start, call->in[i]->shape.dims[axis], 1),
                    call->in[i]);
}

static void concat_backward(struct op_call *call)
{
    int axis;
    if (!find_axis(call, &axis))
        return;
    int64_t start = 0;
    for (int i = 0; i < call->input_count; start += call->in[i++]->shape.dims[axis])
        if (grad_wanted(call, i))
            grad_add(call, i,
                     tensor_slice(call->grad, axis, start, call->in[i]->shape.dims[axis], 1));
}

static const struct op concat_op = {
    .name = "concat",
    .is_bounded = true,
    .policy = OP_PLAIN,
    .inputs = {{"input", IN_ANY | IN_REPEATS}},
    .forward = concat_forward,
    .backward = concat_backward,
};

clamp_tensor *clamp_concat(clamp_tensor *const *tensors, int count, int axis)
{
    return DISPATCH(&concat_op, .inputs = tensors, .input_count = tensors ? count : 0, ATTRS(axis));
}

static bool check_sizes(const clamp_tensor *x, clamp_dims sizes, int given_axis)
{
    int axis;
    if (!axis_resolve(x->ctx, given_axis, x->shape.rank, &axis))
        return false;
    int64_t left = tensor_dim(x, axis);
    for (int64_t i = 0; i < sizes.count && left >= 0; i++)
        left = sizes.values[i] < 0 ? -1 : left - sizes.values[i];
    return left == 0 ||
           fail(x->ctx, CLAMP_ERROR_ARGUMENT,
                "clamp_split: the sizes must be 0 or more and add up to %lld, as axis %d of %s is",
                (long long)tensor_dim(x, axis), axis, SHAPE_TEXT(x->shape));
}

struct split_attrs {
    int axis;
    const int64_t *sizes; /* for forward only */
};

static void split_forward(struct op_call *call)
{
    const struct split_attrs *attrs = call->attrs;
    int64_t start = 0;
    for (int i = 0; i < call->result_count; start += attrs->sizes[i++])
        call->results[i] = tensor_slice(call->in[0], attrs->axis, start, attrs->sizes[i], 1);
}

static void split_backward(struct op_call *call)
{
    if (!grad_wanted(call, 0))
        return;
    int axis = ((const struct split_attrs *)call->attrs)->axis;
    bool accumulate;
    clamp_tensor *total = grad_total(call, 0, &accumulate);
    int64_t start = 0;
    for (int i = 0; i < call->result_count; start += call->results[i++]->shape.dims[axis]) {
        clamp_tensor *part =
            tensor_slice(total, axis, start, call->results[i]->shape.dims[axis], 1);
        if (call->grads[i])
            (accumulate ? tensor_accumulate : tensor_copy)(part, call->grads[i]);
        else if (!accumulate)
            tensor_fill(part, 0);
    }
}

static const struct op split_op = {
    .name = "split",
    .policy = OP_VIEW,
    .inputs = {{"input", IN_ANY}},
    .forward = split_forward,
    .backward = split_backward,
};

bool clamp_split(clamp_tensor *x, clamp_dims sizes, int axis, clamp_tensor **parts)
{
    clamp_context *ctx = clamp_tensor_context(x);
    struct split_attrs attrs = {.sizes = sizes.values};
    if (!parts || !sizes.values || sizes.count < 1 || sizes.count > INT_MAX)
        fail(ctx, CLAMP_ERROR_ARGUMENT, "clamp_split needs sizes, and room for a part for each");
    else if (tensor_check(ctx, x, "clamp_split: the tensor") && check_sizes(x, sizes, axis))
        axis_resolve(ctx, axis, x->shape.rank, &attrs.axis);
    DISPATCH(&split_op, INPUTS(x), ATTRS(attrs), .results = parts,
             .result_count =
                 parts && sizes.count > 0 && sizes.count <= INT_MAX ? (int)sizes.count : 0);
    return clamp_ok(ctx);
}

const struct op *const join_ops[] = {&concat_op, &split_op, NULL};
