#include "graph.h"

static bool first_axis_varies(const clamp_onnx_value *input)
{
    return input->shape.count < 0 || (input->shape.count > 0 && input->shape.values[0] < 0);
}

static int64_t find_fixed_batch(const clamp_model *model)
{
    int64_t size = 0;
    const clamp_onnx_value *input;
    for (int i = 0; (input = clamp_onnx_input_at(model, i)); i++) {
        if (first_axis_varies(input))
            return 0;
        if (size == 0 && input->shape.count > 0)
            size = input->shape.values[0];
    }
    return size;
}

bool graph_load(struct network *network, clamp_context *ctx, const char *path,
                const char *const *freeze)
{
    *network = (struct network){clamp_onnx_load(ctx, path, CLAMP_ONNX_OPTS(.freeze = freeze))};
    const clamp_onnx_info *info = clamp_onnx_describe(network->model);
    if (!info)
        return false;
    if (info->output_count == 0)
        return complain("%s has no outputs", path);
    network->fixed_batch = find_fixed_batch(network->model);
    network->default_batch = network->fixed_batch > 0 ? network->fixed_batch : GRAPH_BATCH;
    network->body = allocate(info->input_count, sizeof(clamp_named_tensor));
    return network->body;
}

clamp_tensor *graph_run(const struct network *network, clamp_tensor *const *inputs,
                        clamp_tensor **outputs)
{
    clamp_named_tensor *by_position = network->body;
    int count = clamp_onnx_describe(network->model)->input_count;
    for (int i = 0; i < count; i++)
        by_position[i].tensor = inputs[i];
    return clamp_onnx_run(network->model, by_position, count, outputs);
}

bool graph_input_has_examples(const struct network *network, const clamp_onnx_value *input)
{
    return first_axis_varies(input) || (network->fixed_batch > 0 && input->shape.count > 0 &&
                                        input->shape.values[0] == network->fixed_batch);
}
