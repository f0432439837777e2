/* Attention on any device: two GEMMs with a softmax between them. Scores are fp32, and exist for
 * only a few heads at a time. */
#include "blas/gemm.h"
#include "ops/attention/method.h"
#include "ops/reduce/reduce.h"
#include "tensor/walk.h"

/* The softmax's result, [batch..., queries, keys], spares backward a product and the exponentials.
 */
enum { WEIGHTS = SAVED };

/* Calls `work` on slices that cover the batch, in order. Each has at most a tile of scores, unless
 * one head has more. */
static void for_batch_slices(const struct attention_args *args,
                             void (*work)(const struct attention_args *args))
{
    clamp_context *ctx = args->ctx;
    struct shape shape = args->scores;
    int64_t limit = ctx->device->shape.tile_elements;
    int axis = 0;
    while (axis < shape.rank - 2 && shape.dims[axis] == 1)
        axis++;
    if (!clamp_ok(ctx))
        return;
    if (axis == shape.rank - 2 || shape_count(shape) <= limit) {
        work(args);
        return;
    }

    int64_t each = shape_product(shape, axis + 1, shape.rank), step = max64(limit / each, 1);
    for (int64_t start = 0; start < shape.dims[axis] && clamp_ok(ctx); start += step) {
        struct scope_mark mark = scope_mark(ctx);
        struct attention_args part = *args;
        part.scores.dims[axis] = min64(step, shape.dims[axis] - start);
        part.rows.first += (int)(start * each);
        for (int i = 0; i < ATTENTION_TENSORS; i++)
            if (part.tensors[i] && part.tensors[i]->shape.dims[axis] != 1)
                part.tensors[i] =
                    tensor_slice(part.tensors[i], axis, start, part.scores.dims[axis], 1);
        for_batch_slices(&part, work);
        scope_unwind(ctx, mark);
    }
}

static struct grid grid_of_rows(const struct attention_args *args)
{
    return grid_groups(shape_product(args->scores, 0, args->scores.rank - 1));
}

static clamp_tensor *new_scratch(const struct attention_args *args, clamp_dtype dtype)
{
    return tensor_new_for(args->ctx, dtype, args->scores, LIFETIME_SCRATCH);
}

/* Room for the weights after dropout. NULL if there is no dropout. */
static clamp_tensor *new_dropped(const struct attention_args *args)
{
    return args->rows.dropout.p > 0 ? new_scratch(args, args->dtype) : NULL;
}

static clamp_tensor *transposed(const clamp_tensor *matrices)
{
    return tensor_transpose(matrices, -1, -2);
}

static void forward_slice(const struct attention_args *args)
{
    clamp_tensor *const *t = args->tensors;
    clamp_tensor *scores = new_scratch(args, CLAMP_F32), *dropped = new_dropped(args);
    GEMM(.out = scores, .a = t[QUERY], .b = transposed(t[KEY]), .alpha = args->scale);

    clamp_tensor *weights = t[WEIGHTS] || dropped ? t[WEIGHTS] : new_scratch(args, args->dtype);
    struct matrices mask_layout = matrices_of(t[MASK]);
    LAUNCH(args->ctx, KERNEL("attention/softmax.cl", "attention_weights"), grid_of_rows(args),
           arg_tensor(weights), arg_tensor(dropped), arg_whole(scores), arg_tensor(t[MASK]),
           ARG_STRUCT(mask_layout), ARG_STRUCT(args->rows));
    GEMM(.out = t[OUT], .a = dropped ? dropped : weights, .b = t[VALUE]);
}

void attention_add_mask_gradient(clamp_tensor *total, clamp_tensor *score_grads)
{
    axis_set axes = 0;
    for (int axis = 0; axis < total->shape.rank; axis++)
        if (total->shape.dims[axis] != score_grads->shape.dims[axis])
            axes |= 1u << axis;
    tensor_accumulate(total,
                      axes ? reduce(score_grads, axes, REDUCE_SUM, 1, CLAMP_F32) : score_grads);
}

static void backward_slice(const struct attention_args *args)
{
    clamp_tensor *const *t = args->tensors, *const *grads = &t[GRADS];
    clamp_tensor *weight_grads = new_scratch(args, CLAMP_F32), *dropped = new_dropped(args);
    GEMM(.out = weight_grads, .a = t[OUT_GRAD], .b = transposed(t[VALUE]));

    /* In the op's type, as the operands of its products are, unless a mask sums them. */
    bool in_place = args->dtype == CLAMP_F32 || grads[MASK];
    clamp_tensor *score_grads = in_place ? weight_grads : new_scratch(args, args->dtype);
    LAUNCH(args->ctx, KERNEL("attention/softmax.cl", "attention_score_grads"), grid_of_rows(args),
           arg_tensor(score_grads), arg_tensor(dropped), arg_whole(weight_grads),
           arg_tensor(t[WEIGHTS]), ARG_STRUCT(args->rows));

    double scale = args->scale;
    if (grads[QUERY])
        GEMM(.out = grads[QUERY], .a = score_grads, .b = t[KEY], .alpha = scale);
    if (grads[KEY])
        GEMM(.out = grads[KEY], .a = transposed(score_grads), .b = t[QUERY], .alpha = scale);
    if (grads[VALUE])
        GEMM(.out = grads[VALUE], .a = transposed(dropped ? dropped : t[WEIGHTS]),
             .b = t[OUT_GRAD]);
    if (grads[MASK])
        attention_add_mask_gradient(grads[MASK], score_grads);
}

static void forward(struct attention_args *args)
{
    if (args->recorded)
        args->tensors[WEIGHTS] = tensor_new(args->ctx, args->dtype, args->scores);
    for_batch_slices(args, forward_slice);
}

static void backward(const struct attention_args *args)
{
    for_batch_slices(args, backward_slice);
}

const struct attention_method attention_by_gemm = {
    .reads = READS_INPUT(VALUE),
    .forward = forward,
    .backward = backward,
};
