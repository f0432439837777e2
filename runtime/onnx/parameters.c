/* A file's initializers as a model's parameters and buffers. */
#include "nn/model.h"
#include "onnx/ops/ops.h"
#include "onnx/torch.h"

#include <clamp/autograd.h>

#include <stdlib.h>
#include <string.h>

/* In an export that folded parameters, a nameless initializer of more elements is taken for one. */
enum { MOST_ELEMENTS_OF_A_CONSTANT = 64 };

static bool is_large(const Onnx__Tensor *stored)
{
    double count = 1;
    for (size_t i = 0; i < stored->n_dims; i++)
        count *= (double)stored->dims[i];
    return count > MOST_ELEMENTS_OF_A_CONSTANT;
}

static enum role role_of(const struct graph *graph, const struct slot *slot, bool has_signature)
{
    if (!onnx_is_float(slot->type))
        return CONSTANT;
    if (torch_role(slot) != COMPUTED)
        return torch_role(slot);
    if (slot->is_statistic)
        return BUFFER;
    bool may_be_weight = has_signature ? graph->info.untrainable && is_large(slot->stored)
                                       : slot->stored->n_dims > 0;
    return may_be_weight && !slot->is_setting ? PARAMETER : CONSTANT;
}

void graph_assign_roles(struct graph *graph)
{
    graph->traced_in_training =
        strcmp(or_empty(METADATA(graph->file.model, "clamp.training")), "true") == 0;
    for (const struct graph_node *node = graph->nodes; node < graph->nodes + graph->node_count;
         node++) {
        graph->traced_in_training |= torch_call_is(node, "_native_batch_norm_legit_functional");
        for (int i = 0; node->op && i < node->in_count; i++) {
            if (node->in[i]) {
                node->in[i]->is_statistic |= is_among(node->op->statistics, i);
                node->in[i]->is_setting |= is_among(node->op->settings, i);
            }
        }
    }
    json_t *signature = torch_signature(graph);
    struct text why = {0};
    text_add(&why, "%.1000s can be run, but not trained: ", graph->file.source.path);
    if (!torch_export_is_trainable(graph, signature, &why))
        graph->info.untrainable = graph_string(graph, why.chars);
    for (struct slot *slot = graph->slots; slot < graph->slots + graph->slot_count; slot++)
        if (slot->stored)
            slot->role = role_of(graph, slot, signature);
    json_decref(signature);
}

/* ---- The model ---- */

enum { AS_FACTOR = 1, IN_NORM = 2, OTHERWISE = 4 };

static void note_uses(const struct graph *graph, const struct graph_node *node, uint8_t *uses)
{
    for (int i = 0; node->op && i < node->in_count; i++)
        if (node->in[i] && !node->op->reads_only_shape)
            uses[node->in[i] - graph->slots] |= is_among(node->op->factors, i) ? AS_FACTOR
                                                : node->op->is_norm && i > 0   ? IN_NORM
                                                                               : OTHERWISE;
}

static void add_entries(struct graph *graph)
{
    clamp_context *ctx = graph->ctx;
    uint8_t *uses = host_alloc(ctx, graph->slot_count, 1);
    for (size_t i = 0; uses && i < graph->node_count; i++) {
        const struct graph_node *node = &graph->nodes[i];
        note_uses(graph, node->fusion ? &node->fusion->whole : node, uses);
    }
    for (size_t i = 0; uses && i < graph->slot_count && clamp_ok(ctx); i++) {
        struct slot *slot = &graph->slots[i];
        if (slot->role != PARAMETER && slot->role != BUFFER)
            continue;
        enum entry_kind kind = slot->role == BUFFER   ? ENTRY_BUFFER
                               : uses[i] == AS_FACTOR ? ENTRY_MATRIX
                               : uses[i] == IN_NORM   ? ENTRY_NORM_WEIGHT
                                                      : ENTRY_WEIGHT;
        struct scope_mark mark = scope_mark(ctx);
        clamp_tensor *initial = stored_weights(&graph->file, slot->stored);
        slot_set(slot,
                 value_of_tensor(slot->type, model_add(graph->model, slot->name, kind, initial)));
        scope_unwind(ctx, mark);
    }
    free(uses);
}

/* What clamp_torch.export wrote, of the given JSON type. NULL if the file has none. */
static json_t *exported_json(const struct graph *graph, const char *key, json_type type)
{
    const char *text = METADATA(graph->file.model, key);
    json_t *value = NULL;
    json_error_t error;
    if (text && !json_parse(text, strlen(text), &value, &error))
        fail(graph->ctx, CLAMP_ERROR_MEMORY, "the host is out of memory");
    if (!text || (value && json_typeof(value) == type))
        return value;
    source_error(&graph->file.source, "is damaged: its %s cannot be read", key);
    json_decref(value);
    return NULL;
}

static struct entry *exported_entry(const struct graph *graph, const json_t *name)
{
    struct entry *entry = model_find(graph->model, or_empty(json_string_value(name)));
    if (!entry)
        source_error(&graph->file.source, "has lost %.200s since clamp_torch.export wrote it",
                     or_empty(json_string_value(name)));
    return entry;
}

/* A plain export has a tied weight under one name only. A layer that reads another's weight, and
 * whose own is missing, gives a further one. */
static void infer_ties(const struct graph *graph)
{
    json_t *signature = torch_signature(graph), *missing = json_object(), *entry;
    const char *key;
    json_object_foreach (signature, key, entry) {
        if (signature_role(entry) == PARAMETER && !graph_find(graph, signature_name(entry)))
            json_object_set_new_nocheck(missing, signature_name(entry), json_true());
    }
    for (size_t n = 0; n < graph->node_count && !graph->info.untrainable; n++) {
        const struct graph_node *node = &graph->nodes[n];
        for (int i = 0; i < node->in_count; i++) {
            const struct slot *slot = node->in[i];
            const char *last = slot && slot->role == PARAMETER ? strrchr(slot->name, '.') : NULL;
            struct text name = {0};
            text_add(&name, "%s%s", name_string(graph->ctx, node->module), or_empty(last));
            if (last && json_object_del(missing, name.chars) == 0)
                model_tie(graph->model, name.chars, slot->name);
        }
    }
    json_decref(missing);
    json_decref(signature);
}

static void add_ties(const struct graph *graph)
{
    json_t *tied = exported_json(graph, "clamp.tied", JSON_OBJECT), *name;
    const char *other_name;
    json_object_foreach (tied, other_name, name) {
        if (exported_entry(graph, name))
            model_tie(graph->model, other_name, json_string_value(name));
    }
    if (!tied)
        infer_ties(graph);
    json_decref(tied);
}

static void freeze_matching(const struct graph *graph, const char *pattern)
{
    const struct entry_list *parameters = &graph->model->parameters;
    bool matched = false;
    for (struct entry *entry = parameters->items; entry < parameters->items + parameters->count;
         entry++) {
        const char *name;
        for (size_t i = 0; (name = entry_name_at(entry, i)); i++) {
            if (name_matches(pattern, name)) {
                clamp_set_requires_grad(entry->tensor, false);
                matched = true;
            }
        }
    }
    if (!matched)
        fail(
            graph->ctx, CLAMP_ERROR_ARGUMENT,
            "\"%.200s\" matches no parameter of %s, so nothing would be frozen. '*' stands for any "
            "run of characters%s%s",
            pattern, graph->file.source.path, parameters->count ? ", and the first name is " : "",
            parameters->count ? parameters->items[0].name : "");
}

void graph_fill_model(struct graph *graph, const char *const *freeze)
{
    graph->conditions = exported_json(graph, "clamp.conditions", JSON_ARRAY);
    add_entries(graph);
    add_ties(graph);
    json_t *frozen = exported_json(graph, "clamp.frozen", JSON_ARRAY);
    for (size_t i = 0; i < json_array_size(frozen); i++) {
        const struct entry *entry = exported_entry(graph, json_array_get(frozen, i));
        if (entry)
            clamp_set_requires_grad(entry->tensor, false);
    }
    json_decref(frozen);
    for (; freeze && *freeze && clamp_ok(graph->ctx); freeze++)
        freeze_matching(graph, *freeze);
}
