#include "ops/families.h"
#include "ops/norm/shared.h"

#include <clamp/ops/reduce.h>

/* NULL on failure. */
static clamp_tensor *running_sums(const struct op_call *call, clamp_tensor *x, clamp_dtype dtype,
                                  bool backwards)
{
    struct lines lines;
    if (!lines_along(call, *(const int *)call->attrs, &lines))
        return NULL;
    clamp_tensor *out = tensor_new(call->ctx, dtype, x->shape);
    LAUNCH(call->ctx, KERNEL("reduce/cumsum.cl", "cumsum"),
           grid_groups(lines.length > 0 ? (int64_t)lines.outer * lines.inner : 0), arg_tensor(out),
           arg_tensor(tensor_contiguous(x)), ARG_STRUCT(lines), arg_int(backwards));
    return out;
}

static void cumsum_forward(struct op_call *call)
{
    clamp_tensor *x = call->in[0];
    call->out = running_sums(call, x, dtype_is_float(x->dtype) ? call->dtype : CLAMP_I32, false);
}

static void cumsum_backward(struct op_call *call)
{
    if (grad_wanted(call, 0))
        grad_add(call, 0, running_sums(call, call->grad, grad_dtype(call, 0), true));
}

static const struct op cumsum_op = {
    .name = "cumsum",
    .policy = OP_REDUCTION,
    .inputs = {{"input", IN_ANY}},
    .zeros = ZEROS_FROM_ALL_INPUTS,
    .forward = cumsum_forward,
    .backward = cumsum_backward,
};

clamp_tensor *clamp_cumsum(clamp_tensor *x, int axis)
{
    return DISPATCH(&cumsum_op, INPUTS(x), ATTRS(axis));
}

const struct op *const cumsum_ops[] = {&cumsum_op, NULL};
