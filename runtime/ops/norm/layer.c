/* Layer norm and RMS norm. */
#include "ops/families.h"
#include "ops/norm/shared.h"

#include <clamp/ops/norm.h>

enum { STATS };

struct norm_attrs {
    struct shape shape; /* of a row */
    double eps;
    bool centred;
};

static bool check_arguments(const struct op_call *call)
{
    const struct norm_attrs *attrs = call->attrs;
    struct shape input = call->in[NORM_INPUT]->shape, row = attrs->shape;
    if (row.rank == 0)
        return op_fail(call, "the normalised shape needs at least one axis");
    for (int back = 1; back <= row.rank; back++)
        if (back > input.rank || input.dims[input.rank - back] != row.dims[row.rank - back])
            return op_fail(call, "the input's shape must end in %s", SHAPE_TEXT(row));
    return norm_check_parameters(call, row) && norm_check_eps(call, attrs->eps);
}

static int64_t row_count(const struct op_call *call)
{
    const struct norm_attrs *attrs = call->attrs;
    return tensor_count(call->in[NORM_INPUT]) / max64(shape_count(attrs->shape), 1);
}

static void norm_forward(struct op_call *call)
{
    clamp_context *ctx = call->ctx;
    const struct norm_attrs *attrs = call->attrs;
    if (!check_arguments(call))
        return;
    clamp_tensor *x = tensor_contiguous(call->in[NORM_INPUT]);
    call->out = tensor_new(ctx, call->dtype, x->shape);
    call->reads = READS_INPUT(NORM_WEIGHT) | READS_INPUT(NORM_BIAS);
    call->saved[STATS] = tensor_new(ctx, CLAMP_F32, SHAPE(row_count(call), 2));
    LAUNCH(ctx,
           kernel_for_rows(ctx, KERNEL("norm/layer.cl", "norm_forward"), shape_count(attrs->shape)),
           grid_groups(row_count(call)), arg_tensor(call->out), arg_whole(call->saved[STATS]),
           arg_tensor(x), arg_tensor(tensor_contiguous(call->in[NORM_WEIGHT])),
           arg_tensor(tensor_contiguous(call->in[NORM_BIAS])), arg_int(shape_count(attrs->shape)),
           arg_int(attrs->centred), arg_float(attrs->eps));
}

static clamp_tensor *parts_if_wanted(const struct op_call *call, int i, struct shape shape)
{
    return grad_wanted(call, i) ? tensor_new(call->ctx, CLAMP_F32, shape) : NULL;
}

static void norm_backward(struct op_call *call)
{
    clamp_context *ctx = call->ctx;
    const struct norm_attrs *attrs = call->attrs;
    int64_t rows_per_group = ctx->device->shape.rows_per_group;
    int64_t rows = row_count(call), groups = ceil_div(rows, rows_per_group),
            length = shape_count(attrs->shape);
    clamp_tensor *weight_parts = parts_if_wanted(call, NORM_WEIGHT, SHAPE(groups, length));
    clamp_tensor *bias_parts = parts_if_wanted(call, NORM_BIAS, SHAPE(groups, length));
    bool accumulate = false;
    clamp_tensor *total =
        grad_wanted(call, NORM_INPUT) ? grad_total(call, NORM_INPUT, &accumulate) : NULL;

    LAUNCH(ctx,
           kernel_for_rows(ctx, KERNEL("norm/layer.cl", "norm_backward"), rows_per_group * length),
           grid_groups(groups), arg_tensor(total), arg_tensor(weight_parts), arg_tensor(bias_parts),
           arg_tensor(tensor_contiguous(call->grad)), arg_whole(call->saved[STATS]),
           arg_tensor(norm_saved_input(call, NORM_INPUT)),
           arg_tensor(norm_saved_input(call, NORM_WEIGHT)), arg_int(rows), arg_int(rows_per_group),
           arg_int(length), arg_int(attrs->centred), arg_int(accumulate));
    norm_add_parts(call, NORM_WEIGHT, weight_parts);
    norm_add_parts(call, NORM_BIAS, bias_parts);
}

#define NORM_OP(op_name)                                                                           \
    static const struct op op_name##_op = {                                                        \
        .name = #op_name,                                                                          \
        .nan_advice = ZERO_EPS_ADVICE,                                                             \
        .policy = OP_WIDE_RANGE,                                                                   \
        .inputs = {NORM_INPUT_SPECS},                                                              \
        .recomputes = true,                                                                        \
        .forward = norm_forward,                                                                   \
        .backward = norm_backward,                                                                 \
    }

NORM_OP(layer_norm);
NORM_OP(rms_norm);

clamp_tensor *clamp_layer_norm(clamp_tensor *x, clamp_dims shape, clamp_tensor *weight,
                               clamp_tensor *bias, double eps)
{
    struct norm_attrs attrs = {.eps = eps, .centred = true};
    shape_from_dims(clamp_tensor_context(x), shape, &attrs.shape);
    return DISPATCH(&layer_norm_op, INPUTS(x, weight, bias), ATTRS(attrs));
}

clamp_tensor *clamp_rms_norm(clamp_tensor *x, clamp_dims shape, clamp_tensor *weight, double eps)
{
    struct norm_attrs attrs = {.eps = eps};
    shape_from_dims(clamp_tensor_context(x), shape, &attrs.shape);
    return DISPATCH(&rms_norm_op, INPUTS(x, weight, NULL), ATTRS(attrs));
}

const struct op *const norm_ops[] = {&layer_norm_op, &rms_norm_op, NULL};
