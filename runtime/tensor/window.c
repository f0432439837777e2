#include "tensor/window.h"

const struct window POINT_WINDOW = {SPATIAL_AXES, .kernel = {1, 1, 1}, .stride = {1, 1, 1},
                                    .dilation = {1, 1, 1}};

int64_t window_taps(const struct window *window)
{
    return shape_count(SHAPE(window->kernel[0], window->kernel[1], window->kernel[2]));
}

clamp_tensor *as_planes(const clamp_tensor *tensor, int rank, int64_t groups)
{
    clamp_tensor *planes = tensor_alias(tensor);
    if (!clamp_ok(tensor->ctx))
        return planes;
    int channel_axis = tensor->shape.rank - rank - 1;
    int64_t channels = tensor->shape.dims[channel_axis] / groups;
    planes->shape = SHAPE(channel_axis > 0 ? tensor->shape.dims[0] : 1, groups, channels, 1, 1, 1);
    planes->strides[IMAGE_AXIS] = tensor->strides[0];
    planes->strides[CHANNEL_AXIS] = tensor->strides[channel_axis];
    planes->strides[GROUP_AXIS] = groups > 1 ? channels * tensor->strides[channel_axis] : 0;
    for (int back = 1; back <= SPATIAL_AXES; back++) {
        int from = tensor->shape.rank - back, to = planes->shape.rank - back;
        planes->shape.dims[to] = back <= rank ? tensor->shape.dims[from] : 1;
        planes->strides[to] = back <= rank ? tensor->strides[from] : 0;
    }
    return planes;
}

static struct side side_of(const clamp_tensor *planes)
{
    struct side side = {.group_stride = (int)planes->strides[GROUP_AXIS],
                        .channel_stride = (int)planes->strides[CHANNEL_AXIS],
                        .reach = 1};
    for (int axis = 0; axis < WINDOW_AXES; axis++) {
        int from = axis == 0 ? IMAGE_AXIS : FIRST_SPATIAL_AXIS + axis - 1;
        side.size[axis] = (int)planes->shape.dims[from];
        side.stride[axis] = (int)planes->strides[from];
        side.reach += (side.size[axis] - 1) * side.stride[axis];
    }
    return side;
}

/* Spans that leave a sum for each tap grow with the taps, so that those sums take little room. */
static int64_t vectors_per_span(const struct kernel_shape *shape, enum window_direction direction,
                                int64_t taps)
{
    enum { FEWEST_SUMMED = 32, MOST_SUMMED = 1024 };
    return direction == TO_TAPS ? min64(max64(taps, FEWEST_SUMMED), MOST_SUMMED)
                                : max64(1, shape->span / taps);
}

struct grid window_grid(const struct window *window, const clamp_tensor *image,
                        const clamp_tensor *positions, enum window_direction direction,
                        struct windows *w)
{
    if (!clamp_ok(image->ctx) || tensor_count(image) == 0)
        return grid_items(0);
    *w = (struct windows){
        .image = side_of(image),
        .positions = side_of(positions),
        .channels = (int)shape_product(image->shape, GROUP_AXIS, FIRST_SPATIAL_AXIS),
        .channels_per_group = (int)image->shape.dims[CHANNEL_AXIS],
        .points = 1,
    };
    int64_t phases = 1;
    for (int axis = 0; axis < WINDOW_AXES; axis++) {
        const struct window *along = axis == 0 ? &POINT_WINDOW : window;
        int from = axis == 0 ? 0 : axis - 1, size = w->image.size[axis];
        int stride = w->stride[axis] = (int)along->stride[from];
        w->taps[axis] = (int)along->kernel[from];
        w->padding[axis] = (int)along->padding[from];
        w->dilation[axis] = (int)along->dilation[from];
        w->grid[axis] =
            direction == TO_IMAGE ? (int)ceil_div(size, stride) : w->positions.size[axis];
        w->phases[axis] = direction == TO_IMAGE ? (int)min64(size, stride) : 1;
        w->points *= w->grid[axis];
        phases *= w->phases[axis];
    }

    const struct kernel_shape *shape = &image->ctx->device->shape;
    int width = shape->for_cpu ? WINDOW_CPU_WIDTH : WINDOW_GPU_WIDTH;
    w->span = width * (int)vectors_per_span(shape, direction, window_taps(window));
    w->spans = (int)ceil_div(w->points, w->span);
    return grid_items(phases * w->spans * ceil_div(w->channels, width));
}

bool window_suits_strips(const struct window *window, const clamp_tensor *image,
                         const clamp_tensor *positions, int max_stride)
{
    enum { ROW_AXIS = FIRST_SPATIAL_AXIS + SPATIAL_AXES - 1 };
    return clamp_ok(image->ctx) && image->ctx->device->shape.for_cpu && tensor_count(image) > 0 &&
           window->stride[SPATIAL_AXES - 1] <= max_stride && image->strides[ROW_AXIS] == 1 &&
           positions->strides[ROW_AXIS] == 1 &&
           min64(tensor_dim(image, -1), tensor_dim(positions, -1)) >= WINDOW_CPU_WIDTH &&
           tensor_dim(positions, -2) >= MIN_STRIP_ROWS;
}
