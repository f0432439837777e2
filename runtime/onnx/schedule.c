/* When each value is worked out, and how long it is kept. */
#include "onnx/ops/ops.h"

static enum stage later(enum stage a, enum stage b)
{
    return a > b ? a : b;
}

static void stage_node(const struct graph *graph, struct graph_node *node)
{
    const struct onnx_op *op = node->op;
    const bool can_run = node_is_supported(graph, node, NULL);
    bool shape_varies = !can_run;
    node->stage = !can_run || op->is_random ? PER_RUN : ONCE;
    for (int i = 0; i < node->in_count && can_run; i++) {
        const struct slot *slot = node->in[i];
        if (!slot)
            continue;
        if (op->reads_only_shape) {
            node->stage = slot->stage == PER_RUN && !slot->shape_varies ? PER_SHAPES : slot->stage;
            continue;
        }
        node->stage = later(node->stage, slot->stage);
        node->is_mixed |= slot->is_mixed;
        shape_varies |= slot->shape_varies || (is_among(op->settings, i) && slot->stage == PER_RUN);
    }
    for (int i = 0; i < node->out_count; i++) {
        if (node->out[i]) {
            node->out[i]->stage = node->stage;
            node->out[i]->shape_varies = shape_varies;
            node->out[i]->is_mixed = node->is_mixed;
        }
    }
}

void graph_assign_stages(struct graph *graph)
{
    for (struct slot *slot = graph->slots; slot < graph->slots + graph->slot_count; slot++) {
        slot->stage = slot->role == CONSTANT ? ONCE : PER_RUN;
        slot->is_mixed =
            slot->role == PARAMETER || (slot->role == INPUT && onnx_is_float(slot->type));
    }
    for (size_t i = 0; i < graph->node_count; i++)
        stage_node(graph, &graph->nodes[i]);
}

void graph_plan_lifetimes(struct graph *graph)
{
    for (const struct graph_node *node = graph->nodes; node < graph->nodes + graph->node_count;
         node++) {
        const struct graph_node *place = node_place(node);
        for (int i = 0; i < node->in_count; i++) {
            struct slot *slot = node->in[i];
            if (!slot)
                continue;
            /* What the parts of a fusion give each other comes and goes with them. */
            bool is_inner = slot->producer && node_place(slot->producer) == place;
            slot->is_kept |= slot->stage < place->stage && !is_inner;
            if (!slot->last_user || slot->last_user < place)
                slot->last_user = place;
        }
    }
    for (int i = 0; i < graph->info.output_count; i++) {
        struct slot *slot = graph->outputs[i].slot;
        slot->is_kept = slot->stage < PER_RUN;
        slot->last_user = NULL;
    }
    for (struct slot *slot = graph->slots; slot < graph->slots + graph->slot_count; slot++) {
        slot->is_kept |= slot->role == PARAMETER || slot->role == BUFFER;
        if (!slot->is_kept)
            slot_set(slot, NULL);
    }
}
