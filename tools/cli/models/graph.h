/* An ONNX file as a network. It has no `forward`: graph_run takes that place. */
#ifndef CLI_GRAPH_H
#define CLI_GRAPH_H

#include "models.h"

#include <clamp/onnx.h>

#define DYNAMIC_EXPORT                                                                             \
    "export it with a batch of 2 or more, by clamp_torch.export or by torch.onnx.export(..., "     \
    "optimize=False, dynamic_shapes=({0: torch.export.Dim.DYNAMIC}, ...))"

enum { GRAPH_BATCH = 32 };

/* `freeze` is as in a model_spec. Call network_free whatever this returns. */
bool graph_load(struct network *network, clamp_context *ctx, const char *path,
                const char *const *freeze);

/* As clamp_onnx_run, with the inputs in the graph's order. */
clamp_tensor *graph_run(const struct network *network, clamp_tensor *const *inputs,
                        clamp_tensor **outputs);

/* Whether an input's first axis is the batch's. Those that vary are; if none does, those that are
 * as long as the first. */
bool graph_input_has_examples(const struct network *network, const clamp_onnx_value *input);

#endif
