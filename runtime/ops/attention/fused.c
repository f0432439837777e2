/* The host's side of cl/attention/fused.cl. */
#include "ops/attention/method.h"
#include "tensor/walk.h"

/* Past this, a head's keys and values leave the cache and matmul's blocking wins. */
enum { MAX_HEAD_ELEMENTS = 1 << 19 };

/* Each has scratch memory of its own, and takes every so many heads. With fewer, PoCL deals them
 * out unevenly. */
enum { ITEMS_PER_CORE = 16 };

static struct heads heads_of(const struct piece *whole)
{
    clamp_tensor *const *t = whole->tensors;
    int width = whole->ctx->device->shape.width;
    struct heads h = {
        .count = (int)shape_product(whole->scores, 0, whole->scores.rank - 2),
        .scale = (float)whole->scale,
        .rows = whole->rows,
        .query = matrices_of(t[QUERY]),
        .key = matrices_of(t[KEY]),
        .value = matrices_of(t[VALUE]),
        .mask = matrices_of(t[MASK]),
        .out = matrices_of(t[OUT]),
        .query_grad = matrices_of(t[GRADS + QUERY]),
        .key_grad = matrices_of(t[GRADS + KEY]),
        .value_grad = matrices_of(t[GRADS + VALUE]),
        .keys = (int)round_up(whole->rows.keys, width),
        .size = (int)round_up(tensor_dim(t[KEY], -1), width),
        .value_size = (int)round_up(tensor_dim(t[VALUE], -1), width),
    };
    h.pitch = h.keys | width; /* an odd number of cache lines, which spreads rows over the sets */
    h.room = (2 * h.pitch + HEAD_BLOCK) * (h.size + h.value_size) + 2 * HEAD_BLOCK * h.pitch;
    return h;
}

/* NULL for an input whose values backward does not need. */
static struct arg arg_values(const clamp_tensor *tensor)
{
    return arg_tensor(tensor->storage ? tensor : NULL);
}

bool attend_fused(const struct piece *whole, bool backward)
{
    clamp_context *ctx = whole->ctx;
    clamp_tensor *const *t = whole->tensors, *const *grads = &t[GRADS];
    int64_t sizes = tensor_dim(t[KEY], -1) + tensor_dim(t[VALUE], -1);
    if (!ctx->device->shape.for_cpu || grads[MASK] || shape_count(whole->scores) == 0 ||
        (whole->rows.keys + HEAD_BLOCK) * (sizes + HEAD_BLOCK) > MAX_HEAD_ELEMENTS)
        return false;

    struct heads h = heads_of(whole);
    int64_t items = min64(h.count, (int64_t)ITEMS_PER_CORE * ctx->device->info->compute_units);
    clamp_tensor *scratch = tensor_new_for(ctx, CLAMP_F32, SHAPE(items, h.room), LIFETIME_SCRATCH);
    struct kernel_id kernel = {"attention/fused.cl",
                               backward ? "attention_heads_backward" : "attention_heads",
                               ctx->device->native_float_width >= 16 ? PRELUDE("#define ROWS 8\n")
                                                                     : PRELUDE("#define ROWS 4\n")};
    if (backward)
        LAUNCH(ctx, kernel, grid_items(items), arg_tensor(grads[QUERY]), arg_tensor(grads[KEY]),
               arg_tensor(grads[VALUE]), arg_tensor(t[OUT]), arg_tensor(t[WEIGHTS]),
               arg_values(t[QUERY]), arg_values(t[KEY]), arg_tensor(t[VALUE]), arg_whole(scratch),
               ARG_STRUCT(h));
    else
        LAUNCH(ctx, kernel, grid_items(items), arg_tensor(t[OUT]), arg_tensor(t[WEIGHTS]),
               arg_tensor(t[QUERY]), arg_tensor(t[KEY]), arg_tensor(t[VALUE]), arg_tensor(t[MASK]),
               arg_whole(scratch), ARG_STRUCT(h));
    return true;
}
