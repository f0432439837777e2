#include "device/fault.h"
#include "ops/families.h"

#include <clamp/ops/loss.h>

enum { LOGITS, TARGET };
enum { STATS, DIVISOR };

static bool find_class_axis(const struct op_call *call, int *axis)
{
    const clamp_cross_entropy_opts *opts = call->attrs;
    int rank = call->in[LOGITS]->shape.rank;
    return axis_resolve(call->ctx, rank == 1 && opts->class_axis == 1 ? 0 : opts->class_axis, rank,
                        axis);
}

/* Moves one axis to the end, or back from there. */
static clamp_tensor *move_class_axis(const clamp_tensor *tensor, int axis, bool back)
{
    int order[CLAMP_MAX_RANK], last = tensor->shape.rank - 1;
    for (int i = 0; i <= last; i++) {
        int source = i == last ? axis : i + (i >= axis);
        order[back ? source : i] = back ? i : source;
    }
    return tensor_permute(tensor, order);
}

static bool check_arguments(const struct op_call *call, int axis)
{
    const clamp_cross_entropy_opts *opts = call->attrs;
    struct shape logits = call->in[LOGITS]->shape, rows = shape_without(logits, axis);
    if (logits.rank == 0 || logits.dims[axis] == 0)
        return op_fail(call, "the logits need an axis with at least one class");
    if (!shape_equal(call->in[TARGET]->shape, rows))
        return op_fail(call, "with the classes on axis %d, the labels must be %s", axis,
                       SHAPE_TEXT(rows));
    if (!(opts->label_smoothing >= 0 && opts->label_smoothing <= 1))
        return op_fail(call, "label_smoothing must be from 0 to 1, not %g", opts->label_smoothing);
    if (opts->ignore_index < INT32_MIN || opts->ignore_index > INT32_MAX)
        return op_fail(call, "ignore_index must fit in i32, and %lld does not",
                       (long long)opts->ignore_index);
    if ((unsigned)opts->reduction > CLAMP_REDUCE_NONE)
        return op_fail(call, "%d is not a clamp_reduction", (int)opts->reduction);
    return true;
}

static void cross_entropy_forward(struct op_call *call)
{
    clamp_context *ctx = call->ctx;
    const clamp_cross_entropy_opts *opts = call->attrs;
    int axis;
    if (!find_class_axis(call, &axis) || !check_arguments(call, axis))
        return;

    clamp_tensor *logits = tensor_contiguous(move_class_axis(call->in[LOGITS], axis, false));
    clamp_tensor *labels = tensor_contiguous(call->in[TARGET]);
    int64_t rows = tensor_count(labels);
    clamp_tensor *stats = call->saved[STATS] = tensor_new(ctx, CLAMP_F32, SHAPE(rows, 4));
    LAUNCH(ctx, KERNEL("cross_entropy.cl", "cross_entropy_rows"), grid_teams(rows),
           arg_whole(stats), arg_tensor(logits), arg_tensor(labels),
           arg_int(tensor_dim(logits, -1)), arg_int(opts->ignore_index),
           arg_float(opts->label_smoothing), arg_fault_sink(ctx, "label"));

    if (opts->reduction == CLAMP_REDUCE_NONE) {
        clamp_tensor *losses = tensor_clone(tensor_slice(stats, 1, 2, 1, 1), call->dtype);
        call->out = tensor_reshape(losses, labels->shape);
        return;
    }
    call->out = tensor_new(ctx, call->dtype, SCALAR_SHAPE);
    call->saved[DIVISOR] = tensor_new(ctx, CLAMP_F32, SCALAR_SHAPE);
    LAUNCH(ctx, KERNEL("cross_entropy.cl", "cross_entropy_total"), grid_teams(1),
           arg_tensor(call->out), arg_whole(call->saved[DIVISOR]), arg_whole(stats), arg_int(rows),
           arg_int(opts->reduction == CLAMP_REDUCE_MEAN));
}

static void cross_entropy_backward(struct op_call *call)
{
    const clamp_cross_entropy_opts *opts = call->attrs;
    int axis;
    if (!grad_wanted(call, LOGITS) || !find_class_axis(call, &axis))
        return;
    clamp_tensor *logits = tensor_contiguous(move_class_axis(call->in[LOGITS], axis, false));
    clamp_tensor *labels = tensor_contiguous(call->in[TARGET]);
    clamp_tensor *grad = tensor_new(call->ctx, grad_dtype(call, LOGITS), logits->shape);
    LAUNCH(call->ctx, KERNEL("cross_entropy.cl", "cross_entropy_backward"),
           grid_teams(tensor_count(labels)), arg_tensor(grad), arg_tensor(logits),
           arg_tensor(labels), arg_tensor(tensor_contiguous(call->grad)),
           arg_whole(call->saved[STATS]), arg_tensor(call->saved[DIVISOR]),
           arg_int(tensor_dim(logits, -1)), arg_float(opts->label_smoothing));
    grad_add(call, LOGITS, move_class_axis(grad, axis, true));
}

static const struct op cross_entropy_op = {
    .name = "cross_entropy",
    .policy = OP_REDUCTION,
    .inputs = {{"logits", IN_FLOAT, ANY_GRAD}, {"target", IN_I32 | IN_U8, ANY_GRAD}},
    .forward = cross_entropy_forward,
    .backward = cross_entropy_backward,
};

clamp_tensor *clamp_cross_entropy(clamp_tensor *logits, clamp_tensor *target,
                                  const clamp_cross_entropy_opts *given)
{
    clamp_cross_entropy_opts opts = {CLAMP_CROSS_ENTROPY_DEFAULTS};
    options_read(clamp_tensor_context(logits), "clamp_cross_entropy", &opts, given);
    return DISPATCH(&cross_entropy_op, INPUTS(logits, target), ATTRS(opts));
}

const struct op *const cross_entropy_ops[] = {&cross_entropy_op, NULL};
