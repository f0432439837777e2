/* Linking a file's nodes into a graph. */
#include "onnx/graph.h"

#include "onnx/torch.h"

#include <stdlib.h>
#include <string.h>

void *graph_alloc(struct graph *graph, size_t count, size_t size)
{
    if (!RESERVE(graph->ctx, graph->blocks, graph->block_capacity, graph->block_count + 1))
        return NULL;
    return graph->blocks[graph->block_count++] = host_alloc(graph->ctx, count, size);
}

const char *graph_string(struct graph *graph, const char *text)
{
    char *copy = graph_alloc(graph, strlen(text) + 1, 1);
    return copy ? memcpy(copy, text, strlen(text) + 1) : NULL;
}

static void destroy_graph(void *self)
{
    struct graph *graph = self;
    for (size_t i = 0; i < graph->slot_count; i++)
        object_unref(graph->slots[i].value);
    for (size_t i = 0; i < graph->block_count; i++)
        free(graph->blocks[i]);
    free(graph->blocks);
    json_decref(graph->slot_numbers);
    json_decref(graph->conditions);
    onnx_file_close(&graph->file);
    free(graph);
}

struct slot *graph_find(const struct graph *graph, const char *name)
{
    json_t *number = json_object_get(graph->slot_numbers, or_empty(name));
    return number ? &graph->slots[json_integer_value(number)] : NULL;
}

bool node_is(const struct graph_node *node, const char *type)
{
    return node && !*or_empty(node->stored->domain) &&
           strcmp(or_empty(node->stored->type), type) == 0;
}

const Onnx__Attribute *node_attribute(const struct graph_node *node, const char *name)
{
    for (size_t i = 0; i < node->stored->n_attributes; i++)
        if (strcmp(or_empty(node->stored->attributes[i]->name), name) == 0)
            return node->stored->attributes[i];
    return NULL;
}

void node_describe(const clamp_context *ctx, const struct graph_node *node, struct text *text)
{
    text_add(text, "%.300s%s%.100s", name_string(ctx, node->module), node->module ? "/" : "",
             or_empty(node->stored->type));
    if (node->source)
        text_add(text, " (%s)", name_string(ctx, node->source));
    else if (!node->module && *or_empty(node->stored->name))
        text_add(text, " (the node \"%.200s\")", node->stored->name);
}

/* ---- Names ---- */

static struct slot *define(struct graph *graph, const char *name, enum role role)
{
    name = or_empty(name);
    if (json_object_get(graph->slot_numbers, name)) {
        source_error(&graph->file.source, "is damaged: it defines \"%.200s\" twice", name);
        return NULL;
    }
    json_t *number = json_integer((json_int_t)graph->slot_count);
    if (json_object_set_new_nocheck(graph->slot_numbers, name, number) != 0) {
        fail(graph->ctx, CLAMP_ERROR_MEMORY, "the host is out of memory");
        return NULL;
    }
    graph->slots[graph->slot_count] = (struct slot){name, role};
    return &graph->slots[graph->slot_count++];
}

static struct slot *look_up(struct graph *graph, const char *name)
{
    struct slot *slot = graph_find(graph, name);
    if (!slot)
        source_error(&graph->file.source, "is damaged: \"%.200s\" is used before it is defined",
                     or_empty(name));
    return slot;
}

static void link_node(struct graph *graph, const Onnx__Node *stored)
{
    struct graph_node *node = &graph->nodes[graph->node_count++];
    *node = (struct graph_node){stored, .in_count = (int)stored->n_inputs,
                                .out_count = (int)stored->n_outputs};
    node->op = *or_empty(stored->domain) ? NULL : onnx_op_find(or_empty(stored->type));
    node->in = graph_alloc(graph, stored->n_inputs + stored->n_outputs, sizeof(struct slot *));
    if (!node->in)
        return;
    node->out = node->in + node->in_count;
    for (int i = 0; i < node->in_count; i++)
        node->in[i] = *stored->inputs[i] ? look_up(graph, stored->inputs[i]) : NULL;
    for (int i = 0; i < node->out_count; i++)
        if (*stored->outputs[i] && (node->out[i] = define(graph, stored->outputs[i], COMPUTED)))
            node->out[i]->producer = node;
    torch_read_origin(graph->ctx, node);
}

static void declare(struct graph *graph, Onnx__Declaration *const *declarations, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct slot *slot = graph_find(graph, declarations[i]->name);
        const Onnx__Type *type = declarations[i]->type;
        if (!slot || slot->declaration)
            continue;
        slot->declaration = declarations[i];
        if (type && type->tensor && !slot->stored)
            slot->type = type->tensor->element;
    }
}

static void open_port(struct graph *graph, struct port *port, const Onnx__Declaration *declaration,
                      struct slot *slot)
{
    const Onnx__TensorType *tensor = declaration->type ? declaration->type->tensor : NULL;
    const Onnx__Shape *shape = tensor ? tensor->shape : NULL;
    const struct onnx_type_facts *type = onnx_type_facts(tensor ? tensor->element : 0);
    const char *name = or_empty(declaration->name);
    if (type->kind == KIND_UNSUPPORTED)
        source_error(&graph->file.source, "\"%.200s\" has %s, which is not supported", name,
                     type->name);
    else if (shape && shape->n_sizes > CLAMP_MAX_RANK)
        source_error(&graph->file.source,
                     "\"%.200s\" has more than %d axes, which is not supported", name,
                     CLAMP_MAX_RANK);
    else if (shape)
        port_read_shape(graph, port, shape);
    port->slot = slot;
    port->public = (clamp_onnx_value){
        name, type->name, {shape ? port->shape.rank : -1, port->shape.dims}, type->dtype};
}

static bool link_all(struct graph *graph)
{
    const Onnx__Graph *stored = graph->file.model->graph;
    clamp_onnx_info *info = &graph->info;
    size_t slots = stored->n_initializers + stored->n_inputs;
    for (size_t i = 0; i < stored->n_nodes; i++)
        slots += stored->nodes[i]->n_outputs;
    graph->slot_numbers = json_object();
    graph->slots = graph_alloc(graph, slots, sizeof *graph->slots);
    graph->nodes = graph_alloc(graph, stored->n_nodes, sizeof *graph->nodes);
    graph->inputs = graph_alloc(graph, stored->n_inputs, sizeof *graph->inputs);
    graph->outputs = graph_alloc(graph, stored->n_outputs, sizeof *graph->outputs);
    if (!graph->slots || !graph->nodes || !graph->inputs || !graph->outputs)
        return false;

    for (size_t i = 0; i < stored->n_initializers && clamp_ok(graph->ctx); i++) {
        struct slot *slot = define(graph, stored->initializers[i]->name, CONSTANT);
        if (slot) {
            slot->stored = stored->initializers[i];
            slot->type = slot->stored->type;
        }
    }
    /* Old files list their initializers among the inputs. */
    for (size_t i = 0; i < stored->n_inputs && clamp_ok(graph->ctx); i++) {
        const struct slot *known = graph_find(graph, stored->inputs[i]->name);
        if (!known || !known->stored)
            open_port(graph, &graph->inputs[info->input_count++], stored->inputs[i],
                      define(graph, stored->inputs[i]->name, INPUT));
    }
    for (size_t i = 0; i < stored->n_nodes && clamp_ok(graph->ctx); i++)
        link_node(graph, stored->nodes[i]);
    for (size_t i = 0; i < stored->n_outputs && clamp_ok(graph->ctx); i++)
        open_port(graph, &graph->outputs[info->output_count++], stored->outputs[i],
                  look_up(graph, stored->outputs[i]->name));
    if (!clamp_ok(graph->ctx))
        return false;
    declare(graph, stored->inputs, stored->n_inputs);
    declare(graph, stored->values, stored->n_values);
    declare(graph, stored->outputs, stored->n_outputs);
    return info->output_count > 0 || refuse(&graph->file.source, "has a graph with no output");
}

/* ---- Pruning ---- */

static struct slot *resolved(struct slot *slot)
{
    return slot && slot->same_as ? slot->same_as : slot;
}

/* A CastLike needs only the type of its second input, which would otherwise count as used. */
static void read_cast(struct graph_node *node)
{
    const Onnx__Attribute *to = node_is(node, "Cast") ? node_attribute(node, "to") : NULL;
    if (to)
        node->cast_to = (int)min64(max64(to->i, 0), INT32_MAX);
    if (node_is(node, "CastLike") && node->in_count == 2 && node->in[1] && node->in[1]->type) {
        node->cast_to = node->in[1]->type;
        node->in[1] = NULL;
    }
}

static void bypass_identities(struct graph *graph)
{
    for (struct graph_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        for (int i = 0; i < node->in_count; i++)
            node->in[i] = resolved(node->in[i]);
        read_cast(node);
        if (node->in_count == 0 || node->out_count == 0 || !node->in[0] || !node->out[0])
            continue;
        if ((node_is(node, "Identity") && !torch_call_is(node, "detach")) ||
            (node->cast_to && node->cast_to == node->in[0]->type))
            node->out[0]->same_as = node->in[0];
    }
    for (int i = 0; i < graph->info.output_count; i++)
        graph->outputs[i].slot = resolved(graph->outputs[i].slot);
}

static void drop_unused(struct graph *graph)
{
    for (int i = 0; i < graph->info.output_count; i++)
        graph->outputs[i].slot->uses++;
    for (size_t n = graph->node_count; n-- > 0;) {
        struct graph_node *node = &graph->nodes[n];
        while (node->out_count > 0 &&
               (!node->out[node->out_count - 1] || node->out[node->out_count - 1]->uses == 0))
            node->out_count--;
        for (int i = 0; i < node->in_count && node->out_count > 0; i++)
            if (node->in[i])
                node->in[i]->uses++;
    }

    size_t kept = 0;
    for (size_t n = 0; n < graph->node_count; n++) {
        const struct graph_node *node = &graph->nodes[n];
        for (size_t i = 0; i < node->stored->n_outputs; i++) {
            if (node->out[i])
                node->out[i]->producer = node->out[i]->uses > 0 ? &graph->nodes[kept] : NULL;
            if (node->out[i] && node->out[i]->uses == 0)
                node->out[i] = NULL;
        }
        if (node->out_count > 0)
            graph->nodes[kept++] = *node;
    }
    graph->node_count = kept;
}

struct graph *graph_read(clamp_context *ctx, const char *path)
{
    struct graph *graph = object_new(ctx, sizeof *graph, destroy_graph);
    if (!graph)
        return NULL;
    graph->ctx = ctx;
    if (onnx_file_open(&graph->file, ctx, path) && link_all(graph)) {
        graph->info.producer = or_empty(graph->file.model->producer);
        graph->info.opset = graph->file.opset;
        graph->info.node_count = (int64_t)graph->node_count;
        bypass_identities(graph);
        drop_unused(graph);
    }
    if (clamp_ok(ctx))
        return graph;
    object_unref(graph);
    return NULL;
}
