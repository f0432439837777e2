/* Attention on a CPU, in one kernel that keeps a head's scores in the cache. */
#include "ops/attention/method.h"
#include "tensor/walk.h"

/* Past this, a head's keys and values leave the cache and matmul's blocking wins. */
enum { MAX_HEAD_ELEMENTS = 1 << 19 };

/* Work-items share out the heads, and each has scratch memory of its own. With fewer of them, PoCL
 * loads its threads unevenly. */
enum { ITEMS_PER_CORE = 16 };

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
        .query_grad = matrices_of(t[GRADS + QUERY]),
        .key_grad = matrices_of(t[GRADS + KEY]),
        .value_grad = matrices_of(t[GRADS + VALUE]),
        .keys = (int)round_up(args->rows.keys, width),
        .size = (int)round_up(tensor_dim(t[KEY], -1), width),
        .value_size = (int)round_up(tensor_dim(t[VALUE], -1), width),
    };
    h.pitch = h.keys | width; /* an odd number of cache lines, which spreads rows over the sets */
    h.scratch_size =
        (2 * h.pitch + HEAD_BLOCK) * (h.size + h.value_size) + 2 * HEAD_BLOCK * h.pitch;
    return h;
}

/* NULL for an input whose values backward does not need. */
static struct arg arg_values(const clamp_tensor *tensor)
{
    return arg_tensor(tensor->storage ? tensor : NULL);
}

static bool supports(clamp_context *ctx, const void *problem)
{
    (void)ctx;
    const struct attention_args *args = problem;
    int64_t sizes = tensor_dim(args->tensors[KEY], -1) + tensor_dim(args->tensors[VALUE], -1);
    return shape_count(args->scores) > 0 &&
           (args->rows.keys + HEAD_BLOCK) * (sizes + HEAD_BLOCK) <= MAX_HEAD_ELEMENTS;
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
    int64_t items = min64(h->count, (int64_t)ITEMS_PER_CORE * ctx->device->info->compute_units);
    return tensor_new_for(ctx, CLAMP_F32, SHAPE(items, h->scratch_size), LIFETIME_SCRATCH);
}

static void forward(struct attention_args *args)
{
    clamp_context *ctx = args->ctx;
    clamp_tensor *const *t = args->tensors;
    attention_save_weights(args);
    struct heads h = heads_of(args);
    clamp_tensor *scratch = new_scratch(ctx, &h);
    LAUNCH(ctx, kernel_for(ctx->device, "attention_heads"), grid_items(tensor_dim(scratch, 0)),
           arg_tensor(t[OUT]), arg_tensor(t[WEIGHTS]), arg_tensor(t[QUERY]), arg_tensor(t[KEY]),
           arg_tensor(t[VALUE]), arg_tensor(t[MASK]), arg_whole(scratch), ARG_STRUCT(h));
}

static void backward(const struct attention_args *args)
{
    clamp_context *ctx = args->ctx;
    clamp_tensor *const *t = args->tensors, *const *grads = &t[GRADS];
    if (grads[MASK]) { /* a sum over heads, which different work-items have here */
        attention_by_gemm.backward(args);
        return;
    }
    struct heads h = heads_of(args);
    clamp_tensor *scratch = new_scratch(ctx, &h);
    LAUNCH(ctx, kernel_for(ctx->device, "attention_heads_backward"),
           grid_items(tensor_dim(scratch, 0)), arg_tensor(grads[QUERY]), arg_tensor(grads[KEY]),
           arg_tensor(grads[VALUE]), arg_tensor(t[OUT_GRAD]), arg_tensor(t[WEIGHTS]),
           arg_values(t[QUERY]), arg_values(t[KEY]), arg_tensor(t[VALUE]), arg_whole(scratch),
           ARG_STRUCT(h));
}

const struct attention_method attention_fused = {
    .method = {CAP_CPU_KERNELS, supports},
    .reads = READS_INPUT(VALUE),
    .forward = forward,
    .backward = backward,
};
