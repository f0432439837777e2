/* Direct kernels for a CPU, where each output has only a few terms and a product would be mostly
 * padding. There is no input gradient, as such a layer usually comes first. */
#include "ops/conv/method.h"

static bool supports(clamp_context *ctx, const void *problem)
{
    const struct conv_args *args = problem;
    (void)ctx;
    return args->pass != CONV_INPUT_GRAD && tensor_count(args->out) > 0 &&
           tensor_dim(args->weight, -1) <= SHALLOW_TERMS &&
           window_suits_strips(&args->window, args->in, args->out, 1);
}

static int64_t bands_in(const clamp_tensor *out)
{
    return tensor_dim(out, IMAGE_AXIS) * tensor_dim(out, -3) *
           ceil_div(tensor_dim(out, -2), SHALLOW_ROWS);
}

/* A work-item takes one band of rows of one group. */
static struct grid divide(const struct conv_args *args, struct windows *windows)
{
    window_grid(&args->window, args->in, args->out, TO_POSITIONS, windows);
    return grid_items(bands_in(args->out) * tensor_dim(args->out, GROUP_AXIS));
}

static void forward(const struct conv_args *args)
{
    struct windows windows = {0};
    struct grid grid = divide(args, &windows);
    LAUNCH(args->out->ctx, KERNEL("conv/shallow_strips.cl", "conv_shallow_forward"), grid,
           ARG_STRUCT(windows), arg_tensor(args->out), arg_tensor(args->in),
           arg_int(tensor_dim(args->out, CHANNEL_AXIS)),
           arg_whole(tensor_clone(args->weight, CLAMP_F32)), arg_tensor(args->bias));
}

static void weight_grad(const struct conv_args *args)
{
    clamp_context *ctx = args->out->ctx;
    struct windows windows = {0};
    struct grid grid = divide(args, &windows);
    clamp_tensor *parts =
        tensor_new(ctx, CLAMP_F32, shape_with(args->weight->shape, 0, bands_in(args->out)));
    LAUNCH(ctx, KERNEL("conv/shallow_strips.cl", "conv_shallow_weight_parts"), grid,
           ARG_STRUCT(windows), arg_tensor(args->out), arg_tensor(args->in),
           arg_int(tensor_dim(args->out, CHANNEL_AXIS)), arg_whole(parts));
    conv_add_weight_parts(args, parts);
}

const struct conv_method conv_shallow = {{CAP_CPU_KERNELS, supports}, {forward, NULL, weight_grad}};
