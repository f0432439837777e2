#include "blas/im2col/im2col.h"

/* Divides the work anew, for cl/conv/im2col_strips.cl. */
static struct grid divide_into_strips(struct windows *w)
{
    enum { ELEMENTS_PER_ITEM = 1 << 13 };
    const struct side *image = &w->image, *positions = &w->positions;
    int64_t taps = (int64_t)w->taps[1] * w->taps[2] * w->taps[3];
    int64_t each = taps * positions->size[1] * positions->size[2] * positions->size[3];
    w->span = (int)max64(min64(ELEMENTS_PER_ITEM / max64(each, 1), image->size[0]), 1);
    w->spans = (int)ceil_div(image->size[0], w->span);
    return grid_items((int64_t)w->channels * w->spans);
}

/* A window of one element that takes in the whole image is a copy, unless it transposes. */
static bool only_copies(const struct window *window, const clamp_tensor *image,
                        const clamp_tensor *positions)
{
    bool copies = clamp_ok(image->ctx) && shape_equal(image->shape, positions->shape) &&
                  positions->strides[CHANNEL_AXIS] != 1;
    for (int axis = 0; axis < SPATIAL_AXES; axis++)
        copies &= window->kernel[axis] == 1 && window->stride[axis] == 1 && !window->padding[axis];
    return copies;
}

struct plan {
    struct windows windows;
    struct grid grid;
    bool in_strips;
};

static struct plan plan_of(const struct window *window, const clamp_tensor *image,
                           const clamp_tensor *positions, enum window_direction direction)
{
    struct plan plan = {0};
    plan.grid = window_grid(window, image, positions, direction, &plan.windows);
    plan.in_strips =
        window_suits_strips(window, image, positions, direction == TO_POSITIONS ? 2 : 1);
    if (plan.in_strips)
        plan.grid = divide_into_strips(&plan.windows);
    return plan;
}

void im2col(const struct window *window, const clamp_tensor *image, struct columns columns)
{
    if (only_copies(window, image, columns.positions)) {
        tensor_copy(columns.positions, image);
        return;
    }
    struct plan plan = plan_of(window, image, columns.positions, TO_POSITIONS);
    struct kernel_id kernel = plan.in_strips ? KERNEL("conv/im2col_strips.cl", "im2col_strips")
                                             : KERNEL("conv/im2col.cl", "im2col");
    LAUNCH(image->ctx, kernel, plan.grid, ARG_STRUCT(plan.windows), arg_tensor(image),
           arg_tensor(columns.positions), arg_int(columns.tap_stride));
}

void col2im(const struct window *window, clamp_tensor *image, struct columns columns,
            bool accumulate)
{
    if (only_copies(window, image, columns.positions)) {
        (accumulate ? tensor_accumulate : tensor_copy)(image, columns.positions);
        return;
    }
    struct plan plan = plan_of(window, image, columns.positions, TO_IMAGE);
    struct kernel_id kernel = plan.in_strips ? KERNEL("conv/im2col_strips.cl", "col2im_strips")
                                             : KERNEL("conv/im2col.cl", "col2im");
    LAUNCH(image->ctx, kernel, plan.grid, ARG_STRUCT(plan.windows), arg_tensor(image),
           arg_tensor(columns.positions), arg_int(columns.tap_stride), arg_int(accumulate));
}
