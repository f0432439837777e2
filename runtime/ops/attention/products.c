/* Attention as matrix products, a few heads at a time. */
#include "blas/gemm.h"
#include "ops/attention/method.h"
#include "ops/reduce/reduce.h"
#include "tensor/walk.h"

/* Scores in a piece, unless one matrix has more. On a CPU they should stay in cache. */
enum { CPU_SCORES = 1 << 18, GPU_SCORES = 1 << 24 };

/* Calls `work` on pieces that cover this one, in order. */
static void for_pieces(const struct piece *piece, void (*work)(const struct piece *piece))
{
    clamp_context *ctx = piece->ctx;
    struct shape shape = piece->scores;
    int64_t limit = ctx->device->shape.for_cpu ? CPU_SCORES : GPU_SCORES;
    int axis = 0;
    while (axis < shape.rank - 2 && shape.dims[axis] == 1)
        axis++;
    if (!clamp_ok(ctx))
        return;
    if (axis == shape.rank - 2 || shape_count(shape) <= limit) {
        work(piece);
        return;
    }

    int64_t each = shape_product(shape, axis + 1, shape.rank), step = max64(limit / each, 1);
    for (int64_t start = 0; start < shape.dims[axis] && clamp_ok(ctx); start += step) {
        struct scope_mark mark = scope_mark(ctx);
        struct piece part = *piece;
        part.scores.dims[axis] = min64(step, shape.dims[axis] - start);
        part.rows.first += (int)(start * each);
        for (int i = 0; i < PIECE_TENSORS; i++)
            if (part.tensors[i] && part.tensors[i]->shape.dims[axis] != 1)
                part.tensors[i] =
                    tensor_slice(part.tensors[i], axis, start, part.scores.dims[axis], 1);
        for_pieces(&part, work);
        scope_unwind(ctx, mark);
    }
}

static struct grid grid_of_rows(const struct piece *piece)
{
    return grid_groups(shape_product(piece->scores, 0, piece->scores.rank - 1));
}

static clamp_tensor *new_scratch(const struct piece *piece, clamp_dtype dtype)
{
    return tensor_new_for(piece->ctx, dtype, piece->scores, LIFETIME_SCRATCH);
}

/* Room for the weights after dropout. NULL if there is no dropout. */
static clamp_tensor *new_dropped(const struct piece *piece)
{
    return piece->rows.dropout.p > 0 ? new_scratch(piece, piece->dtype) : NULL;
}

static clamp_tensor *transposed(const clamp_tensor *matrices)
{
    return tensor_transpose(matrices, -1, -2);
}

static void attend(const struct piece *piece)
{
    clamp_tensor *const *t = piece->tensors;
    clamp_tensor *scores = new_scratch(piece, CLAMP_F32), *dropped = new_dropped(piece);
    GEMM(.out = scores, .a = t[QUERY], .b = transposed(t[KEY]), .factor = piece->scale);

    clamp_tensor *weights = t[WEIGHTS] || dropped ? t[WEIGHTS] : new_scratch(piece, piece->dtype);
    struct matrices mask_layout = matrices_of(t[MASK]);
    LAUNCH(piece->ctx, KERNEL("attention/softmax.cl", "attention_weigh"), grid_of_rows(piece),
           arg_tensor(weights), arg_tensor(dropped), arg_whole(scores), arg_tensor(t[MASK]),
           ARG_STRUCT(mask_layout), ARG_STRUCT(piece->rows));
    GEMM(.out = t[OUT], .a = dropped ? dropped : weights, .b = t[VALUE]);
}

static void add_mask_gradient(clamp_tensor *total, clamp_tensor *score_grads)
{
    axis_set axes = 0;
    for (int axis = 0; axis < total->shape.rank; axis++)
        if (total->shape.dims[axis] != score_grads->shape.dims[axis])
            axes |= 1u << axis;
    tensor_accumulate(total,
                      axes ? reduce(score_grads, axes, REDUCE_SUM, 1, CLAMP_F32) : score_grads);
}

static void attend_backward(const struct piece *piece)
{
    clamp_tensor *const *t = piece->tensors, *const *grads = &t[GRADS];
    clamp_tensor *weight_grads = new_scratch(piece, CLAMP_F32), *dropped = new_dropped(piece);
    GEMM(.out = weight_grads, .a = t[OUT], .b = transposed(t[VALUE]));

    /* In the op's type, as the operands of its products are, unless a mask sums them. */
    bool in_place = piece->dtype == CLAMP_F32 || grads[MASK];
    clamp_tensor *score_grads = in_place ? weight_grads : new_scratch(piece, piece->dtype);
    LAUNCH(piece->ctx, KERNEL("attention/softmax.cl", "attention_backward"), grid_of_rows(piece),
           arg_tensor(score_grads), arg_tensor(dropped), arg_whole(weight_grads),
           arg_tensor(t[WEIGHTS]), ARG_STRUCT(piece->rows));

    double scale = piece->scale;
    if (grads[QUERY])
        GEMM(.out = grads[QUERY], .a = score_grads, .b = t[KEY], .factor = scale);
    if (grads[KEY])
        GEMM(.out = grads[KEY], .a = transposed(score_grads), .b = t[QUERY], .factor = scale);
    if (grads[VALUE])
        GEMM(.out = grads[VALUE], .a = transposed(dropped ? dropped : t[WEIGHTS]), .b = t[OUT]);
    if (grads[MASK])
        add_mask_gradient(grads[MASK], score_grads);
}

void attend_by_products(const struct piece *whole, bool backward)
{
    for_pieces(whole, backward ? attend_backward : attend);
}
