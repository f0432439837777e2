/* 3 x 3 convolutions on a CPU with a quarter of the multiplications: cl/conv/winograd_strips.cl
 * transforms tiles straight into CLBlast's layout, and one batched call does their 36 products.
 *
 * Only 16-bit ops come here. Their own rounding is hundreds of times what the transforms add, while
 * fp32 is the reference for diagnosis, and keeps a NaN within its own windows. */
#include "blas/backend.h"
#include "blas/clblast/packed.h"
#include "blas/parts.h"
#include "ops/conv/method.h"

#include "conv/winograd_types.h"

enum { MATRICES = WINOGRAD_SIDE * WINOGRAD_SIDE };

/* The most elements in each matrix of an operand. One that passes through the cache takes 4.7 MB in
 * all, and one that is kept for many products 38 MB. */
enum { STREAMED_AREA = 1 << 15, KEPT_AREA = 1 << 18 };

/* A tensor as tiles. */
struct tiles {
    int kind;
    clamp_tensor *planes; /* [images, channels, height, width], with contiguous planes */
    int64_t top, left, down, across;
};

struct range {
    int64_t start, length;
};

/* Each part's temporaries go when it ends. */
#define FOR_PARTS(ctx, name, total, most)                                                          \
    for (struct loop_part name = {{0, min64(most, total)}, scope_mark(ctx)};                       \
         (name).range.length > 0 && clamp_ok(ctx); next_part(ctx, &(name), total))
struct loop_part {
    struct range range;
    struct scope_mark mark;
};

static void next_part(clamp_context *ctx, struct loop_part *part, int64_t total)
{
    scope_unwind(ctx, part->mark);
    part->range.start += part->range.length;
    part->range.length = min64(part->range.length, total - part->range.start);
}

static int64_t channels_of(const struct tiles *tiles)
{
    return tensor_dim(tiles->planes, 1);
}

static int64_t count_of(const struct tiles *tiles)
{
    return tensor_dim(tiles->planes, 0) * tiles->down * tiles->across;
}

/* `image` is an as_planes view. Tensors that are written are contiguous, and so not copied. */
static clamp_tensor *with_four_axes(clamp_tensor *image)
{
    return tensor_reshape(tensor_contiguous(image),
                          SHAPE(tensor_dim(image, IMAGE_AXIS), tensor_dim(image, CHANNEL_AXIS),
                                tensor_dim(image, -2), tensor_dim(image, -1)));
}

static struct tiles output_tiles(clamp_tensor *image)
{
    return (struct tiles){WINOGRAD_OUTPUTS, with_four_axes(image),
                          .down = ceil_div(tensor_dim(image, -2), WINOGRAD_STEP),
                          .across = ceil_div(tensor_dim(image, -1), WINOGRAD_STEP)};
}

/* Those that `out` is made from. The padding is what makes up the difference in size. */
static struct tiles input_tiles(clamp_tensor *image, const struct tiles *out)
{
    int64_t top = tensor_dim(image, -2) - tensor_dim(out->planes, -2) - (WINOGRAD_TAPS - 1);
    int64_t left = tensor_dim(image, -1) - tensor_dim(out->planes, -1) - (WINOGRAD_TAPS - 1);
    return (struct tiles){WINOGRAD_INPUTS, with_four_axes(image), top / 2, left / 2, out->down,
                          out->across};
}

/* As channels, the outputs; or if flipped, for the input's gradient, the inputs. */
static struct tiles filter_tiles(const struct conv_args *args, int kind)
{
    clamp_tensor *planes =
        tensor_reshape(tensor_contiguous(args->weight),
                       SHAPE(tensor_dim(args->out, CHANNEL_AXIS),
                             tensor_dim(args->in, CHANNEL_AXIS), WINOGRAD_TAPS, WINOGRAD_TAPS));
    return (struct tiles){kind, kind == WINOGRAD_FILTERS ? tensor_transpose(planes, 0, 1) : planes,
                          .down = 1, .across = 1};
}

/* ---- Transforms. `matrices` is a packed [36, channels, tiles], stored in either order. ---- */

static struct winograd describe(const clamp_tensor *matrices, const clamp_tensor *planes,
                                const struct tiles *tiles, struct range taken)
{
    bool transposed = matrices->strides[2] != 1;
    int64_t reach = 1;
    for (int axis = 0; axis < planes->shape.rank; axis++)
        reach += (planes->shape.dims[axis] - 1) * planes->strides[axis];
    return (struct winograd){
        .kind = tiles->kind,
        .channels = (int)tensor_dim(planes, 1),
        .height = (int)tensor_dim(planes, 2),
        .width = (int)tensor_dim(planes, 3),
        .image_stride = (int)planes->strides[0],
        .channel_stride = (int)planes->strides[1],
        .reach = (int)reach,
        .top = (int)tiles->top,
        .left = (int)tiles->left,
        .down = (int)tiles->down,
        .across = (int)tiles->across,
        .first = (int)taken.start,
        .count = (int)taken.length,
        .rows = (int)tensor_dim(matrices, transposed ? 2 : 1),
        .columns = (int)tensor_dim(matrices, transposed ? 1 : 2),
        .transposed = transposed,
    };
}

/* A work-item finds its tiles once for all its rows, so it takes as many as leave the cores busy.
 */
static struct grid divide(const clamp_context *ctx, struct winograd *w)
{
    enum { ITEMS_PER_CORE = 8 };
    int64_t spans = w->rows * ceil_div(w->columns, WINOGRAD_COLUMNS);
    w->band = WINOGRAD_ROWS;
    while (w->band > 1 && spans / w->band / ITEMS_PER_CORE < ctx->device->info->compute_units)
        w->band /= 2;
    return grid_items(spans / w->band);
}

static void transform(clamp_tensor *matrices, const struct tiles *from, struct range channels,
                      struct range taken)
{
    clamp_tensor *planes = tensor_slice(from->planes, 1, channels.start, channels.length, 1);
    struct winograd w = describe(matrices, planes, from, taken);
    struct grid grid = divide(planes->ctx, &w);
    LAUNCH(planes->ctx, KERNEL("conv/winograd_strips.cl", "winograd_transform"), grid,
           arg_whole(matrices), arg_tensor(planes), ARG_STRUCT(w));
}

static void transform_back(const struct conv_args *args, const clamp_tensor *matrices,
                           const struct tiles *to, struct range channels, struct range taken)
{
    clamp_tensor *planes = tensor_slice(to->planes, 1, channels.start, channels.length, 1);
    struct winograd w = describe(matrices, planes, to, taken);
    struct grid grid = divide(planes->ctx, &w);
    LAUNCH(planes->ctx, KERNEL("conv/winograd_strips.cl", "winograd_transform_back"), grid,
           arg_tensor(planes), arg_whole(matrices),
           arg_tensor(args->bias ? tensor_slice(args->bias, 0, channels.start, channels.length, 1)
                                 : NULL),
           ARG_STRUCT(w), arg_int(args->accumulate));
}

/* Some channels and tiles as a product's m and k. */
static clamp_tensor *transformed_a(const struct tiles *from, struct range channels,
                                   struct range taken)
{
    clamp_context *ctx = from->planes->ctx;
    struct gemm_size size =
        packed_size(ctx, (struct gemm_size){.m = channels.length, .k = taken.length});
    clamp_tensor *a = packed_new_a(ctx, MATRICES, size.m, size.k);
    transform(a, from, channels, taken);
    return a;
}

/* All channels and some tiles as k and n, or the other way round. */
static clamp_tensor *transformed_b(const struct tiles *from, struct range taken, bool sums_tiles)
{
    clamp_context *ctx = from->planes->ctx;
    int64_t channels = channels_of(from);
    struct gemm_size size =
        packed_size(ctx, (struct gemm_size){.n = sums_tiles ? channels : taken.length,
                                            .k = sums_tiles ? taken.length : channels});
    clamp_tensor *b = packed_new(ctx, MATRICES, size.k, size.n);
    transform(sums_tiles ? tensor_transpose(b, 1, 2) : b, from, (struct range){0, channels}, taken);
    return b;
}

/* ---- The passes ---- */

/* How many of `total` lines to take at a time, if each has `length` elements. */
static int64_t part_length(int64_t total, int64_t length, int64_t area, int64_t multiple)
{
    return even_part(total, max64(area / length, multiple), multiple);
}

/* out[output][tile] = filters[output][input] @ in[input][tile]. The smaller operand is transformed
 * once and kept, and the other streams past it. */
static void convolve(const struct conv_args *args, clamp_tensor *to, clamp_tensor *from, int kind)
{
    clamp_context *ctx = to->ctx;
    struct tiles out = output_tiles(to), in = input_tiles(from, &out);
    struct tiles filters = filter_tiles(args, kind);
    if (!backend_prepare(ctx, BACKEND_clblast))
        return;
    struct gemm_size multiples = packed_multiples(ctx);
    const struct range inputs = {0, channels_of(&in)};
    int64_t m = channels_of(&out), n = count_of(&out), k = inputs.length;
    bool keeps_a = m <= n;
    int64_t kept_total = keeps_a ? m : n, streamed_total = keeps_a ? n : m;
    int64_t kept = part_length(kept_total, k, KEPT_AREA, keeps_a ? multiples.m : multiples.n);
    int64_t streamed = part_length(streamed_total, max64(k, kept), STREAMED_AREA,
                                   keeps_a ? multiples.n : multiples.m);

    FOR_PARTS (ctx, outer, kept_total, kept) {
        clamp_tensor *held = keeps_a ? transformed_a(&filters, outer.range, inputs)
                                     : transformed_b(&in, outer.range, false);
        FOR_PARTS (ctx, inner, streamed_total, streamed) {
            struct range outputs = (keeps_a ? outer : inner).range;
            struct range taken = (keeps_a ? inner : outer).range;
            clamp_tensor *a = keeps_a ? held : transformed_a(&filters, outputs, inputs);
            clamp_tensor *b = keeps_a ? transformed_b(&in, taken, false) : held;
            clamp_tensor *sums = packed_new(ctx, MATRICES, tensor_dim(a, 1), tensor_dim(b, 2));
            packed_multiply(&(struct gemm){sums, a, b, 1});
            transform_back(args, sums, &out, outputs, taken);
        }
    }
}

static void forward(const struct conv_args *args)
{
    convolve(args, args->out, args->in, WINOGRAD_FILTERS);
}

static void input_grad(const struct conv_args *args)
{
    convolve(args, args->in, args->out, WINOGRAD_FLIPPED_FILTERS);
}

/* filters[output][input] = out[output][tile] @ in^T[tile][input]. If one product takes all tiles,
 * `in` is kept; otherwise the sums are. */
static void weight_grad(const struct conv_args *args)
{
    clamp_context *ctx = args->out->ctx;
    struct tiles out = output_tiles(args->out), in = input_tiles(args->in, &out);
    struct tiles filters = filter_tiles(args, WINOGRAD_FILTERS);
    if (!backend_prepare(ctx, BACKEND_clblast))
        return;
    struct gemm_size multiples = packed_multiples(ctx);
    int64_t m = channels_of(&out), n = channels_of(&in), k = count_of(&out);
    int64_t depth = even_part(k, clblast_values(ctx)[DEPTH], multiples.k);
    clamp_tensor *held = depth == k ? transformed_b(&in, (struct range){0, k}, true) : NULL;
    int64_t band = part_length(m, max64(n, depth), held ? STREAMED_AREA : KEPT_AREA, multiples.m);

    FOR_PARTS (ctx, outputs, m, band) {
        struct gemm_size size = packed_size(ctx, (struct gemm_size){outputs.range.length, n});
        clamp_tensor *sums = packed_new(ctx, MATRICES, size.m, size.n);
        FOR_PARTS (ctx, taken, k, depth) {
            clamp_tensor *a = transformed_a(&out, outputs.range, taken.range);
            clamp_tensor *b = held ? held : transformed_b(&in, taken.range, true);
            packed_multiply(&(struct gemm){sums, a, b, 1, {.accumulate = taken.range.start > 0}});
        }
        transform_back(args, sums, &filters, outputs.range, (struct range){0, n});
    }
}

/* In multiply-adds, of which copying or transforming an element costs about a dozen. */
static bool saves_time(const struct conv_args *args)
{
    enum { MIN_CHANNELS = 16, MIN_TILES = 16, COPY_COST = 12 };
    const clamp_tensor *out = args->out;
    double inputs = (double)tensor_dim(args->in, CHANNEL_AXIS);
    double outputs = (double)tensor_dim(out, CHANNEL_AXIS), filters = inputs * outputs;
    double tiles =
        (double)(tensor_dim(out, IMAGE_AXIS) * ceil_div(tensor_dim(out, -2), WINOGRAD_STEP) *
                 ceil_div(tensor_dim(out, -1), WINOGRAD_STEP));
    if (inputs < MIN_CHANNELS || outputs < MIN_CHANNELS || tiles < MIN_TILES)
        return false;
    double positions = (double)tensor_count(out) / outputs;
    return MATRICES * (tiles * filters + COPY_COST * (tiles * (inputs + outputs) + filters)) <
           WINOGRAD_TAPS * WINOGRAD_TAPS * positions * (filters + COPY_COST * inputs);
}

static bool supports(clamp_context *ctx, const void *problem)
{
    const struct conv_args *args = problem;
    const struct window *window = &args->window;
    const clamp_tensor *operand = args->pass == CONV_WEIGHT_GRAD ? args->in : args->weight;
    bool fits = window->rank == 2 && tensor_dim(args->out, GROUP_AXIS) == 1;
    for (int axis = 1; axis < SPATIAL_AXES; axis++)
        fits &= window->kernel[axis] == WINOGRAD_TAPS && window->stride[axis] == 1 &&
                window->dilation[axis] == 1 && window->padding[axis] < WINOGRAD_TAPS;
    if (!fits || operand->dtype == CLAMP_F32 || !saves_time(args))
        return false;
    /* The bf16 instruction is quicker still, as it needs no transforms. */
    return operand->dtype != CLAMP_BF16 || !backend_prepare(ctx, BACKEND_x86);
}

const struct conv_method conv_winograd = {{CAP_CPU_KERNELS, supports},
                                          {forward, input_grad, weight_grad}};
