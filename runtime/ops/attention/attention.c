/* Scaled dot-product attention. Scores are fp32 and exist for only a few matrices at a time.
 * Backward keeps the weights in the op's type, which spares it a product and the exponentials. */
#include "ops/attention/method.h"

#include "ops/dropout.h"
#include "ops/families.h"
#include "ops/reduce/reduce.h"

#include <clamp/ops/attention.h>

#include <float.h>
#include <math.h>

enum { SAVED_WEIGHTS };

struct attention_attrs {
    double scale;
    struct dropout_mask dropout;
    bool causal;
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

static double scale_of(const struct op_call *call)
{
    const struct attention_attrs *attrs = call->attrs;
    int64_t size = max64(tensor_dim(call->in[QUERY], -1), 1);
    return attrs->scale != 0 ? attrs->scale : 1 / sqrt((double)size);
}

static bool whole_batch(const struct op_call *call, struct piece *whole)
{
    const struct attention_attrs *attrs = call->attrs;
    *whole = (struct piece){call->ctx, call->dtype, scale_of(call)};
    if (!find_scores_shape(call, &whole->scores))
        return false;
    whole->rows = (struct score_rows){.queries = (int)tensor_dim(call->in[QUERY], -2),
                                      .keys = (int)tensor_dim(call->in[KEY], -2),
                                      .causal = attrs->causal,
                                      .dropout = attrs->dropout};
    for (int i = QUERY; i <= VALUE; i++) {
        const clamp_tensor *input = call->in[i];
        whole->tensors[i] = tensor_expand(
            input, with_matrix(whole->scores, tensor_dim(input, -2), tensor_dim(input, -1)));
    }
    return clamp_ok(call->ctx);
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

static void attend(const struct piece *whole, bool backward)
{
    if (clamp_ok(whole->ctx) && !attend_fused(whole, backward))
        attend_by_products(whole, backward);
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
    attend(&whole, false);
}

/* The mask's gradient is summed piece by piece. The others have every batch axis until the end. */
static clamp_tensor *new_gradient(const struct op_call *call, const struct piece *whole, int i)
{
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
            whole.tensors[GRADS + i] = new_gradient(call, &whole, i);
    attend(&whole, true);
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
