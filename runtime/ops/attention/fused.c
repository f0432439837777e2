/* Attention on a CPU, in memory that is linear in the length: see cl/attention/fused.cl. */
#include "ops/attention/method.h"
#include "ops/reduce/reduce.h"
#include "tensor/rounded.h"
#include "tensor/walk.h"

#include <string.h>

/* The result before it is rounded, unless one tile has all keys, and two numbers for each query. */
enum { FULL_OUT = SAVED, SOFTMAXES };

/* The most of a key's and a value's sizes together. Past this, a tile leaves the cache and matmul's
 * blocking wins. */
enum { MAX_SIZES = 1024 };

/* Work-items share out the jobs, and each has scratch memory of its own. With fewer of them, PoCL
 * loads its threads unevenly. */
enum { ITEMS_PER_CORE = 16 };

/* Backward splits heads to give each core a few jobs. Each part has a query's gradient of its own.
 */
enum { JOBS_PER_CORE = 4, MAX_BACKWARD_PARTS = 8 };

static struct heads heads_of(const struct attention_args *args)
{
    clamp_tensor *const *t = args->tensors;
    int width = args->ctx->device->shape.width;
    struct heads h = {
        .count = (int)shape_product(args->scores, 0, args->scores.rank - 2),
        .scale = (float)args->scale,
        .rows = args->rows,
        .query = matrices_of(t[QUERY]),
        .key = matrices_of(t[KEY]),
        .value = matrices_of(t[VALUE]),
        .mask = matrices_of(t[MASK]),
        .out = matrices_of(t[OUT_GRAD] ? t[OUT_GRAD] : t[OUT]),
        .full_out = matrices_of(t[FULL_OUT]),
        .key_grad = matrices_of(t[GRADS + KEY]),
        .value_grad = matrices_of(t[GRADS + VALUE]),
        .queries = (int)round_up(args->rows.queries, width),
        .tile = (int)min64(round_up(args->rows.keys, width), KEY_TILE),
        .size = (int)round_up(tensor_dim(t[KEY], -1), width),
        .value_size = (int)round_up(tensor_dim(t[VALUE], -1), width),
    };
    h.span = (int)min64(h.queries, QUERY_SPAN);
    h.pitch = h.tile | width; /* an odd number of cache lines, which spreads rows over the sets */
    return h;
}

static bool supports(clamp_context *ctx, const void *problem)
{
    (void)ctx;
    const struct attention_args *args = problem;
    return shape_count(args->scores) > 0 &&
           tensor_dim(args->tensors[KEY], -1) + tensor_dim(args->tensors[VALUE], -1) <= MAX_SIZES;
}

static struct kernel_id kernel_for(const struct device *device, const char *name)
{
    return (struct kernel_id){"attention/fused.cl", name,
                              device->native_float_width >= 16 ? PRELUDE("#define ROWS 8\n")
                                                               : PRELUDE("#define ROWS 4\n")};
}

/* A row for each work-item. */
static clamp_tensor *new_scratch(clamp_context *ctx, const struct heads *h)
{
    int64_t items = min64((int64_t)h->count * h->parts,
                          (int64_t)ITEMS_PER_CORE * ctx->device->info->compute_units);
    return tensor_new_for(ctx, CLAMP_F32, SHAPE(items, h->scratch_size), LIFETIME_SCRATCH);
}

static void forward(struct attention_args *args)
{
    clamp_context *ctx = args->ctx;
    clamp_tensor **t = args->tensors;
    if (args->recorded && args->rows.keys > KEY_TILE) {
        t[FULL_OUT] = tensor_new(ctx, CLAMP_F32, t[OUT]->shape);
        memcpy(t[FULL_OUT]->strides, t[OUT]->strides, sizeof t[OUT]->strides);
        tensor_note_rounded(t[OUT], t[FULL_OUT]);
    }
    if (args->recorded) {
        struct shape shape = t[OUT]->shape;
        shape.dims[shape.rank - 1] = 2;
        t[SOFTMAXES] = tensor_new(ctx, CLAMP_F32, shape);
    }
    if (!clamp_ok(ctx))
        return;
    struct heads h = heads_of(args);
    h.parts = (int)ceil_div(h.rows.queries, h.span);
    h.scratch_size = (h.tile + h.span) * (h.size + h.value_size) + (h.size + HEAD_BLOCK) * h.pitch;
    clamp_tensor *scratch = new_scratch(ctx, &h);
    LAUNCH(ctx, kernel_for(ctx->device, "attention_heads"), grid_items(tensor_dim(scratch, 0)),
           arg_tensor(t[OUT]), arg_tensor(t[FULL_OUT]), arg_tensor(t[SOFTMAXES]),
           arg_tensor(t[QUERY]), arg_tensor(t[KEY]), arg_tensor(t[VALUE]), arg_tensor(t[MASK]),
           arg_whole(scratch), ARG_STRUCT(h));
}

/* `sums` is [parts, heads, padded queries, padded size]. */
static void store_query_grad(clamp_tensor *grad, clamp_tensor *sums)
{
    int rank = grad->shape.rank;
    struct shape padded = grad->shape;
    padded.dims[rank - 2] = tensor_dim(sums, -2);
    padded.dims[rank - 1] = tensor_dim(sums, -1);
    if (tensor_dim(sums, 0) > 1)
        sums = reduce(sums, 1, REDUCE_SUM, 1, CLAMP_F32);
    sums = tensor_slice(tensor_reshape(sums, padded), rank - 2, 0, tensor_dim(grad, -2), 1);
    tensor_copy(grad, tensor_slice(sums, rank - 1, 0, tensor_dim(grad, -1), 1));
}

static void backward(const struct attention_args *args)
{
    clamp_context *ctx = args->ctx;
    clamp_tensor *const *t = args->tensors, *const *grads = &t[GRADS];
    struct heads h = heads_of(args);
    int64_t jobs = (int64_t)JOBS_PER_CORE * ctx->device->info->compute_units;
    h.parts = (int)min64(min64(ceil_div(jobs, h.count), MAX_BACKWARD_PARTS),
                         ceil_div(h.rows.keys, h.tile));
    h.scratch_size = (h.tile + h.pitch + HEAD_BLOCK) * (h.size + h.value_size) + h.tile * h.size +
                     HEAD_BLOCK * (h.value_size + 2 * h.pitch);
    clamp_tensor *query_sums =
        grads[QUERY] ? tensor_zeros(ctx, CLAMP_F32, SHAPE(h.parts, h.count, h.queries, h.size))
                     : NULL;
    clamp_tensor *score_grads = grads[MASK] ? tensor_zeros(ctx, CLAMP_F32, args->scores) : NULL;
    clamp_tensor *scratch = new_scratch(ctx, &h);
    LAUNCH(ctx, kernel_for(ctx->device, "attention_heads_backward"),
           grid_items(tensor_dim(scratch, 0)), arg_tensor(query_sums), arg_tensor(grads[KEY]),
           arg_tensor(grads[VALUE]), arg_tensor(score_grads), arg_tensor(t[OUT_GRAD]),
           arg_tensor(t[FULL_OUT]), arg_whole(t[SOFTMAXES]), arg_tensor(t[QUERY]),
           arg_tensor(t[KEY]), arg_tensor(t[VALUE]), arg_tensor(t[MASK]), arg_whole(scratch),
           ARG_STRUCT(h));
    if (query_sums)
        store_query_grad(grads[QUERY], query_sums);
    if (score_grads)
        attention_add_mask_gradient(grads[MASK], score_grads);
}

const struct attention_method attention_fused = {
    .method = {CAP_CPU_KERNELS, supports},
    .reads = READS_INPUTS,
    .any_length = true,
    .forward = forward,
    .backward = backward,
};
