/* The interpreter. */
#include "autograd/state.h"
#include "onnx/ops/ops.h"

#include <stdlib.h>

void slot_set(struct slot *slot, struct value *value)
{
    struct value *old = slot->value;
    slot->value = value && clamp_ok(value->ctx) ? object_ref(value) : NULL;
    object_unref(old);
}

/* Nothing that is worked out ahead has a site or a gradient, or depends on the precision. */
static void begin_ahead(clamp_context *ctx, struct pass_frame *frame)
{
    struct pass *pass = pass_push_rerun(ctx, frame, ctx->random, NULL);
    *pass = (struct pass){.unrecorded = true, .is_rerun = true};
    ctx->scopes.path = name_intern(ctx, "(constant)");
}

/* Positions, masks and rotary angles stay fp32. Authors see to that, but exports lose it. */
static void begin_node(clamp_context *ctx, const struct graph_node *node, struct pass_frame *frame)
{
    struct pass *pass = pass_push(ctx, frame);
    pass->source = node->source;
    if (!node->is_mixed)
        pass->modes.regions[pass->modes.depth].enabled = false;
    if (node->module)
        ctx->scopes.path = node->module;
}

static struct value *lower(struct step *step)
{
    const struct graph_node *node = step->node;
    for (int i = 0; i < node->in_count; i++) {
        step->in[i] = node->in[i] ? node->in[i]->value : NULL;
        if (step->in[i] && step->in[i]->items && !node->op->takes_sequence)
            return step_fail(step, "a sequence stands where a tensor should");
    }
    return step->out[0] = node->op->lower(step);
}

/* False if a fused op declines. */
static bool run_node(struct graph *graph, const struct graph_node *node)
{
    clamp_context *ctx = graph->ctx;
    const int in_room = (int)max64(node->in_count, MAX_FUSED_INPUTS);
    struct value **values =
        host_alloc(ctx, (size_t)in_room + (size_t)node->out_count, sizeof(struct value *));
    if (!values || !clamp_ok(ctx)) {
        free(values);
        return true;
    }
    struct text activity = {0};
    node_describe(ctx, node, &activity);
    const char *outer_activity = ctx->activity;
    ctx->activity = activity.chars;
    struct scope_mark mark = scope_mark(ctx);
    struct pass_frame frame;
    if (node->stage < PER_RUN)
        begin_ahead(ctx, &frame);
    else
        begin_node(ctx, node, &frame);

    struct step step = {ctx, graph, node, values, values + in_room};
    const bool ran = lower(&step);
    for (int i = 0; i < node->out_count && ran; i++) {
        if (node->out[i] && !step.out[i])
            step_fail(&step, "its output %d is not supported with these attributes", i);
        if (node->out[i])
            slot_set(node->out[i], step.out[i]);
    }
    pass_pop(ctx, &frame);
    scope_unwind(ctx, mark);
    ctx->activity = outer_activity;
    free(values);
    return ran;
}

void graph_fold_constants(struct graph *graph)
{
    clamp_context *ctx = graph->ctx;
    for (size_t i = 0; i < graph->slot_count && clamp_ok(ctx); i++) {
        struct slot *slot = &graph->slots[i];
        struct scope_mark mark = scope_mark(ctx);
        if (slot->role == CONSTANT && slot->uses > 0)
            slot_set(slot, stored_value(&graph->file, slot->stored));
        scope_unwind(ctx, mark);
    }
    for (size_t i = 0; i < graph->node_count; i++)
        if (graph->nodes[i].stage == ONCE)
            run_node(graph, &graph->nodes[i]);
}

static void release_inputs(const struct graph_node *node)
{
    for (int i = 0; i < node->in_count; i++)
        if (node->in[i] && node->in[i]->last_user == node_place(node) && !node->in[i]->is_kept)
            slot_set(node->in[i], NULL);
}

static void run_fusion(struct graph *graph, const struct fusion *fusion)
{
    bool as_in_pytorch = autograd_state(graph->ctx)->pass.autocast_of != AUTOCAST_OF_LIBCLAMP;
    if ((as_in_pytorch && !fusion->is_one_torch_op) || !run_node(graph, &fusion->whole))
        for (int i = 0; i < fusion->part_count; i++)
            run_node(graph, fusion->parts[i]);
    for (int i = 0; i < fusion->part_count; i++)
        release_inputs(fusion->parts[i]);
}

void graph_run(struct graph *graph)
{
    for (int i = 0; i < graph->info.input_count; i++) {
        struct port *input = &graph->inputs[i];
        graph->has_shapes &= shape_equal(input->last_shape, input->slot->value->shape);
        input->last_shape = input->slot->value->shape;
    }
    const enum stage first = graph->has_shapes ? PER_RUN : PER_SHAPES;
    for (size_t i = 0; i < graph->node_count && clamp_ok(graph->ctx); i++) {
        const struct graph_node *node = &graph->nodes[i];
        if (node_place(node) != node || node->stage < first)
            continue;
        if (node->fusion) {
            run_fusion(graph, node->fusion);
        } else {
            run_node(graph, node);
            release_inputs(node);
        }
    }
    graph->has_shapes = clamp_ok(graph->ctx);
}

void graph_end_run(struct graph *graph)
{
    for (size_t i = 0; i < graph->slot_count; i++)
        if (!graph->slots[i].is_kept)
            slot_set(&graph->slots[i], NULL);
}
