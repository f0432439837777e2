/* Scaled dot-product attention: shapes, layouts and the choice of a method. */
#include "ops/attention/method.h"

#include "ops/attention/grouped.h"
#include "ops/dropout.h"
#include "ops/families.h"
#include "ops/reduce/reduce.h"

#include <clamp/ops/attention.h>

#include <float.h>
#include <math.h>
#include <string.h>

static const struct method *const methods[] = {
    &attention_flash.method,
    &attention_fused.method,
    &attention_by_gemm.method,
};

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
    return true;
}

static double scale_of(const struct op_call *call)
{
    const struct attention_attrs *attrs = call->attrs;
    int64_t size = max64(tensor_dim(call->in[QUERY], -1), 1);
    return attrs->scale != 0 ? attrs->scale : 1 / sqrt((double)size);
}

static bool read_args(const struct op_call *call, struct attention_args *args)
{
    const struct attention_attrs *attrs = call->attrs;
    *args = (struct attention_args){call->ctx, call->dtype, scale_of(call), call->recorded};
    if (!find_scores_shape(call, &args->scores))
        return false;
    args->rows = (struct score_rows){.queries = (int)tensor_dim(call->in[QUERY], -2),
                                     .keys = (int)tensor_dim(call->in[KEY], -2),
                                     .causal = attrs->causal,
                                     .dropout = attrs->dropout};
    for (int i = QUERY; i <= VALUE; i++) {
        const clamp_tensor *input = call->in[i];
        args->tensors[i] = tensor_expand(
            input, with_matrix(args->scores, tensor_dim(input, -2), tensor_dim(input, -1)));
    }
    if (call->in[MASK] && call->in[MASK]->storage)
        args->tensors[MASK] = tensor_expand(call->in[MASK], args->scores);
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

static void attention_forward(struct op_call *call)
{
    const struct attention_attrs *attrs = call->attrs;
    struct attention_args args;
    if (!(fabs(attrs->scale) <= FLT_MAX))
        op_fail(call, "the scale must be finite, not %g", attrs->scale);
    if (!read_args(call, &args))
        return;

    clamp_tensor **t = args.tensors;
    struct shape shape =
        with_matrix(args.scores, tensor_dim(t[QUERY], -2), tensor_dim(t[VALUE], -1));
    t[OUT] = call->out = new_ordered_like(t[QUERY], call->dtype, shape);
    if (!clamp_ok(call->ctx))
        return;

    const struct attention_method *method = METHOD_FOR(call->ctx, methods, &args);
    if ((!method->any_length || args.rows.dropout.p > 0) && !shape_check(call->ctx, args.scores))
        return;
    method->forward(&args);
    call->method = &method->method;
    call->reads = method->reads;
    memcpy(call->saved, &t[SAVED], sizeof call->saved);
}

/* The mask's gradient is summed by the method, as it would be too large otherwise. The others
 * keep every batch axis until the method is done. */
static clamp_tensor *new_gradient(const struct op_call *call, const struct attention_args *args,
                                  int i)
{
    if (i == MASK) {
        struct shape shape = call->in[MASK]->shape;
        while (shape.rank < args->scores.rank)
            shape = shape_with(shape, 0, 1);
        return tensor_zeros(call->ctx, CLAMP_F32, shape);
    }
    const clamp_tensor *expanded = args->tensors[i];
    bool is_summed = tensor_count(expanded) != tensor_count(call->in[i]);
    return new_ordered_like(expanded, is_summed ? CLAMP_F32 : grad_dtype(call, i), expanded->shape);
}

static void attention_backward(struct op_call *call)
{
    struct attention_args args;
    if (!read_args(call, &args))
        return;
    memcpy(&args.tensors[SAVED], call->saved, sizeof call->saved);
    args.tensors[OUT] = call->out->storage ? call->out : NULL;
    args.tensors[OUT_GRAD] = call->grad;
    for (int i = 0; i < INPUT_COUNT; i++)
        if (grad_wanted(call, i))
            args.tensors[GRADS + i] = new_gradient(call, &args, i);
    if (clamp_ok(call->ctx))
        ((const struct attention_method *)call->method)->backward(&args);
    for (int i = 0; i < INPUT_COUNT; i++)
        if (grad_wanted(call, i))
            grad_add_broadcast(call, i, args.tensors[GRADS + i]);
}

static clamp_tensor *mask_line_maxima(const struct op_call *call)
{
    clamp_tensor *mask = call->in[MASK];
    if (!mask || mask->shape.rank == 0 || tensor_count(mask) == 0)
        return NULL;
    return reduce(mask, 1u << (mask->shape.rank - 1), REDUCE_MAX, 1, mask->dtype);
}

static const struct op attention_op = {
    .name = "attention",
    .line_maxima = mask_line_maxima,
    .policy = OP_PRODUCT,
    .inputs = {{"query", IN_FLOAT, GRAD_OF(KEY)},
               {"key", IN_FLOAT, GRAD_OF(QUERY)},
               {"value", IN_FLOAT},
               {"mask", IN_FLOAT | IN_U8 | IN_OPTIONAL | IN_AS_IS | IN_MASK}},
    .forward = attention_forward,
    .backward = attention_backward,
};

clamp_tensor *clamp_attention(clamp_tensor *query, clamp_tensor *key, clamp_tensor *value,
                              const clamp_attention_opts *given)
{
    clamp_context *ctx = clamp_tensor_context(query);
    clamp_attention_opts opts = {CLAMP_ATTENTION_DEFAULTS};
    options_read(ctx, "clamp_attention", &opts, given);
    if (opts.enable_gqa)
        return attention_grouped(query, key, value, opts);
    struct attention_attrs attrs = {opts.scale, dropout_draw(ctx, "clamp_attention", opts.dropout),
                                    opts.causal != 0};
    return DISPATCH(&attention_op, INPUTS(query, key, value, opts.mask), ATTRS(attrs));
}

const struct op *const attention_ops[] = {&attention_op, NULL};
