#include "blas/x86/conv.h"

#include "blas/im2col/implicit.h"

#include "gemm/bf16_types.h"

#include <stdlib.h>

enum { LINE_WORDS = 16 }; /* in a line of the cache */

/* ---- Packing ---- */

static int64_t channel_pairs(const clamp_tensor *planes)
{
    return ceil_div(tensor_dim(planes, CHANNEL_AXIS), 2);
}

static struct dot_planes planes_of(const clamp_tensor *view)
{
    struct dot_planes planes = {
        .images = (int)tensor_dim(view, IMAGE_AXIS),
        .groups = (int)tensor_dim(view, GROUP_AXIS),
        .channels = (int)tensor_dim(view, CHANNEL_AXIS),
        .image_stride = (int)view->strides[IMAGE_AXIS],
        .group_stride = (int)view->strides[GROUP_AXIS],
        .channel_stride = (int)view->strides[CHANNEL_AXIS],
    };
    for (int axis = 0; axis < SPATIAL_AXES; axis++) {
        planes.size[axis] = (int)spatial_dim(view, axis);
        planes.stride[axis] = (int)view->strides[FIRST_SPATIAL_AXIS + axis];
    }
    return planes;
}

/* What the windows at `positions` cover along an axis. */
static int64_t extent(const struct window *window, const clamp_tensor *positions, int axis)
{
    return (spatial_dim(positions, axis) - 1) * window->stride[axis] +
           (window->kernel[axis] - 1) * llabs(window->dilation[axis]) + 1;
}

/* An odd number of lines, so that the planes spread over the cache's sets. */
static int64_t pitch_for(int64_t points)
{
    return (ceil_div(points, LINE_WORDS) | 1) * LINE_WORDS;
}

static struct dot_frame frame_of(const struct window *window, const clamp_tensor *positions)
{
    struct dot_frame frame;
    int64_t points = 1;
    for (int axis = 0; axis < SPATIAL_AXES; axis++) {
        int64_t reach = (window->kernel[axis] - 1) * window->dilation[axis];
        frame.origin[axis] = (int)(min64(reach, 0) - window->padding[axis]);
        frame.size[axis] = (int)extent(window, positions, axis);
        points *= frame.size[axis];
    }
    frame.pitch = (int)pitch_for(points);
    return frame;
}

static struct shape packed_image_shape(const clamp_tensor *image, int64_t pitch)
{
    return SHAPE(tensor_dim(image, GROUP_AXIS), tensor_dim(image, IMAGE_AXIS), channel_pairs(image),
                 pitch);
}

static clamp_tensor *pack_image(const clamp_tensor *image, struct dot_frame frame,
                                struct prelude prelude)
{
    struct shape shape = packed_image_shape(image, frame.pitch);
    clamp_tensor *words = tensor_new_for(image->ctx, CLAMP_I32, shape, LIFETIME_SCRATCH);
    struct dot_planes from = planes_of(image);
    LAUNCH(image->ctx, ((struct kernel_id){"gemm/conv_bf16.cl", "dot_pack_image", prelude}),
           grid_items(shape_product(shape, 0, 3)), arg_whole(words), arg_tensor(image),
           ARG_STRUCT(from), ARG_STRUCT(frame));
    return words;
}

static struct shape packed_filters_shape(const clamp_tensor *filters)
{
    return SHAPE(tensor_dim(filters, GROUP_AXIS),
                 ceil_div(tensor_dim(filters, IMAGE_AXIS), DOT_TILE_N), channel_pairs(filters),
                 plane_size(filters), DOT_TILE_N);
}

static bool has_contiguous_planes(const struct dot_planes *planes)
{
    for (int axis = SPATIAL_AXES - 1, stride = 1; axis >= 0; stride *= planes->size[axis--])
        if (planes->size[axis] > 1 && planes->stride[axis] != stride)
            return false;
    return true;
}

static clamp_tensor *pack_filters(const clamp_tensor *filters, struct prelude prelude)
{
    struct shape shape = packed_filters_shape(filters);
    clamp_tensor *words = tensor_new_for(filters->ctx, CLAMP_I32, shape, LIFETIME_SCRATCH);
    struct dot_planes from = planes_of(filters);
    LAUNCH(filters->ctx, ((struct kernel_id){"gemm/conv_bf16.cl", "dot_pack_filters", prelude}),
           grid_items(shape_product(shape, 0, 3)), arg_whole(words), arg_tensor(filters),
           ARG_STRUCT(from), arg_int(has_contiguous_planes(&from)));
    return words;
}

/* ---- Multiplying ---- */

static struct dot_windows windows_of(const struct window *window, struct dot_frame frame,
                                     const clamp_tensor *image)
{
    int64_t image_stride = channel_pairs(image) * frame.pitch;
    struct dot_windows windows = {
        .terms = index_space_of(window->kernel[0], window->kernel[1], window->kernel[2]),
        .point_stride[0] = (int)image_stride,
        .term_stride[0] = frame.pitch,
        .group_stride = (int)(tensor_dim(image, IMAGE_AXIS) * image_stride),
        .pairs = (int)(channel_pairs(image) * window_taps(window)),
    };
    for (int axis = SPATIAL_AXES - 1, stride = 1; axis >= 0; stride *= frame.size[axis--]) {
        windows.point_stride[1 + axis] = (int)(window->stride[axis] * stride);
        windows.term_stride[1 + axis] = (int)(window->dilation[axis] * stride);
        windows.first -= (int)(window->padding[axis] + frame.origin[axis]) * stride;
    }
    return windows;
}

/* Even shares of whole vectors, and several for each core. They do not change the order of sums. */
static int points_per_item(const clamp_context *ctx, int64_t points, int64_t channel_blocks)
{
    enum { ITEMS_PER_CORE = 4, VECTOR = 16 };
    int64_t wanted =
        ceil_div((int64_t)ITEMS_PER_CORE * ctx->device->info->compute_units, channel_blocks);
    int64_t shares = max64(wanted, ceil_div(points, DOT_CONV_POINTS));
    return (int)round_up(ceil_div(points, shares), VECTOR);
}

/* conv->gemm.out = conv->weights @ im2col(conv->gemm.b) */
static void slide(const struct phase *conv, struct prelude prelude)
{
    const struct gemm *gemm = &conv->gemm;
    clamp_context *ctx = gemm->a->ctx;
    if (!clamp_ok(ctx))
        return;
    if (window_taps(&conv->window) == 0) {
        gemm_run_without_terms(gemm);
        return;
    }
    struct scope_mark mark = scope_mark(ctx);
    struct dot_frame frame = frame_of(&conv->window, gemm->out);
    clamp_tensor *image = pack_image(gemm->b, frame, prelude);
    clamp_tensor *filters = pack_filters(conv->weights, prelude);

    struct destination to = destination_of_planes(gemm);
    struct dot_windows windows = windows_of(&conv->window, frame, gemm->b);
    int64_t groups = tensor_dim(gemm->out, GROUP_AXIS), points = point_count(gemm->out);
    int64_t blocks = groups * ceil_div(tensor_dim(gemm->out, CHANNEL_AXIS), DOT_CONV_CHANNELS);
    windows.share = points_per_item(ctx, points, blocks);
    LAUNCH(ctx, ((struct kernel_id){"gemm/conv_bf16.cl", "dot_multiply_windows", prelude}),
           grid_items(blocks * ceil_div(points, windows.share)), OUTPUT_ARGS(gemm, to.output),
           ARG_STRUCT(to.columns), ARG_STRUCT(windows), arg_whole(image), arg_whole(filters),
           arg_int(groups));
    scope_unwind(ctx, mark);
}

/* ---- The three passes, each as such a convolution ---- */

/* The weight's gradient slides the result's gradient over the input. Images and channels swap
 * places, and so do the stride and the dilation. */
static void as_weight_grad(struct phase *conv, const struct gemm *gemm)
{
    conv->gemm.out = filter_planes(gemm->out, gemm->window, true);
    if (gemm->epilogue.bias)
        conv->gemm.epilogue.bias = filter_planes(gemm->epilogue.bias, gemm->window, true);
    conv->gemm.b = tensor_transpose(gemm->b, IMAGE_AXIS, CHANNEL_AXIS);
    conv->weights = tensor_transpose(gemm->a, IMAGE_AXIS, CHANNEL_AXIS);
    for (int axis = 0; axis < SPATIAL_AXES; axis++) {
        conv->window.kernel[axis] = spatial_dim(gemm->a, axis);
        conv->window.stride[axis] = gemm->window->dilation[axis];
        conv->window.dilation[axis] = gemm->window->stride[axis];
    }
}

static int64_t part_count(const struct gemm *gemm)
{
    return gemm->im2col == IM2COL_OUT ? phase_count(gemm) : 1;
}

/* False if there is nothing to do for this part. */
static bool find_part(struct phase *conv, const struct gemm *gemm, int64_t index)
{
    if (gemm->im2col == IM2COL_OUT)
        return find_phase(conv, gemm, index) && clamp_ok(gemm->a->ctx);
    *conv = (struct phase){*gemm, *gemm->window};
    conv->gemm.window = &conv->window;
    if (gemm->im2col == IM2COL_B)
        conv->weights = weight_planes(gemm);
    else
        as_weight_grad(conv, gemm);
    return clamp_ok(gemm->a->ctx);
}

static bool suits(const struct phase *conv)
{
    enum { MOST_GROWTH = 4 };
    const clamp_tensor *image = conv->gemm.b, *out = conv->gemm.out;
    if (window_taps(&conv->window) == 0)
        return true;
    int64_t points = shape_count(SHAPE(extent(&conv->window, out, 0), extent(&conv->window, out, 1),
                                       extent(&conv->window, out, 2)));
    return tensor_dim(out, CHANNEL_AXIS) >= DOT_TILE_N / 2 &&
           plane_size(image) >= LINE_WORDS / MOST_GROWTH &&
           points <= MOST_GROWTH * plane_size(image) &&
           fits_a_buffer(out->ctx, CLAMP_I32, packed_image_shape(image, pitch_for(points))) &&
           fits_a_buffer(out->ctx, CLAMP_I32, packed_filters_shape(conv->weights));
}

bool x86_takes_implicitly(const struct gemm *gemm)
{
    struct scope_mark mark = scope_mark(gemm->a->ctx);
    bool takes = part_count(gemm) <= MAX_PHASES;
    for (int64_t index = 0; takes && index < part_count(gemm); index++) {
        struct phase conv;
        takes = !find_part(&conv, gemm, index) || suits(&conv);
    }
    scope_unwind(gemm->a->ctx, mark);
    return takes && clamp_ok(gemm->a->ctx);
}

void x86_convolve(const struct gemm *gemm, struct prelude prelude)
{
    for (int64_t index = 0; index < part_count(gemm); index++) {
        struct phase conv;
        if (find_part(&conv, gemm, index))
            slide(&conv, prelude);
    }
}
