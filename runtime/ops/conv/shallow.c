#include "ops/conv/method.h"

bool conv_is_shallow(const struct conv_plan *plan, const clamp_tensor *in,
                     const clamp_tensor *positions)
{
    return plan->in.dims[CHANNEL_AXIS] <= SHALLOW_TERMS / plan->taps &&
           window_suits_strips(&plan->window, in, positions);
}

static int64_t bands_in(const struct conv_plan *plan)
{
    const int64_t *sizes = &plan->out.dims[FIRST_SPATIAL_AXIS];
    return plan->out.dims[IMAGE_AXIS] * sizes[0] * ceil_div(sizes[1], SHALLOW_ROWS);
}

static void forward(const struct conv_plan *plan, clamp_tensor *out, const clamp_tensor *in,
                    const clamp_tensor *weight, const clamp_tensor *bias)
{
    struct windows windows = {0};
    window_grid(&plan->window, in, out, TO_POSITIONS, &windows);
    LAUNCH(out->ctx, KERNEL("conv/shallow_strips.cl", "conv_shallow_forward"),
           grid_items(bands_in(plan) * plan->groups), ARG_STRUCT(windows), arg_tensor(out),
           arg_tensor(in), arg_int(plan->outputs), arg_whole(tensor_clone(weight, CLAMP_F32)),
           arg_tensor(bias));
}

static void weight_grad(const struct conv_plan *plan, clamp_tensor *total, const clamp_tensor *grad,
                        const clamp_tensor *in, bool accumulate)
{
    struct windows windows = {0};
    window_grid(&plan->window, in, grad, TO_POSITIONS, &windows);
    clamp_tensor *parts =
        tensor_new(total->ctx, CLAMP_F32, shape_with(total->shape, 0, bands_in(plan)));
    LAUNCH(total->ctx, KERNEL("conv/shallow_strips.cl", "conv_shallow_weight_parts"),
           grid_items(bands_in(plan) * plan->groups), ARG_STRUCT(windows), arg_tensor(grad),
           arg_tensor(in), arg_int(plan->outputs), arg_whole(parts));
    conv_add_weight_parts(total, parts, accumulate);
}

const struct conv_method conv_shallow = {forward, NULL, weight_grad};
