#include "blas/im2col/implicit.h"

int64_t spatial_dim(const clamp_tensor *planes, int axis)
{
    return tensor_dim(planes, FIRST_SPATIAL_AXIS + axis);
}

int64_t plane_size(const clamp_tensor *planes)
{
    return shape_product(planes->shape, FIRST_SPATIAL_AXIS, planes->shape.rank);
}

int64_t point_count(const clamp_tensor *planes)
{
    return tensor_dim(planes, IMAGE_AXIS) * plane_size(planes);
}

struct index_space point_space(const clamp_tensor *planes)
{
    return index_space_of(spatial_dim(planes, 0), spatial_dim(planes, 1), spatial_dim(planes, 2));
}

void point_strides(int strides[4], const clamp_tensor *planes)
{
    strides[0] = (int)planes->strides[IMAGE_AXIS];
    for (int axis = 0; axis < SPATIAL_AXES; axis++)
        strides[1 + axis] = (int)planes->strides[FIRST_SPATIAL_AXIS + axis];
}

clamp_tensor *filter_planes(const clamp_tensor *w, const struct window *window,
                            bool inputs_are_images)
{
    const int64_t *kernel = window->kernel;
    struct shape shape =
        SHAPE(tensor_dim(w, 0), tensor_dim(w, 1), tensor_dim(w, 2) / window_taps(window), kernel[0],
              kernel[1], kernel[2]);
    return tensor_permute(tensor_reshape(tensor_alias(w), shape), inputs_are_images
                                                                      ? (int[]){2, 0, 1, 3, 4, 5}
                                                                      : (int[]){1, 0, 2, 3, 4, 5});
}

clamp_tensor *weight_planes(const struct gemm *gemm)
{
    bool forward = gemm->im2col == IM2COL_B;
    return filter_planes(forward ? gemm->a : tensor_transpose(gemm->a, 1, 2), gemm->window,
                         !forward);
}

/* A matrix for each group, with a row for each channel and a column for each point. */
static struct matrices planes_as_matrices(const clamp_tensor *planes, int strides[4])
{
    if (!planes)
        return (struct matrices){0};
    point_strides(strides, planes);
    return (struct matrices){(int)tensor_dim(planes, CHANNEL_AXIS), (int)point_count(planes),
                             (int)planes->strides[CHANNEL_AXIS],
                             .batch_size = {(int)tensor_dim(planes, GROUP_AXIS), 1, 1, 1},
                             .batch_stride = {(int)planes->strides[GROUP_AXIS]}};
}

struct destination destination_of_planes(const struct gemm *gemm)
{
    struct destination to = {
        gemm, gemm_output_of(gemm), {point_space(gemm->out), (int)spatial_dim(gemm->out, 2)}};
    to.output.out = planes_as_matrices(gemm->out, to.columns.out_stride);
    to.output.bias = planes_as_matrices(gemm->epilogue.bias, to.columns.bias_stride);
    return to;
}

bool fits_a_buffer(const clamp_context *ctx, clamp_dtype dtype, struct shape shape)
{
    int64_t count = shape_count(shape);
    return count <= CLAMP_MAX_ELEMENTS &&
           (uint64_t)count * clamp_dtype_size(dtype) < ctx->device->info->max_allocation_bytes;
}

/* ---- Phases ---- */

static int64_t phases_along(const struct gemm *gemm, int axis)
{
    return min64(gemm->window->stride[axis], spatial_dim(gemm->out, axis));
}

int64_t phase_count(const struct gemm *gemm)
{
    return phases_along(gemm, 0) * phases_along(gemm, 1) * phases_along(gemm, 2);
}

static int64_t common_divisor(int64_t a, int64_t b)
{
    return b == 0 ? a : common_divisor(b, a % b);
}

/* Narrows the result, the window and the weights to one phase along an axis. */
static clamp_tensor *take_phase(struct gemm *part, struct window *window, clamp_tensor *weights,
                                int axis, int64_t phase)
{
    int along = FIRST_SPATIAL_AXIS + axis;
    int64_t stride = window->stride[axis], dilation = window->dilation[axis];
    int64_t count = ceil_div(spatial_dim(part->out, axis) - phase, stride);
    part->out = tensor_slice(part->out, along, phase, count, stride);
    if (part->epilogue.bias)
        part->epilogue.bias = tensor_slice(part->epilogue.bias, along, phase, count, stride);

    int64_t start = phase + window->padding[axis], first = 0;
    int64_t step = stride / common_divisor(stride, dilation);
    while (first < window->kernel[axis] && (start - first * dilation) % stride != 0)
        first++;
    window->kernel[axis] = ceil_div(window->kernel[axis] - first, step);
    window->padding[axis] = (first * dilation - start) / stride;
    window->dilation[axis] = -dilation * step / stride;
    window->stride[axis] = 1;
    return tensor_slice(weights, along, first, window->kernel[axis], step);
}

bool find_phase(struct phase *phase, const struct gemm *gemm, int64_t index)
{
    *phase = (struct phase){*gemm, *gemm->window, weight_planes(gemm)};
    phase->gemm.window = &phase->window;
    for (int axis = 0; axis < SPATIAL_AXES; axis++) {
        int64_t phases = phases_along(gemm, axis);
        phase->weights =
            take_phase(&phase->gemm, &phase->window, phase->weights, axis, index % phases);
        index /= phases;
    }
    return window_taps(&phase->window) > 0 || !gemm->epilogue.accumulate || gemm->epilogue.bias;
}
