#include "ops/families.h"
#include "ops/norm/shared.h"
#include "ops/reduce/reduce.h"

#include <clamp/ops/softmax.h>

struct softmax_attrs {
    int axis, logarithm;
};

static void softmax_forward(struct op_call *call)
{
    const struct softmax_attrs *attrs = call->attrs;
    struct lines lines;
    if (!lines_along(call, attrs->axis, &lines))
        return;
    clamp_tensor *x = tensor_contiguous(call->in[0]);
    call->out = tensor_new(call->ctx, call->dtype, x->shape);
    LAUNCH(call->ctx,
           kernel_for_lines(call->ctx, KERNEL("norm/softmax.cl", "softmax_forward"), lines),
           grid_of_lines(call->ctx, lines), arg_tensor(call->out), arg_tensor(x), ARG_STRUCT(lines),
           arg_int(attrs->logarithm));
}

static void softmax_backward(struct op_call *call)
{
    const struct softmax_attrs *attrs = call->attrs;
    struct lines lines;
    if (!grad_wanted(call, 0) || !lines_along(call, attrs->axis, &lines))
        return;
    clamp_tensor *x = tensor_contiguous(call->in[0]), *grad = tensor_contiguous(call->grad);
    clamp_tensor *out = tensor_new(call->ctx, grad_dtype(call, 0), x->shape);
    LAUNCH(call->ctx,
           kernel_for_lines(call->ctx, KERNEL("norm/softmax.cl", "softmax_backward"), lines),
           grid_of_lines(call->ctx, lines), arg_tensor(out), arg_tensor(x), arg_tensor(grad),
           ARG_STRUCT(lines), arg_int(attrs->logarithm));
    grad_add(call, 0, out);
}

static clamp_tensor *softmax_line_maxima(const struct op_call *call)
{
    const struct softmax_attrs *attrs = call->attrs;
    clamp_tensor *x = call->in[0];
    int axis = attrs->axis < 0 ? attrs->axis + x->shape.rank : attrs->axis;
    return x->shape.rank > 0 && tensor_count(x) > 0
               ? reduce(x, 1u << axis, REDUCE_MAX, 1, CLAMP_F32)
               : NULL;
}

#define SOFTMAX_OP(op_name, op_zeros)                                                              \
    static const struct op op_name##_op = {                                                        \
        .name = #op_name,                                                                          \
        .policy = OP_WIDE_RANGE,                                                                   \
        .inputs = {{"input", IN_FLOAT, ANY_GRAD}},                                                 \
        .zeros = op_zeros,                                                                         \
        .line_maxima = softmax_line_maxima,                                                        \
        .forward = softmax_forward,                                                                \
        .backward = softmax_backward,                                                              \
    }

SOFTMAX_OP(softmax, ZEROS_FROM_UNDERFLOW);
SOFTMAX_OP(log_softmax, ZEROS_FROM_ANY_INPUT);

clamp_tensor *clamp_softmax(clamp_tensor *x, int axis)
{
    struct softmax_attrs attrs = {axis, false};
    return DISPATCH(&softmax_op, INPUTS(x), ATTRS(attrs));
}

clamp_tensor *clamp_log_softmax(clamp_tensor *x, int axis)
{
    struct softmax_attrs attrs = {axis, true};
    return DISPATCH(&log_softmax_op, INPUTS(x), ATTRS(attrs));
}

const struct op *const softmax_ops[] = {&softmax_op, &log_softmax_op, NULL};
