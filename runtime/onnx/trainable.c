/* Recognising exports that compute the right outputs, but could not be trained as PyTorch would
 * train their model. */
#include "onnx/torch.h"

#include "onnx/ops/ops.h"

#include <string.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

static bool lost(struct text *why, const char *what, const char *name)
{
    text_add(why, "its export %s %.200s. " TORCH_EXPORT_ADVICE, what, name);
    return false;
}

static bool is_intact(const struct graph *graph, const json_t *entry)
{
    const struct slot *slot = graph_find(graph, signature_name(entry));
    enum role role = signature_role(entry);
    return (role != PARAMETER && role != BUFFER) ||
           (slot && slot->stored && torch_role(slot) == role);
}

/* Every tensor that a node's call reads must be there under its name, and every detach as a node.
 */
static bool check_call(const struct graph *graph, const json_t *signature, const char *call,
                       struct text *why)
{
    for (const char *at = strstr(call, "args = "); at && (at = strchr(at, '%')); at++) {
        struct text name = {0};
        text_add(&name, "%.*s", (int)min64((int64_t)strspn(at + 1, NAME_CHARACTERS), 2000), at + 1);
        const json_t *entry = json_object_get(signature, name.chars);
        if (!is_intact(graph, entry))
            return lost(why, "merged or folded", signature_name(entry));
        if (!entry && strncmp(name.chars, "detach", 6) == 0 && !graph_find(graph, name.chars))
            return lost(why, "dropped a call of", "detach()");
    }
    return true;
}

/* A constant that was worked out from a parameter, as exp(log_scale) is, lists that parameter. */
static bool check_folded(const struct slot *slot, const json_t *parameters, struct text *why)
{
    const char *list = slot->declaration
                           ? METADATA(slot->declaration, "pkg.onnxscript.optimizer.folded_from")
                           : NULL;
    for (const char *at = list, *end; at && (at = strchr(at, '\'')) && (end = strchr(++at, '\''));
         at = end + 1) {
        const json_t *entry = json_object_getn(parameters, at, (size_t)(end - at));
        if (entry)
            return lost(why, "folded", signature_name(entry));
    }
    return true;
}

static bool check_constants(const struct graph *graph, json_t *signature, struct text *why)
{
    json_t *parameters = json_object(), *entry;
    const char *key;
    json_object_foreach (signature, key, entry) {
        if (signature_role(entry) == PARAMETER)
            json_object_set_nocheck(parameters, signature_name(entry), entry);
    }
    bool intact = true;
    for (size_t i = 0; i < graph->slot_count && intact; i++)
        intact =
            !onnx_is_float(graph->slots[i].type) || check_folded(&graph->slots[i], parameters, why);
    json_decref(parameters);
    return intact;
}

/* No node changes a buffer. libclamp makes up for that in batch norm alone. */
static bool check_buffers(const struct graph *graph, json_t *signature, struct text *why)
{
    const char *key;
    json_t *entry;
    json_object_foreach (signature, key, entry) {
        const struct slot *slot = graph_find(graph, signature_name(entry));
        const bool only_counts_batches =
            strstr(signature_name(entry), "num_batches_tracked") && !(slot && slot->uses > 0);
        if (signature_role(entry) == COMPUTED && !only_counts_batches &&
            !(slot && slot->is_statistic)) {
            text_add(why, "its forward pass changes the buffer %.200s, and ONNX cannot say how",
                     signature_name(entry));
            return false;
        }
    }
    return true;
}

/* Whether a call of arithmetic that `text` names after `mark` has no node. */
static bool names_lost_arithmetic(const char *text, char mark, const json_t *calls)
{
    static const char *const ops[] = {"add", "sub", "mul", "div"};
    for (const char *at = text; (at = strchr(at, mark)); at++) {
        const size_t length = strspn(at + 1, NAME_CHARACTERS);
        for (size_t i = 0; i < COUNT_OF(ops); i++)
            if (strncmp(at + 1, ops[i], 3) == 0 && 3 + strspn(at + 4, "_0123456789") == length &&
                !json_object_getn(calls, at + 1, length))
                return true;
    }
    return false;
}

/* The optimizer drops x * 1 and x + 0, even if that number is a parameter. A parameter may also be
 * missing because it is tied or unused, so it takes such a gap in the calls as well. */
static bool check_neutral_parameters(const struct graph *graph, json_t *signature, struct text *why)
{
    const char *key, *missing = NULL;
    json_t *entry;
    json_object_foreach (signature, key, entry) {
        if (!missing && signature_role(entry) == PARAMETER &&
            !graph_find(graph, signature_name(entry)))
            missing = signature_name(entry);
    }
    if (!missing || METADATA(graph->file.model, "clamp.tied"))
        return true;

    const Onnx__Graph *stored = graph->file.model->graph;
    json_t *calls = json_object();
    for (size_t i = 0; i < stored->n_nodes; i++) {
        const char *call = or_empty(METADATA(stored->nodes[i], TORCH_CALL));
        if (*call)
            json_object_setn_new_nocheck(calls, call + 1, strspn(call + 1, NAME_CHARACTERS),
                                         json_true());
    }
    const char *outputs = strstr(METADATA(stored, TORCH_SIGNATURE), "# outputs");
    bool has_gap = names_lost_arithmetic(or_empty(outputs), '\n', calls);
    for (size_t i = 0; i < graph->node_count && !has_gap; i++)
        has_gap = names_lost_arithmetic(or_empty(graph->nodes[i].torch_call), '%', calls);
    json_decref(calls);
    return !has_gap || lost(why, "left out", missing);
}

static bool check_export(const struct graph *graph, json_t *signature, struct text *why)
{
    for (size_t i = 0; i < graph->node_count; i++) {
        const struct graph_node *node = &graph->nodes[i];
        if (!check_call(graph, signature, or_empty(node->torch_call), why))
            return false;
        if (torch_call_is(node, "embedding") && torch_argument(node, 3, "scale_grad_by_freq", 0)) {
            node_describe(graph->ctx, node, why);
            text_add(why, " has scale_grad_by_freq, which is not supported");
            return false;
        }
    }
    return check_constants(graph, signature, why) && check_buffers(graph, signature, why) &&
           check_neutral_parameters(graph, signature, why);
}

static bool has_layers_name(const struct slot *slot)
{
    const char *dot = strrchr(slot->name, '.'), *last = dot ? dot + 1 : slot->name;
    return slot->is_statistic || strstr(last, "weight") || strstr(last, "bias");
}

static bool is_layer(const struct graph_node *node)
{
    return node->op && (node->op->factors || node->op->is_norm);
}

/* The legacy exporter does not say what is a parameter, nor which row of an embedding is padding.
 */
static bool check_legacy_export(const struct graph *graph, struct text *why)
{
    for (size_t i = 0; i < graph->slot_count; i++) {
        const struct slot *slot = &graph->slots[i];
        if (slot->same_as && slot->same_as->stored && onnx_is_float(slot->same_as->type))
            return lost(why, "merged", slot->name);
        if (slot->stored && onnx_is_float(slot->type) && !has_layers_name(slot))
            return lost(why,
                        strstr(slot->name, "::") ? "folded parameters into"
                                                 : "does not say whether to train",
                        slot->name);
    }
    for (const struct graph_node *node = graph->nodes; node < graph->nodes + graph->node_count;
         node++) {
        for (int i = 0; i < node->in_count; i++) {
            const struct slot *in = node->in[i];
            if (in && in->stored && onnx_is_float(in->type) && !is_layer(node))
                return lost(why,
                            node_is(node, "Gather") ? "left out the padding_idx of"
                                                    : "does not say whether to train",
                            in->name);
        }
    }
    return true;
}

bool torch_export_is_trainable(const struct graph *graph, json_t *signature, struct text *why)
{
    if (signature)
        return check_export(graph, signature, why);
    return strcmp(graph->info.producer, "pytorch") != 0 || check_legacy_export(graph, why);
}
