/* Convolutions as implicit GEMMs. Both operands are packed channels last, and the kernel gathers
 * the im2col view as it loads it. Terms are ordered by tap and then by channel. */
#include "blas/mma/product.h"

/* The input's gradient takes a launch for each phase of the stride. */
enum { MAX_PHASES = 16 };

static int64_t spatial_dim(const clamp_tensor *planes, int axis)
{
    return tensor_dim(planes, FIRST_SPATIAL_AXIS + axis);
}

static int64_t point_count(const clamp_tensor *planes)
{
    return tensor_dim(planes, IMAGE_AXIS) *
           shape_product(planes->shape, FIRST_SPATIAL_AXIS, planes->shape.rank);
}

static struct index_space point_space(const clamp_tensor *planes)
{
    return index_space_of(spatial_dim(planes, 0), spatial_dim(planes, 1), spatial_dim(planes, 2));
}

/* Along the images, z, y and x. */
static void point_strides(int strides[4], const clamp_tensor *planes)
{
    strides[0] = (int)planes->strides[IMAGE_AXIS];
    for (int axis = 0; axis < SPATIAL_AXES; axis++)
        strides[1 + axis] = (int)planes->strides[FIRST_SPATIAL_AXIS + axis];
}

static int64_t padded_channels(const clamp_tensor *planes)
{
    return round_up(tensor_dim(planes, CHANNEL_AXIS), MMA_CHUNK);
}

/* The weights of a forward pass or of the input's gradient, with the product's rows as images and
 * the taps as points. */
static clamp_tensor *weight_planes(const struct gemm *gemm)
{
    const int64_t *kernel = gemm->window->kernel;
    bool forward = gemm->im2col == IM2COL_B;
    clamp_tensor *w = forward ? tensor_alias(gemm->a) : tensor_transpose(gemm->a, 1, 2);
    w = tensor_reshape(w, SHAPE(tensor_dim(w, 0), tensor_dim(w, 1),
                                tensor_dim(w, 2) / window_taps(gemm->window), kernel[0], kernel[1],
                                kernel[2]));
    return tensor_permute(w, forward ? (int[]){1, 0, 2, 3, 4, 5} : (int[]){2, 0, 1, 3, 4, 5});
}

/* ---- Packing ---- */

static struct shape packed_shape(const clamp_tensor *planes)
{
    return SHAPE(tensor_dim(planes, GROUP_AXIS), point_count(planes), padded_channels(planes));
}

/* Gives room for the packed planes. NULL gives no work. */
static clamp_tensor *plan_packing(const clamp_tensor *planes, struct mma_packing *job)
{
    *job = (struct mma_packing){0};
    if (!planes)
        return NULL;
    struct shape shape = packed_shape(planes);
    *job = (struct mma_packing){
        .space = point_space(planes),
        .group_stride = (int)planes->strides[GROUP_AXIS],
        .channel_stride = (int)planes->strides[CHANNEL_AXIS],
        .points = (int)shape.dims[1],
        .channels = (int)tensor_dim(planes, CHANNEL_AXIS),
        .chunks = (int)(shape.dims[2] / MMA_CHUNK),
    };
    job->work_groups = (int)(shape.dims[0] * ceil_div(job->points, MMA_PACK_POINTS) *
                             ceil_div(job->chunks, MMA_PACK_CHUNKS));
    point_strides(job->stride, planes);
    return tensor_new_for(planes->ctx, planes->dtype, shape, LIFETIME_SCRATCH);
}

/* Sets the product's operands to these, packed in one launch. If `b` is NULL, b stays as it is. */
static void pack(struct mma_product *product, const clamp_tensor *a, const clamp_tensor *b)
{
    struct mma_packing first, second;
    product->a = plan_packing(a, &first);
    const clamp_tensor *packed_b = plan_packing(b, &second);
    product->b = b ? packed_b : product->b;
    struct kernel_id kernel = {"gemm/mma_pack.cl", "mma_pack",
                               .local_size = MMA_PACK_POINTS * MMA_PACK_CHUNKS};
    LAUNCH(a->ctx, kernel, grid_groups((int64_t)first.work_groups + second.work_groups),
           arg_whole(product->a), arg_tensor(a), ARG_STRUCT(first),
           b ? arg_whole(packed_b) : arg_buffer(NULL), arg_tensor(b), ARG_STRUCT(second));
}

/* ---- Geometry ---- */

/* Here a padding or a dilation may be negative. */
static struct mma_gather gather_of(const struct window *window, const clamp_tensor *image,
                                   const clamp_tensor *positions)
{
    struct mma_gather gather = {
        .positions = point_space(positions),
        .terms = index_space_of(window->kernel[1], window->kernel[2],
                                padded_channels(image) / MMA_CHUNK),
        .channels = (int)padded_channels(image),
    };
    for (int axis = 0; axis < SPATIAL_AXES; axis++) {
        gather.size[axis] = (int)spatial_dim(image, axis);
        gather.stride[axis] = (int)window->stride[axis];
        gather.origin[axis] = (int)-window->padding[axis];
        gather.dilation[axis] = (int)window->dilation[axis];
    }
    return gather;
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

/* out = weights @ im2col(b), where `gemm` has the epilogue, and b is packed unless product->b is
 * set already. */
static void slide(struct mma_product *product, struct mma_program program, const struct gemm *gemm,
                  const clamp_tensor *weights)
{
    if (!clamp_ok(weights->ctx))
        return;
    struct destination *to = &product->to;
    *to = (struct destination){
        gemm, gemm_output_of(gemm), {point_space(gemm->out), (int)spatial_dim(gemm->out, 2)}};
    to->output.out = planes_as_matrices(gemm->out, to->columns.out_stride);
    to->output.bias = planes_as_matrices(gemm->epilogue.bias, to->columns.bias_stride);
    product->windows = gather_of(gemm->window, gemm->b, gemm->out);
    product->batches = tensor_dim(weights, GROUP_AXIS);
    product->k = window_taps(gemm->window) * padded_channels(weights);
    pack(product, weights, product->b ? NULL : gemm->b);
    product->a = tensor_reshape(tensor_alias(product->a),
                                SHAPE(product->batches, tensor_dim(weights, 0), product->k));
    mma_multiply(product, program);
}

/* ---- The input's gradient ----
 *
 * The elements whose coordinates leave the same remainders by the strides are a phase. They are
 * touched by the same taps, so each phase is a convolution of its own, with a stride of 1. */

static int64_t phases_along(const struct gemm *gemm, int axis)
{
    return min64(gemm->window->stride[axis], spatial_dim(gemm->out, axis));
}

static int64_t phase_count(const struct gemm *gemm)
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

static void input_grad(const struct gemm *gemm, struct mma_program program)
{
    struct mma_product product = {0};
    bool only_adds = gemm->epilogue.accumulate && !gemm->epilogue.bias;
    for (int64_t phase = 0; phase < phase_count(gemm); phase++) {
        struct window window = *gemm->window;
        struct gemm part = *gemm;
        clamp_tensor *weights = weight_planes(gemm);
        part.window = &window;
        for (int64_t axis = 0, rest = phase; axis < SPATIAL_AXES; axis++) {
            int64_t phases = phases_along(gemm, (int)axis);
            weights = take_phase(&part, &window, weights, (int)axis, rest % phases);
            rest /= phases;
        }
        if (window_taps(&window) > 0 || !only_adds)
            slide(&product, program, &part, weights);
    }
}

/* ---- The weight's gradient, whose columns go from [tap][padded channel] to [channel][tap] ---- */

static void weight_grad(const struct gemm *gemm, struct mma_program program)
{
    int64_t taps = window_taps(gemm->window), channels = padded_channels(gemm->b);
    struct mma_product product = {.to = destination_of(gemm),
                                  .windows = gather_of(gemm->window, gemm->b, gemm->a),
                                  .batches = tensor_dim(gemm->a, GROUP_AXIS),
                                  .k = point_count(gemm->a)};
    struct gemm_output *output = &product.to.output;
    int out = output->out.column_stride, bias = output->bias.column_stride;
    output->out.columns = (int)(taps * channels);
    product.to.columns = (struct column_map){index_space_of(1, taps, channels),
                                             (int)tensor_dim(gemm->b, CHANNEL_AXIS),
                                             {0, 0, out, (int)(taps * out)},
                                             {0, 0, bias, (int)(taps * bias)}};
    pack(&product, gemm->a, gemm->b);
    mma_multiply(&product, program);
}

/* With the padding, and for the input's gradient that of an average phase. */
static struct gemm_size implicit_size(const struct gemm *gemm)
{
    int64_t terms = window_taps(gemm->window) * padded_channels(gemm->b);
    if (gemm->im2col == IM2COL_B_TRANSPOSED)
        return (struct gemm_size){tensor_dim(gemm->a, CHANNEL_AXIS), terms, point_count(gemm->a)};
    int64_t phases = gemm->im2col == IM2COL_OUT ? phase_count(gemm) : 1;
    return (struct gemm_size){tensor_dim(gemm->out, CHANNEL_AXIS),
                              ceil_div(point_count(gemm->out), phases), terms / phases};
}

static bool fits_a_buffer(const clamp_context *ctx, struct shape shape)
{
    int64_t count = shape_count(shape);
    return count <= CLAMP_MAX_ELEMENTS &&
           (uint64_t)count * sizeof(uint16_t) < ctx->device->info->max_allocation_bytes;
}

bool mma_takes_implicitly(const struct gemm *gemm)
{
    const clamp_context *ctx = gemm->out->ctx;
    bool for_weights = gemm->im2col == IM2COL_B_TRANSPOSED;
    const clamp_tensor *other = for_weights ? gemm->a : gemm->out;
    struct shape weights = SHAPE(tensor_dim(other, GROUP_AXIS), tensor_dim(other, CHANNEL_AXIS),
                                 window_taps(gemm->window), padded_channels(gemm->b));
    return (gemm->im2col != IM2COL_OUT || phase_count(gemm) <= MAX_PHASES) &&
           fits_a_buffer(ctx, packed_shape(gemm->b)) && fits_a_buffer(ctx, weights) &&
           (!for_weights || fits_a_buffer(ctx, packed_shape(gemm->a)));
}

void mma_convolve(const struct gemm *gemm, bool emulated)
{
    bool for_weights = gemm->im2col == IM2COL_B_TRANSPOSED;
    struct mma_program program = {
        MMA_GEMM, MMA_B_GATHERED | for_weights * (MMA_A_TRANSPOSED | MMA_B_TRANSPOSED), emulated};
    if (!mma_choose_program(&program, gemm, implicit_size(gemm), tensor_dim(gemm->b, GROUP_AXIS)))
        return;
    if (for_weights)
        weight_grad(gemm, program);
    else if (gemm->im2col == IM2COL_OUT)
        input_grad(gemm, program);
    else
        slide(&(struct mma_product){0}, program, gemm, weight_planes(gemm));
}
