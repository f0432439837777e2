#include "blas/im2col/im2col.h"
#include "ops/conv/window.h"
#include "ops/families.h"

#include <clamp/ops/conv.h>

/* A contiguous [batch, channels * taps, positions] as columns. */
static struct columns as_columns(clamp_tensor *patches, const struct window *window,
                                 struct shape positions)
{
    int channel_axis = positions.rank - 3;
    int64_t taps = window_taps(window);
    struct shape shape = positions;
    shape.dims[channel_axis] *= taps;
    clamp_tensor *rows = tensor_reshape(patches, shape);
    clamp_tensor *first_taps =
        tensor_slice(rows, channel_axis, 0, positions.dims[channel_axis], taps);
    return (struct columns){as_planes(first_taps, 2, 1), tensor_dim(patches, -1)};
}

static void unfold_forward(struct op_call *call)
{
    const struct window *window = call->attrs;
    struct shape positions;
    if (!window_positions(call, window, &positions))
        return;
    struct shape shape = shape_without(positions, positions.rank - 1);
    shape.dims[shape.rank - 2] =
        shape_count(SHAPE(tensor_dim(call->in[0], -3), window_taps(window)));
    shape.dims[shape.rank - 1] = shape_product(positions, positions.rank - 2, positions.rank);
    call->out = tensor_new(call->ctx, call->dtype, shape);
    if (clamp_ok(call->ctx) && shape_count(shape) > 0)
        im2col(window, as_planes(call->in[0], 2, 1), as_columns(call->out, window, positions));
}

static void unfold_backward(struct op_call *call)
{
    const struct window *window = call->attrs;
    struct shape positions;
    if (!grad_wanted(call, 0) || !window_positions(call, window, &positions))
        return;
    bool accumulate;
    clamp_tensor *total = grad_total(call, 0, &accumulate);
    if (tensor_count(call->grad) > 0)
        col2im(window, as_planes(total, 2, 1),
               as_columns(tensor_contiguous(call->grad), window, positions), accumulate);
}

static const struct op unfold_op = {
    .name = "unfold",
    .policy = OP_PLAIN,
    .inputs = {{"input", IN_FLOAT}},
    .forward = unfold_forward,
    .backward = unfold_backward,
};

clamp_tensor *clamp_unfold(clamp_tensor *x, clamp_dims kernel, const clamp_unfold_opts *given)
{
    clamp_context *ctx = clamp_tensor_context(x);
    clamp_unfold_opts opts = {CLAMP_UNFOLD_DEFAULTS};
    struct window window;
    options_read(ctx, "clamp_unfold", &opts, given);
    window_read(ctx, unfold_op.name, 2,
                (struct window_settings){kernel, opts.stride, opts.padding, opts.dilation},
                &window);
    return DISPATCH(&unfold_op, INPUTS(x), ATTRS(window));
}

const struct op *const unfold_ops[] = {&unfold_op, NULL};
