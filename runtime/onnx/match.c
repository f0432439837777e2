#include "onnx/match.h"

#include <math.h>
#include <string.h>

static bool is_part(const struct fusion *fusion, const struct graph_node *node)
{
    for (int i = 0; i < fusion->part_count; i++)
        if (fusion->parts[i] == node)
            return true;
    return false;
}

struct graph_node *take(struct match *match, const struct slot *slot, const char *type)
{
    struct fusion *fusion = &match->fusion;
    struct graph_node *node = slot ? slot->producer : NULL;
    if (!node_is(node, type) || node->fusion || node->out_count != 1 ||
        fusion->part_count == MAX_FUSED_NODES ||
        (node->op && !node_is_supported(match->graph, node, NULL)))
        return NULL;
    if (!is_part(fusion, node))
        fusion->parts[fusion->part_count++] = node;
    return node;
}

struct graph_node *take_if_sole(struct match *match, const struct slot *slot, const char *type)
{
    return slot && slot->uses == 1 ? take(match, slot, type) : NULL;
}

struct slot *input_of(const struct graph_node *node, int i)
{
    return node && i < node->in_count ? node->in[i] : NULL;
}

struct slot *input_from(const struct graph_node *node, const char *type)
{
    for (int i = 0; i < 2; i++)
        if (input_of(node, i) && node_is(node->in[i]->producer, type))
            return node->in[i];
    return NULL;
}

struct slot *input_besides(const struct graph_node *node, const struct slot *slot)
{
    return !slot                       ? NULL
           : slot == input_of(node, 0) ? input_of(node, 1)
           : slot == input_of(node, 1) ? input_of(node, 0)
                                       : NULL;
}

bool is_number(const struct slot *slot, double number)
{
    double held;
    return slot && slot->stage == ONCE && slot->value && slot->value->shape.rank == 0 &&
           value_is_uniform(slot->value, &held) &&
           (held == number || (isfinite(number) && fabs(held - number) <= 2e-7 * fabs(number)));
}

struct slot *take_with_number(struct match *match, const struct slot *slot, const char *type,
                              double number)
{
    const struct graph_node *node = slot ? slot->producer : NULL;
    for (int i = 0; i < 2; i++)
        if (is_number(input_of(node, i), number))
            return input_of(take(match, slot, type), 1 - i);
    return NULL;
}

/* What a part gives must be used by the others alone. */
static bool is_closed(const struct fusion *fusion)
{
    for (int i = 1; i < fusion->part_count; i++) {
        const struct slot *slot = fusion->parts[i]->out[0];
        int uses = 0;
        for (int other = 0; other < fusion->part_count; other++)
            for (int k = 0; k < fusion->parts[other]->in_count; k++)
                uses += fusion->parts[other]->in[k] == slot;
        if (uses != slot->uses)
            return false;
    }
    return true;
}

bool match_finish(struct match *match, const struct onnx_op *op, const struct graph_node *like,
                  struct slot *const *inputs)
{
    struct fusion *fusion = &match->fusion;
    if (!like || !inputs[0] || !is_closed(fusion))
        return false;
    for (int i = 0; i < MAX_FUSED_INPUTS; i++)
        if (inputs[i] && is_part(fusion, inputs[i]->producer))
            return false;
    memcpy(fusion->in, inputs, sizeof fusion->in);
    fusion->whole = *fusion->parts[0];
    fusion->whole.stored = like->stored;
    fusion->whole.op = op;
    fusion->whole.in_count = MAX_FUSED_INPUTS;
    return true;
}
