#include "ops/conv/method.h"
#include "ops/reduce/reduce.h"

static void gather(const struct conv_plan *plan, enum window_direction direction, clamp_tensor *out,
                   const clamp_tensor *in, const clamp_tensor *weight, const clamp_tensor *bias,
                   bool accumulate)
{
    bool backward = direction == TO_IMAGE;
    struct windows windows;
    struct grid grid =
        window_grid(&plan->window, backward ? out : in, backward ? in : out, direction, &windows);
    LAUNCH(out->ctx, KERNEL("conv/depthwise.cl", "depthwise_gather"), grid, ARG_STRUCT(windows),
           arg_tensor(out), arg_tensor(in), arg_tensor(tensor_clone(weight, CLAMP_F32)),
           arg_tensor(bias), arg_int(backward), arg_int(accumulate));
}

static void forward(const struct conv_plan *plan, clamp_tensor *out, const clamp_tensor *in,
                    const clamp_tensor *weight, const clamp_tensor *bias)
{
    gather(plan, TO_POSITIONS, out, in, weight, bias, false);
}

static void input_grad(const struct conv_plan *plan, clamp_tensor *total, const clamp_tensor *grad,
                       const clamp_tensor *weight, bool accumulate)
{
    gather(plan, TO_IMAGE, total, grad, weight, NULL, accumulate);
}

void conv_add_weight_parts(clamp_tensor *total, clamp_tensor *parts, bool accumulate)
{
    clamp_tensor *sums = tensor_reshape(reduce(parts, 1, REDUCE_SUM, 1, CLAMP_F32), total->shape);
    (accumulate ? tensor_accumulate : tensor_copy)(total, sums);
}

static void weight_grad(const struct conv_plan *plan, clamp_tensor *total, const clamp_tensor *grad,
                        const clamp_tensor *in, bool accumulate)
{
    struct windows windows = {0};
    struct grid grid = window_grid(&plan->window, in, grad, TO_TAPS, &windows);
    clamp_tensor *parts =
        tensor_new(total->ctx, CLAMP_F32, SHAPE(windows.spans, plan->groups, 1, plan->taps));
    LAUNCH(total->ctx, KERNEL("conv/depthwise.cl", "depthwise_weight_parts"), grid,
           ARG_STRUCT(windows), arg_whole(parts), arg_tensor(in), arg_tensor(grad));
    conv_add_weight_parts(total, parts, accumulate);
}

const struct conv_method conv_depthwise = {forward, input_grad, weight_grad};
