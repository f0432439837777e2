/* What PyTorch's exporter says only in a file's metadata. */
#ifndef ONNX_TORCH_H
#define ONNX_TORCH_H

#include "onnx/graph.h"

#define TORCH_EXPORT_ADVICE                                                                        \
    "Export it with clamp_torch.export(model, batch, path), or with torch.onnx.export(model, "     \
    "args, path, dynamo=True, optimize=False, dynamic_shapes=...)"

/* Keys of a node's metadata, and of the graph's. */
#define TORCH_CALL "pkg.torch.onnx.fx_node"
#define TORCH_SIGNATURE "pkg.torch.export.ExportedProgram.graph_signature"

/* Sets the node's module, source and call. */
void torch_read_origin(clamp_context *ctx, struct graph_node *node);

/* Whether the node is part of this ATen op, such as "embedding". */
bool torch_call_is(const struct graph_node *node, const char *op);

/* A number or a truth value among that op's arguments. */
double torch_argument(const struct graph_node *node, int position, const char *keyword,
                      double otherwise);

/* Whether a tensor is at this position among them. */
bool torch_is_given(const struct graph_node *node, int position);

/* PARAMETER, BUFFER, or CONSTANT for what is not in the state_dict; COMPUTED if it does not say. */
enum role torch_role(const struct slot *slot);

/* The module's tensors: a new object from what nodes' calls name them to [name, role]. A buffer
 * that the forward pass changes is there again, as COMPUTED. NULL if the file has no such list. */
json_t *torch_signature(const struct graph *graph);

static inline const char *signature_name(const json_t *entry)
{
    return or_empty(json_string_value(json_array_get(entry, 0)));
}

static inline enum role signature_role(const json_t *entry)
{
    return entry ? (enum role)json_integer_value(json_array_get(entry, 1)) : CONSTANT;
}

/* trainable.c: whether training would give what PyTorch's does. If not, adds to `why`. */
bool torch_export_is_trainable(const struct graph *graph, json_t *signature, struct text *why);

#endif
