#include "models.h"

#include <fnmatch.h>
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
    net->layers[0] = clamp_linear_new(net->model, "fc1", net->input_size, 512, NULL);
    net->layers[1] = clamp_linear_new(net->model, "fc2", 512, 512, NULL);
    net->layers[2] = clamp_linear_new(net->model, "fc3", 512, net->classes, NULL);
    net->default_batch = 256;
    net->training_flops =
        training_flops((double)net->input_size * 512, 512.0 * (double)(512 + net->classes));
    net->forward = mlp_forward;
}

/* A side of one pixel is not pooled. */
static int64_t pool_window(int64_t side)
{
    return side > 1 ? 2 : 1;
}

static int64_t pooled(int64_t side)
{
    return side / pool_window(side);
}

/* The scope frees what backward does not need before the next block runs. */
static clamp_tensor *conv_block(const clamp_layer *conv, clamp_tensor *x)
{
    clamp_context *ctx = clamp_tensor_context(x);
    clamp_dims window =
        CLAMP_DIMS(pool_window(clamp_tensor_size(x, 2)), pool_window(clamp_tensor_size(x, 3)));
    clamp_scope_begin(ctx, NULL);
    return clamp_scope_end(ctx, clamp_max_pool2d(clamp_relu(clamp_apply(conv, x)), window, NULL));
}

static clamp_tensor *cnn_forward(const struct network *net, clamp_tensor *x)
{
    int64_t batch = clamp_tensor_size(x, 0);
    const struct image_shape *image = &net->image;
    if (image->channels_last)
        x = clamp_transpose(clamp_reshape(x, CLAMP_DIMS(batch, -1, image->channels)), 1, 2);
    x = clamp_reshape(x, CLAMP_DIMS(batch, image->channels, image->height, image->width));
    x = conv_block(net->layers[1], conv_block(net->layers[0], x));
    x = clamp_relu(clamp_apply(net->layers[2], clamp_reshape(x, CLAMP_DIMS(batch, -1))));
    return clamp_apply(net->layers[3], x);
}

static void build_cnn(struct network *net)
{
    const clamp_conv_layer_opts *padded = CLAMP_CONV_LAYER_OPTS(.padding = CLAMP_DIMS(1));
    const struct image_shape *image = &net->image;
    int64_t height = pooled(image->height), width = pooled(image->width);
    int64_t features = 64 * pooled(height) * pooled(width);
    net->layers[0] =
        clamp_conv2d_new(net->model, "conv1", image->channels, 32, CLAMP_DIMS(3), padded);
    net->layers[1] = clamp_conv2d_new(net->model, "conv2", 32, 64, CLAMP_DIMS(3), padded);
    net->layers[2] = clamp_linear_new(net->model, "fc1", features, 128, NULL);
    net->layers[3] = clamp_linear_new(net->model, "fc2", 128, net->classes, NULL);
    net->default_batch = 128;
    net->training_flops =
        training_flops((double)net->input_size * 9 * 32,
                       (double)(height * width * 9 * 32 * 64 + (features + net->classes) * 128));
    net->forward = cnn_forward;
}

int64_t stored_classes(clamp_context *ctx, struct model_spec spec)
{
    clamp_weights *file = spec.config_from ? clamp_weights_open(ctx, spec.config_from) : NULL;
    const clamp_weights_entry *bias =
        clamp_weights_find(file, spec.kind == MODEL_MLP ? "fc3.bias" : "fc2.bias");
    int64_t classes = bias && bias->count <= MAX_CLASSES ? bias->count : 0;
    clamp_weights_close(&file);
    return classes;
}

static bool freeze(clamp_model *model, const char *pattern)
{
    bool found = false;
    clamp_tensor *parameter;
    for (int i = 0; (parameter = clamp_model_parameter_at(model, i)); i++) {
        if (fnmatch(pattern, clamp_tensor_name(parameter), 0) == 0) {
            clamp_set_requires_grad(parameter, false);
            found = true;
        }
    }
    return found || complain("--freeze \"%s\" matches no parameter. It must match a whole name, "
                             "such as %s, where * is any run of characters",
                             pattern, clamp_tensor_name(clamp_model_parameter_at(model, 0)));
}

bool network_build(struct network *network, clamp_context *ctx, struct model_spec spec)
{
    const struct image_shape image =
        spec.classes ? spec.image : (struct image_shape){1, MNIST_SIDE, MNIST_SIDE};
    *network = (struct network){.model = clamp_model_new(ctx),
                                .image = image,
                                .input_size = image.channels * image.height * image.width,
                                .classes = spec.classes ? spec.classes : MNIST_CLASSES};
    bool built = true;
    if (spec.kind == MODEL_MLP)
        build_mlp(network);
    else if (spec.kind == MODEL_CNN)
        build_cnn(network);
    else if (spec.kind == MODEL_RESNET18)
        built = resnet18_build(network);
    else
        built = gpt_build(network, ctx, spec);
    for (int i = 0; built && clamp_ok(ctx) && spec.freeze && spec.freeze[i]; i++)
        built = freeze(network->model, spec.freeze[i]);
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
