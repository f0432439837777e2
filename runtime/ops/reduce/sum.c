#include "ops/families.h"
#include "ops/reduce/reduce.h"

#include <clamp/ops/reduce.h>

struct reduce_attrs {
    axis_set axes;
    bool keep_axes;
    double divisor;
};

static void sum_forward(struct op_call *call)
{
    const struct reduce_attrs *attrs = call->attrs;
    clamp_tensor *total = reduce(call->in[0], attrs->axes, REDUCE_SUM, attrs->divisor, call->dtype);
    call->out =
        tensor_reshape(total, shape_reduced(call->in[0]->shape, attrs->axes, attrs->keep_axes));
}

static void sum_backward(struct op_call *call)
{
    const struct reduce_attrs *attrs = call->attrs;
    struct shape shape = call->in[0]->shape;
    if (!grad_wanted(call, 0))
        return;
    clamp_tensor *share = tensor_reshape(call->grad, shape_reduced(shape, attrs->axes, true));
    if (attrs->divisor != 1)
        share = reduce(share, 0, REDUCE_SUM, attrs->divisor, grad_dtype(call, 0));
    grad_add(call, 0, tensor_expand(tensor_as(share, grad_dtype(call, 0)), shape));
}

#define SUM_OP(op_name, advice)                                                                    \
    {                                                                                              \
        .name = op_name, .nan_advice = advice, .policy = OP_REDUCTION,                             \
        .inputs = {{"input", IN_FLOAT | IN_U8}}, .forward = sum_forward, .backward = sum_backward, \
    }
static const struct op sum_op = SUM_OP("sum", NULL), mean_op = SUM_OP("mean", EMPTY_MEAN_ADVICE);

static clamp_tensor *sum_or_mean(const struct op *op, clamp_tensor *x, clamp_dims axes,
                                 bool keep_axes)
{
    struct reduce_attrs attrs = {.keep_axes = keep_axes, .divisor = 1};
    if (x && axis_set_from_dims(x->ctx, axes, x->shape.rank, &attrs.axes) && op == &mean_op)
        attrs.divisor = (double)reduced_length(x->shape, attrs.axes);
    return DISPATCH(op, INPUTS(x), ATTRS(attrs));
}

clamp_tensor *clamp_sum(clamp_tensor *x, clamp_dims axes, bool keep_axes)
{
    return sum_or_mean(&sum_op, x, axes, keep_axes);
}

clamp_tensor *clamp_mean(clamp_tensor *x, clamp_dims axes, bool keep_axes)
{
    return sum_or_mean(&mean_op, x, axes, keep_axes);
}

const struct op *const sum_ops[] = {&sum_op, &mean_op, NULL};
