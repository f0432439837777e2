/* Attention: opset 23's op, and the nodes that spell it out, once fuse.c has found them. */
#include "onnx/ops/ops.h"

#include <float.h>
#include <math.h>

/* Whether a mask that is known ahead lets each query see just the keys up to its own. Saying so
 * halves the work. */
static bool is_causal(struct value *mask, const struct value *query, const struct value *key)
{
    const int rank = mask->shape.rank;
    if (!value_is_on_host(mask) || rank < 2 ||
        mask->shape.dims[rank - 2] != query->shape.dims[query->shape.rank - 2] ||
        mask->shape.dims[rank - 1] != key->shape.dims[key->shape.rank - 2])
        return false;
    if (mask->as_mask == MAY_BE_CAUSAL) {
        mask->as_mask = IS_CAUSAL;
        for (struct cursor c = cursor_over(mask); c.left > 0 && mask->as_mask == IS_CAUSAL;
             cursor_next(&c)) {
            const double entry = host_get_double(mask, c.at[0]);
            const bool is_bool = mask->type == ONNX_BOOL,
                       sees = c.index[rank - 1] <= c.index[rank - 2];
            if (is_bool ? entry != sees : sees ? entry != 0 : !(entry <= -FLT_MAX))
                mask->as_mask = IS_NOT_CAUSAL;
        }
    }
    return mask->as_mask == IS_CAUSAL;
}

static struct value *attend(const struct step *step, struct value *query, struct value *key,
                            struct value *value, struct value *mask, clamp_attention_opts opts)
{
    if (mask && is_causal(mask, query, key))
        opts.causal = true;
    else
        opts.mask = value_tensor(mask);
    return step_result(
        step, clamp_attention(value_tensor(query), value_tensor(key), value_tensor(value), &opts));
}

/* From [batch, length, heads * size] to [batch, heads, length, size]. */
static struct value *split_heads(const struct step *step, struct value *x, const char *attribute)
{
    const int64_t heads = step_int(step, attribute, 0), *dims = x->shape.dims;
    if (x->shape.rank == 4)
        return x;
    if (x->shape.rank != 3 || heads < 1)
        return step_fail(step, "%s cannot be split by %s", SHAPE_TEXT(x->shape), attribute);
    return value_transpose(value_reshape(x, SHAPE(dims[0], dims[1], heads, dims[2] / heads)), 1, 2);
}

struct value *lower_attention(const struct step *step)
{
    struct value *query = split_heads(step, step->in[0], "q_num_heads");
    struct value *key = split_heads(step, step->in[1], "kv_num_heads");
    struct value *value = split_heads(step, step->in[2], "kv_num_heads");
    if (!clamp_ok(step->ctx))
        return value_placeholder();
    struct value *result = attend(
        step, query, key, value, step->in[3],
        (clamp_attention_opts){CLAMP_ATTENTION_DEFAULTS, .causal = step_int(step, "is_causal", 0),
                               .scale = step_float(step, "scale", 0),
                               .enable_gqa = key->shape.dims[1] != query->shape.dims[1]});
    if (step->in[0]->shape.rank == 4)
        return result;
    const int64_t *dims = result->shape.dims;
    return value_reshape(value_transpose(result, 1, 2), SHAPE(dims[0], dims[2], dims[1] * dims[3]));
}

static struct shape with_matrix(struct shape shape, int64_t rows, int64_t columns)
{
    shape.dims[shape.rank - 2] = rows;
    shape.dims[shape.rank - 1] = columns;
    return shape;
}

/* The product of the factors, over the divisor; 0 unless each is one number. */
static double scale_of(const struct step *step)
{
    double scale = 1, number;
    for (int i = FUSED_DIVISOR; i < FUSED_ATTENTION_INPUTS; i++) {
        const struct value *factor = step->in[i];
        if (!factor)
            continue;
        if (shape_count(factor->shape) != 1 || factor->shape.rank > 2 ||
            !value_is_uniform(factor, &number))
            return 0;
        scale *= i == FUSED_DIVISOR ? 1 / number : number;
    }
    return fabs(scale) <= FLT_MAX ? scale : 0;
}

struct form {
    bool has_length_first, is_causal;
};

static struct value *spelled_out(const struct step *step)
{
    const struct form *form = step->node->op->how;
    struct value *query = step->in[FUSED_QUERY], *key = step->in[FUSED_KEY];
    struct value *mask = step->in[FUSED_MASK], *dropout = step->in[FUSED_DROPOUT];
    const int rank = query->shape.rank, key_rank = key->shape.rank;
    const double scale = scale_of(step);
    if (rank < 2 || key_rank < 2 || step->in[FUSED_VALUE]->shape.rank < 2 || scale == 0)
        return NULL;
    const int64_t keys = key->shape.dims[key_rank - (form->has_length_first ? 2 : 1)];
    const struct shape scores = with_matrix(query->shape, query->shape.dims[rank - 2], keys);
    if (mask && !shape_broadcasts_to(mask->shape, scores))
        return NULL;

    const bool drops = dropout && clamp_model_is_training(step->graph->model);
    key = form->has_length_first ? key : value_transpose(key, key_rank - 2, key_rank - 1);
    if (!clamp_ok(step->ctx))
        return value_placeholder();
    return attend(step, query, key, step->in[FUSED_VALUE], mask,
                  (clamp_attention_opts){CLAMP_ATTENTION_DEFAULTS, .causal = form->is_causal,
                                         .scale = scale,
                                         .dropout = drops ? value_number(dropout) : 0});
}

#define FORM(...) "attention", spelled_out, .how = (&(const struct form){__VA_ARGS__})

const struct onnx_op fused_attention[2][2] = {
    {{FORM(false, false)}, {FORM(false, true)}},
    {{FORM(true, false)}, {FORM(true, true)}},
};
