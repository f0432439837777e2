/* Scaled dot-product attention. Scores are fp32 and exist for only a few matrices at a time.
 * Backward keeps the weights in the op's type, which spares it a product and the exponentials. */
#include "blas/gemm.h"
#include "ops/dropout.h"
#include "ops/families.h"
#include "ops/fold.h"

#include "attention_types.h"

#include <clamp/ops/attention.h>

#include <float.h>
#include <math.h>

/* The op's inputs, and then the other tensors that are cut up with them. */
enum { QUERY, KEY, VALUE, MASK, INPUT_COUNT };
enum { WEIGHTS = INPUT_COUNT, OUT, GRADS, PIECE_TENSORS = GRADS + INPUT_COUNT };

enum { SAVED_WEIGHTS };

/* Scores in a piece, unless one matrix has more. On a CPU they should stay in cache. */
enum { CPU_SCORES = 1 << 18, GPU_SCORES = 1 << 24 };

struct attention_attrs {
    double scale;
    struct dropout_mask dropout;
    bool causal;
};

/* Some of the batch. Its tensors have the scores' rank, and are NULL where not needed. In backward,
 * OUT is the result's gradient and GRADS + i is input i's. */
struct piece {
    const struct op_call *call;
    struct shape scores; /* [batch..., queries, keys] */
    int64_t first;       /* the index of its first score among all */
    clamp_tensor *tensors[PIECE_TENSORS];
};

static struct shape with_matrix(struct shape shape, int64_t rows, int64_t columns)
{
    shape.dims[shape.rank - 2] = rows;
    shape.dims[shape.rank - 1] = columns;
    return shape;
}

static bool find_scores_shape(const struct op_call *call, struct shape *scores)
{
    clamp_tensor *const *in = call->in;
    *scores = SHAPE(1, 1);
    for (int i = QUERY; i <= VALUE; i++) {
        if (in[i]->shape.rank < 2)
            return op_fail(call, "the %s must be [..., length, size]", call->op->inputs[i].name);
        if (!shape_broadcast(*scores, with_matrix(in[i]->shape, 1, 1), scores))
            return op_fail(call, "the batch and head axes do not broadcast");
    }
    *scores = with_matrix(*scores, tensor_dim(in[QUERY], -2), tensor_dim(in[KEY], -2));
    if (tensor_dim(in[QUERY], -1) != tensor_dim(in[KEY], -1))
        return op_fail(call, "the query and the key must have the same last size");
    if (tensor_dim(in[KEY], -2) != tensor_dim(in[VALUE], -2))
        return op_fail(call, "the key and the value must have the same length");
    if (in[MASK] && !shape_broadcasts_to(in[MASK]->shape, *scores))
        return op_fail(call, "the mask must broadcast to the scores' shape, %s",
                       SHAPE_TEXT(*scores));
    return shape_check(call->ctx, *scores);
}

static bool whole_batch(const struct op_call *call, struct piece *whole)
{
    *whole = (struct piece){.call = call};
    if (!find_scores_shape(call, &whole->scores))
        return false;
    for (int i = QUERY; i <= VALUE; i++) {
        const clamp_tensor *input = call->in[i];
        whole->tensors[i] = tensor_expand(
            input, with_matrix(whole->scores, tensor_dim(input, -2), tensor_dim(input, -1)));
    }
    return clamp_ok(call->ctx);
}

/* Calls `work` on pieces that cover this one, in order. */
static void for_pieces(const struct piece *piece, void (*work)(const struct piece *piece))
{
    clamp_context *ctx = piece->call->ctx;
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
        part.first += start * each;
        for (int i = 0; i < PIECE_TENSORS; i++)
            if (part.tensors[i] && part.tensors[i]->shape.dims[axis] != 1)
                part.tensors[i] =
                    tensor_slice(part.tensors[i], axis, start, part.scores.dims[axis], 1);
        for_pieces(&part, work);
        scope_unwind(ctx, mark);
    }
}

/* A dense tensor whose axes but the last lie in memory in the order that `model` has them in. So if
 * the heads were split off by a view, they can be joined by one. */
static clamp_tensor *new_ordered_like(const clamp_tensor *model, clamp_dtype dtype,
                                      struct shape shape)
{
    clamp_tensor *tensor = tensor_new(model->ctx, dtype, shape);
    int last = tensor->shape.rank - 1;
    for (int axis = 0; axis < last; axis++)
        if (model->strides[axis] == 0 && shape.dims[axis] > 1)
            return tensor; /* a broadcast has no order to follow */

    for (int axis = 0; axis < last; axis++) {
        tensor->strides[axis] = max64(shape.dims[last], 1);
        for (int other = 0; other < last; other++) {
            int64_t own = model->strides[axis], others = model->strides[other];
            if (others < own || (others == own && other > axis))
                tensor->strides[axis] *= max64(shape.dims[other], 1);
        }
    }
    return tensor;
}

static double scale_of(const struct op_call *call)
{
    const struct attention_attrs *attrs = call->attrs;
    int64_t size = max64(tensor_dim(call->in[QUERY], -1), 1);
    return attrs->scale != 0 ? attrs->scale : 1 / sqrt((double)size);
}

static struct score_rows score_rows_of(const struct piece *piece)
{
    const struct attention_attrs *attrs = piece->call->attrs;
    const int64_t *matrix = &piece->scores.dims[piece->scores.rank - 2];
    return (struct score_rows){(int)matrix[0], (int)matrix[1], attrs->causal, (int)piece->first,
                               attrs->dropout};
}

static struct mask_rows mask_rows_of(const clamp_tensor *mask)
{
    struct mask_rows rows = {0};
    int last = mask ? mask->shape.rank - 1 : -1;
    if (last >= 0)
        rows.step = (int)mask->strides[last];
    for (int axis = 0; axis < last; axis++) {
        rows.size[axis] = (int)mask->shape.dims[last - 1 - axis];
        rows.stride[axis] = (int)mask->strides[last - 1 - axis];
    }
    return rows;
}

static struct grid grid_of_rows(const struct piece *piece)
{
    return grid_teams(shape_product(piece->scores, 0, piece->scores.rank - 1));
}

static clamp_tensor *new_scratch(const struct piece *piece, clamp_dtype dtype)
{
    return tensor_new_for(piece->call->ctx, dtype, piece->scores, LIFETIME_SCRATCH);
}

/* Room for the weights after dropout. NULL if there is no dropout. */
static clamp_tensor *new_dropped(const struct piece *piece)
{
    const struct attention_attrs *attrs = piece->call->attrs;
    return attrs->dropout.p > 0 ? new_scratch(piece, piece->call->dtype) : NULL;
}

static clamp_tensor *transposed(const clamp_tensor *matrices)
{
    return tensor_transpose(matrices, -1, -2);
}

static void attend(const struct piece *piece)
{
    const struct op_call *call = piece->call;
    clamp_tensor *const *t = piece->tensors;
    clamp_tensor *scores = new_scratch(piece, CLAMP_F32), *dropped = new_dropped(piece);
    GEMM(.out = scores, .a = t[QUERY], .b = transposed(t[KEY]), .factor = scale_of(call));

    clamp_tensor *weights = t[WEIGHTS] ? t[WEIGHTS] : new_scratch(piece, call->dtype);
    struct score_rows rows = score_rows_of(piece);
    struct mask_rows mask_rows = mask_rows_of(t[MASK]);
    LAUNCH(call->ctx, KERNEL("attention.cl", "attention_weigh"), grid_of_rows(piece),
           arg_tensor(weights), arg_tensor(dropped), arg_whole(scores), arg_tensor(t[MASK]),
           ARG_STRUCT(mask_rows), ARG_STRUCT(rows));
    GEMM(.out = t[OUT], .a = dropped ? dropped : weights, .b = t[VALUE]);
}

static void attention_forward(struct op_call *call)
{
    const struct attention_attrs *attrs = call->attrs;
    struct piece whole;
    if (!(fabs(attrs->scale) <= FLT_MAX))
        op_fail(call, "the scale must be finite, not %g", attrs->scale);
    if (!whole_batch(call, &whole))
        return;

    clamp_tensor **t = whole.tensors;
    if (call->in[MASK])
        t[MASK] = tensor_expand(call->in[MASK], whole.scores);
    if (call->recorded)
        t[WEIGHTS] = call->saved[SAVED_WEIGHTS] = tensor_new(call->ctx, call->dtype, whole.scores);
    struct shape shape =
        with_matrix(whole.scores, tensor_dim(t[QUERY], -2), tensor_dim(t[VALUE], -1));
    t[OUT] = call->out = new_ordered_like(t[QUERY], call->dtype, shape);
    for_pieces(&whole, attend);
}

static void add_mask_gradient(clamp_tensor *total, clamp_tensor *score_grads)
{
    axis_set axes = 0;
    for (int axis = 0; axis < total->shape.rank; axis++)
        if (total->shape.dims[axis] != score_grads->shape.dims[axis])
            axes |= 1u << axis;
    tensor_accumulate(total, axes ? fold(score_grads, axes, FOLD_SUM, 1, CLAMP_F32) : score_grads);
}

static void attend_backward(const struct piece *piece)
{
    const struct op_call *call = piece->call;
    clamp_tensor *const *t = piece->tensors, *const *grads = &t[GRADS];
    clamp_tensor *weight_grads = new_scratch(piece, CLAMP_F32), *dropped = new_dropped(piece);
    GEMM(.out = weight_grads, .a = t[OUT], .b = transposed(t[VALUE]));

    /* In the op's type, as the operands of its products are, unless a mask sums them. */
    bool in_place = call->dtype == CLAMP_F32 || grads[MASK];
    clamp_tensor *score_grads = in_place ? weight_grads : new_scratch(piece, call->dtype);
    struct score_rows rows = score_rows_of(piece);
    LAUNCH(call->ctx, KERNEL("attention.cl", "attention_backward"), grid_of_rows(piece),
           arg_tensor(score_grads), arg_tensor(dropped), arg_whole(weight_grads),
           arg_tensor(t[WEIGHTS]), ARG_STRUCT(rows));

    double scale = scale_of(call);
    if (grads[QUERY])
        GEMM(.out = grads[QUERY], .a = score_grads, .b = t[KEY], .factor = scale);
    if (grads[KEY])
        GEMM(.out = grads[KEY], .a = transposed(score_grads), .b = t[QUERY], .factor = scale);
    if (grads[VALUE])
        GEMM(.out = grads[VALUE], .a = transposed(dropped ? dropped : t[WEIGHTS]), .b = t[OUT]);
    if (grads[MASK])
        add_mask_gradient(grads[MASK], score_grads);
}

/* The mask's gradient is summed piece by piece. The others have every batch axis until the end. */
static clamp_tensor *new_gradient(const struct piece *whole, int i)
{
    const struct op_call *call = whole->call;
    if (i == MASK) {
        struct shape shape = call->in[MASK]->shape;
        while (shape.rank < whole->scores.rank)
            shape = shape_with(shape, 0, 1);
        return tensor_zeros(call->ctx, CLAMP_F32, shape);
    }
    const clamp_tensor *expanded = whole->tensors[i];
    bool is_summed = tensor_count(expanded) != tensor_count(call->in[i]);
    return new_ordered_like(expanded, is_summed ? CLAMP_F32 : grad_dtype(call, i), expanded->shape);
}

static void attention_backward(struct op_call *call)
{
    struct piece whole;
    if (!whole_batch(call, &whole))
        return;
    whole.tensors[WEIGHTS] = call->saved[SAVED_WEIGHTS];
    whole.tensors[OUT] = call->grad;
    for (int i = 0; i < INPUT_COUNT; i++)
        if (grad_wanted(call, i))
            whole.tensors[GRADS + i] = new_gradient(&whole, i);
    for_pieces(&whole, attend_backward);
    for (int i = 0; i < INPUT_COUNT; i++)
        if (grad_wanted(call, i))
            grad_add_broadcast(call, i, whole.tensors[GRADS + i]);
}

static const struct op attention_op = {
    .name = "attention",
    .policy = OP_PRODUCT,
    .inputs = {{"query", IN_FLOAT, GRAD_OF(KEY)},
               {"key", IN_FLOAT, GRAD_OF(QUERY)},
               {"value", IN_FLOAT, ANY_GRAD},
               {"mask", IN_FLOAT | IN_U8 | IN_OPTIONAL | IN_AS_IS}},
    .forward = attention_forward,
    .backward = attention_backward,
};

clamp_tensor *clamp_attention(clamp_tensor *query, clamp_tensor *key, clamp_tensor *value,
                              const clamp_attention_opts *given)
{
    clamp_context *ctx = clamp_tensor_context(query);
    clamp_attention_opts opts = {CLAMP_ATTENTION_DEFAULTS};
    options_read(ctx, "clamp_attention", &opts, given);
    struct attention_attrs attrs = {opts.scale, dropout_draw(ctx, "clamp_attention", opts.dropout),
                                    opts.causal != 0};
    return DISPATCH(&attention_op, INPUTS(query, key, value, opts.mask), ATTRS(attrs));
}

const struct op *const attention_ops[] = {&attention_op, NULL};
