/* Finding softmax(query @ key^T * scale + mask) @ value, as models and exporters write it. */
#include "onnx/match.h"
#include "onnx/torch.h"

#include <float.h>
#include <math.h>

static bool is_in_torch_attention(const struct slot *slot)
{
    return slot && slot->producer && torch_call_is(slot->producer, "scaled_dot_product_attention");
}

/* x, if the slot is x times what is known ahead, which goes to *factor. Else the slot. */
static struct slot *take_factor(struct match *match, struct slot *slot, const char *type,
                                struct slot **factor)
{
    const struct graph_node *node = slot && slot->uses == 1 ? slot->producer : NULL;
    for (int i = 1; node_is(node, type) && i >= node_is(node, "Div"); i--) {
        struct slot *known = input_of(node, i);
        const Onnx__Type *declared = known && known->declaration ? known->declaration->type : NULL;
        const bool is_table = declared && declared->tensor && declared->tensor->shape &&
                              declared->tensor->shape->n_sizes > 1;
        if (known && known->stage < PER_RUN && !is_table && take(match, slot, type)) {
            *factor = known;
            return input_of(node, 1 - i);
        }
    }
    return slot;
}

/* The softmax's result, past a dropout and past the guard against rows that are all masked, which
 * would hide an overflow too. */
static const struct slot *take_after_softmax(struct match *match, const struct slot *weights,
                                             struct slot **share)
{
    const struct graph_node *dropout = take(match, weights, "Dropout");
    if (dropout) {
        const bool drops = is_number(input_of(dropout, 2), 1) || is_in_torch_attention(weights);
        if (!input_of(dropout, 1) ||
            (!drops && input_of(dropout, 2) && !is_number(input_of(dropout, 2), 0)))
            return NULL;
        *share = drops ? input_of(dropout, 1) : NULL;
        weights = input_of(dropout, 0);
    }
    const struct graph_node *guard = take(match, weights, "Where");
    if (!guard)
        return weights;
    const struct slot *tested = input_of(take(match, input_of(guard, 0), "IsNaN"), 0);
    return is_number(input_of(guard, 1), 0) && tested == input_of(guard, 2) ? tested : NULL;
}

static bool is_over_last_axis(const struct graph *graph, const struct graph_node *softmax)
{
    const Onnx__Attribute *axis = node_attribute(softmax, "axis");
    const Onnx__Type *type =
        softmax->out[0]->declaration ? softmax->out[0]->declaration->type : NULL;
    const Onnx__Shape *shape = type && type->tensor ? type->tensor->shape : NULL;
    return axis ? axis->i == -1 || (shape && axis->i == (int64_t)shape->n_sizes - 1)
                : graph->file.opset >= 13;
}

static bool hides(const struct slot *slot)
{
    return is_number(slot, -FLT_MAX) || is_number(slot, -INFINITY);
}

/* PyTorch's own op turns its bool mask or its is_causal into floats. This undoes that. */
static struct slot *take_torch_mask(struct match *match, struct slot *mask, bool *causal)
{
    struct match longer = *match;
    const struct graph_node *where =
        is_in_torch_attention(mask) ? take_if_sole(&longer, mask, "Where") : NULL;
    if (is_number(input_of(where, 1), 0) && hides(input_of(where, 2))) {
        *match = longer;
        return input_of(where, 0);
    }
    const struct graph_node *equal = take(&longer, input_of(where, 0), "Equal");
    if (!take(&longer, input_of(equal, 0), "Trilu") || !torch_argument(where, 5, "is_causal", 0))
        return mask;
    *match = longer;
    *causal = true;
    return NULL;
}

/* PyTorch's own op transposes the key between two reshapes, the first of which would copy. */
static struct slot *take_torch_key(struct match *match, struct slot *key, bool *has_length_first)
{
    struct match longer = *match;
    const struct slot *swapped = input_of(take_if_sole(&longer, key, "Reshape"), 0);
    const struct slot *flat = input_of(take_if_sole(&longer, swapped, "Transpose"), 0);
    struct slot *given = input_of(take_if_sole(&longer, flat, "Reshape"), 0);
    *has_length_first = given && is_in_torch_attention(key) && is_in_torch_attention(flat);
    if (*has_length_first)
        *match = longer;
    return *has_length_first ? given : key;
}

bool match_attention(struct match *match, const struct slot *result)
{
    struct slot *in[MAX_FUSED_INPUTS] = {0};
    const struct graph_node *second = take(match, result, "MatMul");
    const struct graph_node *softmax =
        take(match, take_after_softmax(match, input_of(second, 0), &in[FUSED_DROPOUT]), "Softmax");
    if (!softmax || !is_over_last_axis(match->graph, softmax))
        return false;

    bool causal = false, has_length_first;
    struct slot *scores = input_of(softmax, 0);
    const struct graph_node *masking = take(match, scores, "Add");
    if (masking) {
        scores = input_of(masking, 0);
        in[FUSED_MASK] = take_torch_mask(match, input_of(masking, 1), &causal);
    }
    scores = take_factor(match, scores, "Div", &in[FUSED_DIVISOR]);
    scores = take_factor(match, scores, "Mul", &in[FUSED_FACTORS]);
    const struct graph_node *first = take(match, scores, "MatMul");
    in[FUSED_QUERY] = take_factor(match, input_of(first, 0), "Mul", &in[FUSED_FACTORS + 1]);
    in[FUSED_KEY] = take_factor(match, input_of(first, 1), "Mul", &in[FUSED_FACTORS + 2]);
    in[FUSED_KEY] = take_torch_key(match, in[FUSED_KEY], &has_length_first);
    in[FUSED_VALUE] = input_of(second, 1);
    return match_finish(match, &fused_attention[has_length_first][causal], softmax, in);
}
