#include "ops/families.h"
#include "ops/norm/shared.h"

#include <clamp/ops/norm.h>

#include <float.h>
#include <math.h>

enum { INVERSES };

struct normalize_attrs {
    double eps;
    int axis;
};

static struct arg arg_inverse(double eps)
{
    return arg_float(eps * FLT_MAX > 1 ? 1 / eps : INFINITY);
}

static void normalize_forward(struct op_call *call)
{
    clamp_context *ctx = call->ctx;
    const struct normalize_attrs *attrs = call->attrs;
    struct lines lines;
    if (!lines_along(call, attrs->axis, &lines) || !norm_check_eps(call, attrs->eps))
        return;
    clamp_tensor *x = tensor_contiguous(call->in[0]);
    call->out = tensor_new(ctx, call->dtype, x->shape);
    call->saved[INVERSES] = tensor_new(ctx, CLAMP_F32, SHAPE(lines.outer, lines.inner));
    LAUNCH(ctx, KERNEL("norm/normalize.cl", "normalize_forward"), grid_of_lines(ctx, lines),
           arg_tensor(call->out), arg_tensor(call->saved[INVERSES]), arg_tensor(x),
           ARG_STRUCT(lines), arg_inverse(attrs->eps));
}

static void normalize_backward(struct op_call *call)
{
    clamp_context *ctx = call->ctx;
    const struct normalize_attrs *attrs = call->attrs;
    struct lines lines;
    if (!grad_wanted(call, 0) || !lines_along(call, attrs->axis, &lines))
        return;
    clamp_tensor *out = tensor_new(ctx, grad_dtype(call, 0), call->in[0]->shape);
    LAUNCH(ctx, KERNEL("norm/normalize.cl", "normalize_backward"), grid_of_lines(ctx, lines),
           arg_tensor(out), arg_tensor(call->saved[INVERSES]),
           arg_tensor(tensor_contiguous(call->in[0])), arg_tensor(tensor_contiguous(call->grad)),
           ARG_STRUCT(lines), arg_inverse(attrs->eps));
    grad_add(call, 0, out);
}

static const struct op normalize_op = {
    .name = "normalize",
    .nan_advice = "It cannot take a line of zeros while its eps is 0: give it a positive eps.",
    .policy = OP_WIDE_RANGE,
    .inputs = {{"input", IN_FLOAT, ANY_GRAD}},
    .forward = normalize_forward,
    .backward = normalize_backward,
};

clamp_tensor *clamp_normalize(clamp_tensor *x, int axis, double eps)
{
    struct normalize_attrs attrs = {eps, axis};
    return DISPATCH(&normalize_op, INPUTS(x), ATTRS(attrs));
}

const struct op *const normalize_ops[] = {&normalize_op, NULL};
