/* ONNX files as models. docs/onnx.md says how to export one from PyTorch, and has the limits. */
#ifndef CLAMP_ONNX_H
#define CLAMP_ONNX_H

#include <clamp/model.h>
#include <clamp/weights.h>

CLAMP_BEGIN_DECLS

typedef struct clamp_onnx_opts {
    size_t size;
    /* Patterns such as "encoder.*", and then NULL. Each must match a parameter. Those that the file
     * marks as frozen are frozen too. */
    const char *const *freeze;
    int64_t allow_unsupported; /* such an op is then an error of clamp_onnx_run, not of loading */
} clamp_onnx_opts;

#define CLAMP_ONNX_DEFAULTS .size = sizeof(clamp_onnx_opts)
#define CLAMP_ONNX_OPTS(...) CLAMP_OPTS(clamp_onnx_opts, CLAMP_ONNX_DEFAULTS, __VA_ARGS__)

/* A model with the file's parameters and buffers, under their names. NULL on failure. */
CLAMP_API clamp_model *clamp_onnx_load(clamp_context *ctx, const char *path,
                                       const clamp_onnx_opts *opts);

/* Runs the graph, as in a loss callback or inside clamp_eval_begin, and gives its first output.
 * `inputs` has each of the graph's inputs by name, in any order; a NULL name stands for the input
 * at that position. Each is converted if no value is lost, so integers serve as floats. `outputs`
 * is NULL, or has room for all of them and is filled even on failure, unless the model is NULL.
 *
 * Dropout and batch norm follow clamp_model_is_training. */
CLAMP_API clamp_tensor *clamp_onnx_run(clamp_model *model, const clamp_named_tensor *inputs,
                                       int input_count, clamp_tensor **outputs);

/* These structs live with the model; later versions add fields at the end. */
typedef struct clamp_onnx_value {
    const char *name;
    const char *stored_type; /* as ONNX spells it, such as "int64" */
    clamp_dims shape;        /* -1 for a size that may vary; `count` is -1 if the rank may too */
    clamp_dtype dtype;       /* that holds it (clamp/array.h) */
    int reserved;
} clamp_onnx_value;

typedef struct clamp_onnx_op {
    const char *type; /* such as "Conv" */
    int64_t count;
    const char *unsupported; /* NULL, or why not, with the module of the first such node */
} clamp_onnx_op;

typedef struct clamp_onnx_info {
    const char *producer;
    int64_t opset, node_count;
    int input_count, output_count;

    /* NULL, or what the export did to the parameters, and how to export instead. The graph runs,
     * but making an optimizer for it fails with this message. */
    const char *untrainable;
} clamp_onnx_info;

/* NULL, and no error, for a model that did not come from clamp_onnx_load or past the end. */
CLAMP_API const clamp_onnx_info *clamp_onnx_describe(const clamp_model *model);
CLAMP_API const clamp_onnx_value *clamp_onnx_input_at(const clamp_model *model, int index);
CLAMP_API const clamp_onnx_value *clamp_onnx_output_at(const clamp_model *model, int index);
CLAMP_API const clamp_onnx_op *clamp_onnx_op_at(const clamp_model *model, int index);

CLAMP_END_DECLS

#endif
