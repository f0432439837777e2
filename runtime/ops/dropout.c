#include "ops/dropout.h"

#include "autograd/op.h"
#include "ops/families.h"

#include <clamp/ops/dropout.h>

bool dropout_check(clamp_context *ctx, const char *function, double p)
{
    return (p >= 0 && p <= 1) ||
           fail(ctx, CLAMP_ERROR_ARGUMENT,
                "%s: the dropout probability must be from 0 to 1, not %g", function, p);
}

struct dropout_mask dropout_draw(clamp_context *ctx, const char *function, double p)
{
    if (!clamp_ok(ctx) || !dropout_check(ctx, function, p) || p == 0 || op_is_evaluating(ctx))
        return (struct dropout_mask){.gain = 1};
    return (struct dropout_mask){random_draw(ctx), (float)p, p < 1 ? (float)(1 / (1 - p)) : 0};
}

static clamp_tensor *masked(const struct op_call *call, clamp_tensor *x, clamp_dtype dtype)
{
    const struct dropout_mask *mask = call->attrs;
    if (mask->p == 0)
        return tensor_as(x, dtype);
    clamp_tensor *out = tensor_new(call->ctx, dtype, x->shape);
    int64_t count = tensor_count(x);
    LAUNCH(call->ctx, KERNEL("elementwise/dropout.cl", "dropout_apply"),
           grid_items(spans_in(call->ctx, count)), arg_tensor(out),
           arg_tensor(tensor_contiguous(x)), arg_int(count), ARG_STRUCT(*mask));
    return out;
}

static void dropout_forward(struct op_call *call)
{
    call->out = masked(call, call->in[0], call->dtype);
}

static void dropout_backward(struct op_call *call)
{
    if (grad_wanted(call, 0))
        grad_add(call, 0, masked(call, call->grad, grad_dtype(call, 0)));
}

static const struct op dropout_op = {
    .name = "dropout",
    .policy = OP_PLAIN,
    .inputs = {{"input", IN_FLOAT}},
    .forward = dropout_forward,
    .backward = dropout_backward,
};

clamp_tensor *clamp_dropout(clamp_tensor *x, double p)
{
    struct dropout_mask mask = dropout_draw(clamp_tensor_context(x), "clamp_dropout", p);
    return DISPATCH(&dropout_op, INPUTS(x), ATTRS(mask));
}

const struct op *const dropout_ops[] = {&dropout_op, NULL};
