/* clamp/onnx.h in a build without the feature. */
#include "nn/model.h"

#include <clamp/onnx.h>

#define WITHOUT_ONNX "this libclamp was built without ONNX. Build it with -Donnx=enabled"

clamp_model *clamp_onnx_load(clamp_context *ctx, const char *path, const clamp_onnx_opts *opts)
{
    (void)opts;
    fail(ctx, CLAMP_ERROR_FILE, "%s: " WITHOUT_ONNX, path ? path : "clamp_onnx_load");
    return NULL;
}

clamp_tensor *clamp_onnx_run(clamp_model *model, const clamp_named_tensor *inputs, int input_count,
                             clamp_tensor **outputs)
{
    (void)inputs, (void)input_count, (void)outputs;
    fail(model_context(model), CLAMP_ERROR_ARGUMENT, "clamp_onnx_run: " WITHOUT_ONNX);
    return tensor_placeholder(model_context(model));
}

const clamp_onnx_info *clamp_onnx_describe(const clamp_model *model)
{
    (void)model;
    return NULL;
}

const clamp_onnx_value *clamp_onnx_input_at(const clamp_model *model, int index)
{
    (void)model, (void)index;
    return NULL;
}

const clamp_onnx_value *clamp_onnx_output_at(const clamp_model *model, int index)
{
    return clamp_onnx_input_at(model, index);
}

const clamp_onnx_op *clamp_onnx_op_at(const clamp_model *model, int index)
{
    (void)model, (void)index;
    return NULL;
}
