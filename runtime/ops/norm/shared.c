#include "ops/norm/shared.h"

#include "ops/reduce/reduce.h"

#include <float.h>

bool lines_along(const struct op_call *call, int axis, struct lines *lines)
{
    struct shape shape = call->in[0]->shape;
    if (!axis_resolve(call->ctx, axis, shape.rank, &axis))
        return false;
    *lines = (struct lines){(int)shape_product(shape, 0, axis), (int)tensor_dim(call->in[0], axis),
                            (int)shape_product(shape, axis + 1, shape.rank)};
    return true;
}

struct grid grid_of_lines(const clamp_context *ctx, struct lines lines)
{
    return (struct grid){lines.length == 0 ? 0 : lines.outer,
                         ceil_div(lines.inner, ctx->device->shape.width)};
}

struct kernel_id kernel_for_lines(clamp_context *ctx, struct kernel_id id, struct lines lines)
{
    return lines.inner == 1 ? kernel_for_rows(ctx, id, lines.length) : id;
}

bool norm_check_eps(const struct op_call *call, double eps)
{
    return (eps >= 0 && eps <= FLT_MAX) ||
           op_fail(call, "eps must be finite and not negative, but is %g", eps);
}

bool norm_check_parameters(const struct op_call *call, struct shape shape)
{
    for (int i = 1; i < call->input_count; i++)
        if (call->in[i] && !shape_equal(call->in[i]->shape, shape))
            return op_fail(call, "the %s must be %s", call->op->inputs[i].name, SHAPE_TEXT(shape));
    return true;
}

clamp_tensor *norm_saved_input(const struct op_call *call, int i)
{
    return call->in[i] && call->in[i]->storage ? tensor_contiguous(call->in[i]) : NULL;
}

void norm_add_parts(struct op_call *call, int i, clamp_tensor *parts)
{
    if (grad_wanted(call, i))
        grad_add_sum(call, i, parts, 1u << 0);
}
