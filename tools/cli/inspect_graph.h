/* What `clamp inspect` says of an ONNX graph, besides its weights. */
#ifndef CLI_INSPECT_GRAPH_H
#define CLI_INSPECT_GRAPH_H

#include "console.h"

#include <clamp/onnx.h>

json_t *describe_graph(const clamp_model *model);
void print_graph(const json_t *graph);

#endif
