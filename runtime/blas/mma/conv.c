/* Convolutions as implicit GEMMs. Both operands are packed channels last, and the kernel gathers
 * the im2col view as it loads it. Terms are ordered by tap and then by channel. */
#include "blas/im2col/implicit.h"
#include "blas/mma/product.h"

static int64_t padded_channels(const clamp_tensor *planes)
{
    return round_up(tensor_dim(planes, CHANNEL_AXIS), MMA_CHUNK);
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

/* out = weights @ im2col(b), where `gemm` has the epilogue, and b is packed unless product->b is
 * set already. */
static void slide(struct mma_product *product, struct mma_program program, const struct gemm *gemm,
                  const clamp_tensor *weights)
{
    if (!clamp_ok(weights->ctx))
        return;
    product->to = destination_of_planes(gemm);
    product->windows = gather_of(gemm->window, gemm->b, gemm->out);
    product->batches = tensor_dim(weights, GROUP_AXIS);
    product->k = window_taps(gemm->window) * padded_channels(weights);
    pack(product, weights, product->b ? NULL : gemm->b);
    product->a = tensor_reshape(tensor_alias(product->a),
                                SHAPE(product->batches, tensor_dim(weights, 0), product->k));
    mma_multiply(product, program);
}

static void input_grad(const struct gemm *gemm, struct mma_program program)
{
    struct mma_product product = {0};
    for (int64_t index = 0; index < phase_count(gemm); index++) {
        struct phase phase;
        if (find_phase(&phase, gemm, index))
            slide(&product, program, &phase.gemm, phase.weights);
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

bool mma_takes_implicitly(const struct gemm *gemm)
{
    const clamp_context *ctx = gemm->out->ctx;
    bool for_weights = gemm->im2col == IM2COL_B_TRANSPOSED;
    const clamp_tensor *other = for_weights ? gemm->a : gemm->out;
    struct shape weights = SHAPE(tensor_dim(other, GROUP_AXIS), tensor_dim(other, CHANNEL_AXIS),
                                 window_taps(gemm->window), padded_channels(gemm->b));
    return (gemm->im2col != IM2COL_OUT || phase_count(gemm) <= MAX_PHASES) &&
           fits_a_buffer(ctx, CLAMP_F16, packed_shape(gemm->b)) &&
           fits_a_buffer(ctx, CLAMP_F16, weights) &&
           (!for_weights || fits_a_buffer(ctx, CLAMP_F16, packed_shape(gemm->a)));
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
