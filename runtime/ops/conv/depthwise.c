/* Direct kernels, for one input and one output channel in each group. */
#include "ops/conv/method.h"
#include "ops/reduce/reduce.h"

static bool supports(clamp_context *ctx, const void *problem)
{
    const struct conv_args *args = problem;
    (void)ctx;
    return tensor_dim(args->in, CHANNEL_AXIS) == 1 && tensor_dim(args->out, CHANNEL_AXIS) == 1 &&
           tensor_count(args->in) > 0;
}

/* Forward and the input gradient are one kernel, run in either direction. */
static void gather(const struct conv_args *args)
{
    bool backward = args->pass == CONV_INPUT_GRAD;
    struct windows windows = {0};
    struct grid grid = window_grid(&args->window, args->in, args->out,
                                   backward ? TO_IMAGE : TO_POSITIONS, &windows);
    LAUNCH(args->out->ctx, KERNEL("conv/depthwise.cl", "depthwise_gather"), grid,
           ARG_STRUCT(windows), arg_tensor(backward ? args->in : args->out),
           arg_tensor(backward ? args->out : args->in),
           arg_tensor(tensor_clone(args->weight, CLAMP_F32)), arg_tensor(args->bias),
           arg_int(backward), arg_int(args->accumulate));
}

void conv_add_weight_parts(const struct conv_args *args, clamp_tensor *parts)
{
    clamp_tensor *sums =
        tensor_reshape(reduce(parts, 1, REDUCE_SUM, 1, CLAMP_F32), args->weight->shape);
    (args->accumulate ? tensor_accumulate : tensor_copy)(args->weight, sums);
}

static void weight_grad(const struct conv_args *args)
{
    clamp_context *ctx = args->out->ctx;
    struct windows windows = {0};
    struct grid grid = window_grid(&args->window, args->in, args->out, TO_TAPS, &windows);
    clamp_tensor *parts =
        tensor_new(ctx, CLAMP_F32, shape_with(args->weight->shape, 0, windows.spans));
    LAUNCH(ctx, KERNEL("conv/depthwise.cl", "depthwise_weight_parts"), grid, ARG_STRUCT(windows),
           arg_whole(parts), arg_tensor(args->in), arg_tensor(args->out));
    conv_add_weight_parts(args, parts);
}

const struct conv_method conv_depthwise = {{.supports = supports}, {gather, gather, weight_grad}};
