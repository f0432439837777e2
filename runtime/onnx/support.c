/* Which nodes can run. An attribute that an op does not know would change its result in silence,
 * so that is as unsupported as an unknown op. */
#include "core/listing.h"
#include "onnx/ops/ops.h"

#include <string.h>

const struct onnx_op *onnx_op_find(const char *type)
{
    static const struct onnx_op *const families[] = {
        onnx_constant_ops, onnx_shape_ops,  onnx_elementwise_ops, onnx_activation_ops,
        onnx_index_ops,    onnx_reduce_ops, onnx_product_ops,     onnx_norm_ops,
        onnx_window_ops,   onnx_resize_ops, onnx_recurrent_ops,   onnx_loss_ops,
    };
    for (size_t i = 0; i < COUNT_OF(families); i++)
        for (const struct onnx_op *op = families[i]; op->type; op++)
            if (strcmp(op->type, type) == 0)
                return op;
    return NULL;
}

/* The end of `word` in a list with the given separator; NULL if it is not there. */
static const char *find_word(const char *list, const char *word, char separator)
{
    for (size_t length = strlen(word);; list++) {
        if (length > 0 && strcspn(list, "= |") == length && strncmp(list, word, length) == 0)
            return list + length;
        list += strcspn(list, separator == ' ' ? " " : " |");
        if (*list != separator)
            return NULL;
    }
}

static bool refuse_setting(struct text *why, const Onnx__Attribute *attribute, const char *setting)
{
    text_add(why, " with %.100s%s%.100s", or_empty(attribute->name), *setting ? "=" : "", setting);
    return false;
}

static bool check_attribute(const struct onnx_op *op, const Onnx__Attribute *attribute,
                            struct text *why)
{
    const char *choices = find_word(or_empty(op->attributes), or_empty(attribute->name), ' ');
    if (!choices || *choices != '=')
        return choices || refuse_setting(why, attribute, "");
    size_t count = (size_t)max64((int64_t)(attribute->n_ints + attribute->n_strings), 1);
    for (size_t i = 0; i < count; i++) {
        struct text setting = {0};
        if (i < attribute->n_ints || attribute->has_i)
            text_add(&setting, "%lld",
                     (long long)(i < attribute->n_ints ? attribute->ints[i] : attribute->i));
        else if (attribute->n_strings || attribute->s)
            text_add(&setting, "%s", attribute->n_strings ? attribute->strings[i] : attribute->s);
        else
            text_add(&setting, "%g", attribute->f);
        if (!find_word(choices + 1, setting.chars, '|'))
            return refuse_setting(why, attribute, setting.chars);
    }
    return true;
}

static bool check_arguments(const struct graph_node *node, struct text *why)
{
    const struct onnx_op *op = node->op;
    for (int i = 0; i < max64(node->in_count, op->inputs); i++) {
        bool is_given = i < node->in_count && node->in[i];
        bool is_needed = i < op->inputs || op->optional_inputs == ANY_NUMBER;
        if (is_needed ? !is_given : is_given && i >= op->inputs + op->optional_inputs) {
            text_add(why, " with%s an input %d", is_given ? "" : "out", i);
            return false;
        }
    }
    if (op->optional_outputs != ANY_NUMBER && node->out_count > 1 + op->optional_outputs) {
        text_add(why, " with its output %d in use", node->out_count - 1);
        return false;
    }
    if (node->cast_to && onnx_type_facts(node->cast_to)->kind == KIND_UNSUPPORTED) {
        text_add(why, " to %s", onnx_type_facts(node->cast_to)->name);
        return false;
    }
    return true;
}

bool node_is_supported(const struct graph *graph, const struct graph_node *node, struct text *why)
{
    struct text unheard = {0};
    why = why ? why : &unheard;
    const struct onnx_op *op = node->op;
    if (!op) {
        if (*or_empty(node->stored->domain))
            text_add(why, " of the domain %.100s", node->stored->domain);
        return false;
    }
    if (graph->file.opset < max64(op->since, 1)) {
        text_add(why, " at opset %lld", (long long)graph->file.opset);
        return false;
    }
    for (size_t i = 0; i < node->stored->n_attributes; i++)
        if (!check_attribute(op, node->stored->attributes[i], why))
            return false;
    return check_arguments(node, why) && (!op->supports || op->supports(node, why));
}

static clamp_onnx_op *count_of_type(struct graph *graph, json_t *positions, const char *type)
{
    json_t *position = json_object_get(positions, type);
    if (position)
        return &graph->op_counts[json_integer_value(position)];
    json_object_set_new_nocheck(positions, type, json_integer(graph->op_type_count));
    graph->op_counts[graph->op_type_count] = (clamp_onnx_op){type};
    return &graph->op_counts[graph->op_type_count++];
}

void graph_check_support(struct graph *graph)
{
    const Onnx__Graph *stored = graph->file.model->graph;
    graph->op_counts = graph_alloc(graph, 2 * stored->n_nodes, sizeof *graph->op_counts);
    if (!graph->op_counts)
        return;
    json_t *positions = json_object();
    for (size_t i = 0; i < stored->n_nodes; i++)
        count_of_type(graph, positions, or_empty(stored->nodes[i]->type))->count++;

    struct listing listing = {0};
    for (const struct graph_node *node = graph->nodes; node < graph->nodes + graph->node_count;
         node++) {
        struct text why = {0};
        node_describe(graph->ctx, node, &why);
        if ((node->fusion && node->fusion->whole.op->never_declines) ||
            node_is_supported(graph, node, &why))
            continue;
        clamp_onnx_op *count = count_of_type(graph, positions, or_empty(node->stored->type));
        if (!count->unsupported) {
            count->unsupported = graph_string(graph, why.chars);
            listing_add(&listing, "%s", why.chars);
        }
    }
    json_decref(positions);
    if (listing.count > 0)
        graph->unsupported = graph_string(graph, listing_finish(&listing));
}
