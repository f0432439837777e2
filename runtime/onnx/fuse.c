/* Finding the nodes that spell out one of our ops. Each pattern's first part is its last node. */
#include "onnx/match.h"
#include "onnx/torch.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The size of an axis of an initializer of this rank; -1 for anything else. */
static int64_t stored_size(const struct slot *slot, size_t rank, int axis)
{
    return slot && slot->stored && slot->stored->n_dims == rank ? slot->stored->dims[axis] : -1;
}

static bool swaps_two_axes(const struct graph_node *transpose)
{
    const Onnx__Attribute *order = node_attribute(transpose, "perm");
    return !order || (order->n_ints == 2 && order->ints[0] == 1 && order->ints[1] == 0);
}

/* x @ weight^T or x @ weight, and + bias */
static bool match_linear(struct match *match, const struct slot *result)
{
    const struct graph_node *add = take(match, result, "Add");
    const struct slot *product = add ? input_from(add, "MatMul") : result;
    struct slot *bias = input_besides(add, product);
    const struct graph_node *matmul = take(match, product, "MatMul");
    const struct graph_node *transpose = take_if_sole(match, input_of(matmul, 1), "Transpose");
    struct slot *weight = transpose ? input_of(transpose, 0) : input_of(matmul, 1);
    const int64_t outputs = stored_size(weight, 2, transpose ? 0 : 1);
    return outputs >= 0 && (!transpose || swaps_two_axes(transpose)) &&
           (!add || stored_size(bias, 1, 0) == outputs) &&
           FUSE(match, transpose ? &fused_linear : &fused_linear_in_out, matmul,
                input_of(matmul, 0), weight, bias);
}

/* x, if the slot is x^2 or x * x. */
static struct slot *take_square(struct match *match, const struct slot *slot)
{
    const struct graph_node *power = take(match, slot, "Pow"), *product = take(match, slot, "Mul");
    return is_number(input_of(power, 1), 2)               ? input_of(power, 0)
           : input_of(product, 0) == input_of(product, 1) ? input_of(product, 0)
                                                          : NULL;
}

static const struct graph_node *take_mean(struct match *match, const struct slot *slot)
{
    const struct graph_node *mean = take(match, slot, "ReduceMean");
    const Onnx__Attribute *keeps = mean ? node_attribute(mean, "keepdims") : NULL;
    return !keeps || keeps->i ? mean : NULL;
}

static bool have_same_axes(const struct graph_node *a, const struct graph_node *b)
{
    const Onnx__Attribute *first = node_attribute(a, "axes"), *second = node_attribute(b, "axes");
    if (first && second)
        return first->n_ints == 1 && second->n_ints == 1 && first->ints[0] == second->ints[0];
    const struct slot *one = input_of(a, 1), *other = input_of(b, 1);
    double axis, other_axis;
    return one && other && one->value && other->value && shape_count(other->value->shape) == 1 &&
           value_is_uniform(one->value, &axis) && value_is_uniform(other->value, &other_axis) &&
           axis == other_axis;
}

/* The other operand, if the slot is `vector op other` for a stored vector, which goes to *vector.
 */
static const struct slot *take_affine(struct match *match, const struct slot *slot,
                                      const char *type, struct slot **vector)
{
    const struct graph_node *node = slot ? slot->producer : NULL;
    for (int i = 0; i < 2 && node && node_is(node, type); i++) {
        if (stored_size(input_of(node, i), 1, 0) >= 0) {
            *vector = node->in[i];
            return input_of(take(match, slot, type), 1 - i);
        }
    }
    return slot;
}

/* y / sqrt(mean(y^2) + eps) * weight + bias, where y is x or x - mean(x) */
static bool match_norm(struct match *match, const struct slot *result)
{
    struct slot *weight = NULL, *bias = NULL;
    result = take_affine(match, take_affine(match, result, "Add", &bias), "Mul", &weight);
    const struct graph_node *quotient = take(match, result, "Div"),
                            *product = take(match, result, "Mul");
    const struct slot *inverse = input_from(product, "Reciprocal");
    struct slot *y = quotient ? input_of(quotient, 0) : input_besides(product, inverse);
    const struct slot *root =
        quotient ? input_of(quotient, 1) : input_of(take(match, inverse, "Reciprocal"), 0);
    const struct graph_node *sum = take(match, input_of(take(match, root, "Sqrt"), 0), "Add");
    struct slot *variance = input_from(sum, "ReduceMean"), *eps = input_besides(sum, variance);
    const struct graph_node *mean = take_mean(match, variance);
    if (!y || !eps || take_square(match, input_of(mean, 0)) != y)
        return false;

    struct match centred = *match;
    const struct graph_node *difference = take(&centred, y, "Sub");
    const struct graph_node *centre = take_mean(&centred, input_of(difference, 1));
    if (centre && input_of(centre, 0) == input_of(difference, 0) && have_same_axes(mean, centre) &&
        FUSE(&centred, &fused_layer_norm, mean, input_of(centre, 0), weight, bias, eps,
             input_of(mean, 1))) {
        *match = centred;
        return true;
    }
    return !bias && FUSE(match, &fused_rms_norm, mean, y, weight, NULL, eps, input_of(mean, 1));
}

/* PyTorch's: instance norm of [batch, groups, rest], back in shape, * weight + bias */
static bool match_group_norm(struct match *match, const struct slot *result)
{
    const struct graph_node *add = take(match, result, "Add");
    const struct graph_node *mul = take(match, input_of(add, 0), "Mul");
    const struct graph_node *back = take(match, input_of(mul, 0), "Reshape");
    const struct graph_node *norm = take(match, input_of(back, 0), "InstanceNormalization");
    const struct graph_node *grouped = take(match, input_of(norm, 0), "Reshape");
    struct slot *weight = input_of(take(match, input_of(mul, 1), "Unsqueeze"), 0);
    struct slot *bias = input_of(take(match, input_of(add, 1), "Unsqueeze"), 0);
    return grouped && weight && bias && torch_call_is(add, "group_norm") &&
           torch_call_is(grouped, "group_norm") &&
           FUSE(match, &fused_group_norm, norm, input_of(grouped, 0), weight, bias,
                input_of(grouped, 1));
}

/* x, if the slot is sqrt(2 / pi) * (x + 0.044715 * x^3). */
static struct slot *take_cubic(struct match *match, const struct slot *slot)
{
    const struct graph_node *sum =
        take(match, take_with_number(match, slot, "Mul", sqrt(2 / M_PI)), "Add");
    const struct graph_node *cube =
        take(match, take_with_number(match, input_of(sum, 1), "Mul", 0.044715), "Pow");
    return is_number(input_of(cube, 1), 3) && input_of(cube, 0) == input_of(sum, 0)
               ? input_of(sum, 0)
               : NULL;
}

/* 0.5 * x * (1 + erf(x / sqrt(2))), or its approximation with tanh */
static bool match_gelu(struct match *match, const struct slot *result)
{
    const struct slot *halved_last = take_with_number(match, result, "Mul", 0.5);
    const struct graph_node *product = take(match, halved_last ? halved_last : result, "Mul");
    const struct slot *gate = input_of(product, 1);
    struct slot *x = halved_last ? input_of(product, 0)
                                 : take_with_number(match, input_of(product, 0), "Mul", 0.5);
    gate = take_with_number(match, gate, "Add", 1);

    const struct graph_node *tanh = take(match, gate, "Tanh");
    if (tanh)
        return take_cubic(match, input_of(tanh, 0)) == x &&
               FUSE(match, &fused_gelu_tanh, product, x);
    const struct graph_node *quotient = take(match, input_of(take(match, gate, "Erf"), 0), "Div");
    return is_number(input_of(quotient, 1), M_SQRT2) && input_of(quotient, 0) == x &&
           FUSE(match, &fused_gelu, product, x);
}

static bool match_silu(struct match *match, const struct slot *result)
{
    const struct graph_node *product = take(match, result, "Mul");
    const struct slot *gate = input_from(product, "Sigmoid");
    struct slot *x = input_besides(product, gate);
    return input_of(take(match, gate, "Sigmoid"), 0) == x && FUSE(match, &fused_silu, product, x);
}

static bool match_rsqrt(struct match *match, const struct slot *result)
{
    const struct graph_node *root =
        take(match, input_of(take(match, result, "Reciprocal"), 0), "Sqrt");
    return FUSE(match, &fused_rsqrt, root, input_of(root, 0));
}

/* bernoulli(p) / p, as in channel dropout and stochastic depth. Evaluation needs it to be 1, which
 * is why other uniform numbers are not supported: nothing says what they are then. */
static bool match_dropout_mask(struct match *match, const struct slot *result)
{
    const struct graph_node *quotient = take(match, result, "Div");
    const struct graph_node *cast = take(match, input_of(quotient, 0), "CastLike");
    const struct graph_node *less = take(match, input_of(cast, 0), "Less");
    const struct graph_node *uniform = take(match, input_of(less, 0), "RandomUniformLike");
    if (!uniform || !torch_call_is(uniform, "bernoulli"))
        return false;
    take(match, input_of(less, 1), "CastLike"); /* of p, to the type of those numbers */
    const double keep = torch_argument(uniform, 1, "p", NAN);
    return is_number(input_of(quotient, 1), keep) &&
           FUSE(match, &fused_dropout_mask, uniform, input_of(uniform, 0), input_of(quotient, 1));
}

static int compare_places(const void *a, const void *b)
{
    const struct graph_node *first = *(struct graph_node *const *)a,
                            *second = *(struct graph_node *const *)b;
    return (first > second) - (first < second);
}

static void adopt(struct graph *graph, const struct fusion *found)
{
    struct fusion *fusion = graph_alloc(graph, 1, sizeof *fusion);
    if (!fusion)
        return;
    *fusion = *found;
    fusion->whole.in = fusion->in;
    qsort(fusion->parts, (size_t)fusion->part_count, sizeof(struct graph_node *), compare_places);
    fusion->is_one_torch_op = true;
    for (int i = 0; i < fusion->part_count; i++) {
        fusion->parts[i]->fusion = fusion;
        fusion->is_one_torch_op &=
            fusion->whole.op->never_declines ||
            strcmp(or_empty(fusion->parts[i]->torch_call), or_empty(fusion->whole.torch_call)) == 0;
    }
}

void graph_fuse(struct graph *graph)
{
    static bool (*const patterns[])(struct match *, const struct slot *) = {
        match_attention, match_linear, match_norm,  match_group_norm,
        match_gelu,      match_silu,   match_rsqrt, match_dropout_mask,
    };
    /* Backwards, so that the longest form of a pattern is met first. */
    for (size_t n = graph->node_count; n-- > 0;) {
        const struct graph_node *node = &graph->nodes[n];
        for (size_t i = 0; i < COUNT_OF(patterns) && !node->fusion && node->stage == PER_RUN; i++) {
            struct match match = {graph};
            if (patterns[i](&match, node->out[0]))
                adopt(graph, &match.fusion);
        }
    }
}
