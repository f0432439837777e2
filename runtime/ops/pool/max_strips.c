/* Max pooling on a CPU, of contiguous images with a stride of 2 along rows. */
#include "ops/pool/method.h"

enum { ELEMENTS_PER_ITEM = 1 << 14 };

static bool supports_strips(clamp_context *ctx, const void *problem)
{
    (void)ctx;
    const struct pool_args *args = problem;
    return !grid_is_empty(args->grid) && args->kind == POOL_MAX && !args->accumulate &&
           args->windows.stride[3] == 2 && args->windows.positions.size[2] >= MIN_STRIP_ROWS &&
           tensor_is_contiguous(args->image);
}

/* The windows must be 2 x 2 and cover each plane exactly. */
static bool supports_2x2(clamp_context *ctx, const void *problem)
{
    if (!supports_strips(ctx, problem))
        return false;
    const struct windows *w = &((const struct pool_args *)problem)->windows;
    for (int axis = 1; axis < WINDOW_AXES; axis++) {
        int size = axis == 1 ? 1 : 2;
        if (w->taps[axis] != size || w->stride[axis] != size || w->padding[axis] != 0 ||
            w->dilation[axis] != 1 || w->image.size[axis] != size * w->positions.size[axis])
            return false;
    }
    return true;
}

/* A work-item takes whole planes. */
static void run(const struct pool_args *args, const char *kernel)
{
    struct windows w = args->windows;
    int64_t planes = shape_product(args->image->shape, 0, FIRST_SPATIAL_AXIS);
    w.image.reach = (int)tensor_count(args->image);
    w.positions.reach = (int)tensor_count(args->out);
    w.span = (int)min64(max64(ELEMENTS_PER_ITEM / (w.image.reach / planes), 1), planes);
    LAUNCH(args->out->ctx, KERNEL("pool/max_strips.cl", kernel),
           grid_items(ceil_div(planes, w.span)), ARG_STRUCT(w), arg_tensor(args->image),
           arg_tensor(args->out), arg_tensor(args->argmax));
}

static void forward_strips(const struct pool_args *args)
{
    run(args, "pool_forward_strips");
}

static void backward_strips(const struct pool_args *args)
{
    run(args, "pool_backward_strips");
}

static void forward_2x2(const struct pool_args *args)
{
    run(args, "pool_forward_2x2");
}

static void backward_2x2(const struct pool_args *args)
{
    run(args, "pool_backward_2x2");
}

const struct pool_method pool_max_strips = {
    {CAP_CPU_KERNELS, supports_strips}, forward_strips, backward_strips};
const struct pool_method pool_max_2x2 = {
    {CAP_CPU_KERNELS, supports_2x2}, forward_2x2, backward_2x2};
