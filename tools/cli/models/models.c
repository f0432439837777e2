#include "models.h"

#include <stdlib.h>

/* From the forward pass's multiply-adds. The first layer's input takes no gradient. */
static double training_flops(double first_layer, double later_layers)
{
    return 4 * first_layer + 6 * later_layers;
}

static clamp_tensor *mlp_forward(const struct network *net, clamp_tensor *x)
{
    x = clamp_relu(clamp_apply(net->layers[0], x));
    x = clamp_relu(clamp_apply(net->layers[1], x));
    return clamp_apply(net->layers[2], x);
}

static void build_mlp(struct network *net)
{
    net->layers[0] = clamp_linear_new(net->model, "fc1", PIXELS, 512, NULL);
    net->layers[1] = clamp_linear_new(net->model, "fc2", 512, 512, NULL);
    net->layers[2] = clamp_linear_new(net->model, "fc3", 512, IMAGE_CLASSES, NULL);
    net->default_batch = 256;
    net->training_flops = training_flops(PIXELS * 512.0, 512.0 * (512 + IMAGE_CLASSES));
    net->forward = mlp_forward;
}

/* The scope frees what backward does not need before the next block runs. */
static clamp_tensor *conv_block(const clamp_layer *conv, clamp_tensor *x)
{
    clamp_context *ctx = clamp_tensor_context(x);
    clamp_scope_begin(ctx, NULL);
    return clamp_scope_end(ctx,
                           clamp_max_pool2d(clamp_relu(clamp_apply(conv, x)), CLAMP_DIMS(2), NULL));
}

static clamp_tensor *cnn_forward(const struct network *net, clamp_tensor *x)
{
    int64_t batch = clamp_tensor_size(x, 0);
    x = clamp_reshape(x, CLAMP_DIMS(batch, 1, IMAGE_SIDE, IMAGE_SIDE));
    x = conv_block(net->layers[1], conv_block(net->layers[0], x));
    x = clamp_relu(clamp_apply(net->layers[2], clamp_reshape(x, CLAMP_DIMS(batch, -1))));
    return clamp_apply(net->layers[3], x);
}

static void build_cnn(struct network *net)
{
    const clamp_conv_layer_opts *padded = CLAMP_CONV_LAYER_OPTS(.padding = CLAMP_DIMS(1));
    const int64_t pooled_side = IMAGE_SIDE / 4;
    net->layers[0] = clamp_conv2d_new(net->model, "conv1", 1, 32, CLAMP_DIMS(3), padded);
    net->layers[1] = clamp_conv2d_new(net->model, "conv2", 32, 64, CLAMP_DIMS(3), padded);
    net->layers[2] = clamp_linear_new(net->model, "fc1", 64 * pooled_side * pooled_side, 128, NULL);
    net->layers[3] = clamp_linear_new(net->model, "fc2", 128, IMAGE_CLASSES, NULL);
    net->default_batch = 128;
    net->training_flops = training_flops(
        PIXELS * 9.0 * 32, PIXELS / 4.0 * 9 * 32 * 64 + (PIXELS / 16.0 * 64 + IMAGE_CLASSES) * 128);
    net->forward = cnn_forward;
}

bool network_build(struct network *network, clamp_context *ctx, struct model_spec spec)
{
    *network = (struct network){
        .model = clamp_model_new(ctx), .input_size = PIXELS, .classes = IMAGE_CLASSES};
    bool built = true;
    if (spec.kind == MODEL_MLP)
        build_mlp(network);
    else if (spec.kind == MODEL_CNN)
        build_cnn(network);
    else if (spec.kind == MODEL_RESNET18)
        built = resnet18_build(network);
    else
        built = gpt_build(network, ctx, spec);
    return built && clamp_ok(ctx);
}

void network_free(struct network *network)
{
    clamp_model_free(&network->model);
    free(network->body);
    *network = (struct network){0};
}

int64_t network_parameter_count(const struct network *network)
{
    int64_t count = 0;
    const clamp_tensor *parameter;
    for (int i = 0; (parameter = clamp_model_parameter_at(network->model, i)); i++)
        count += clamp_tensor_count(parameter);
    return count;
}

clamp_tensor *network_loss(clamp_tensor *logits, clamp_tensor *targets)
{
    return clamp_cross_entropy(logits, targets, CLAMP_CROSS_ENTROPY_OPTS(.class_axis = -1));
}
