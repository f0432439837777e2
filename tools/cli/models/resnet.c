/* ResNet-18 for ImageNet, with torchvision's names and layouts. */
#include "models.h"

#include <stdio.h>

enum { SIDE = 224, CHANNELS = 3, CLASSES = 1000, STEM_WIDTH = 64, BLOCKS = 8, NAME_SIZE = 32 };

struct conv_norm {
    clamp_layer *conv, *norm;
};

struct basic_block {
    char name[NAME_SIZE];
    struct conv_norm first, second, downsample; /* the last is NULL where the shape stays */
};

struct resnet {
    struct conv_norm stem;
    struct basic_block blocks[BLOCKS];
    clamp_layer *head;
};

static clamp_tensor *apply(struct conv_norm layers, clamp_tensor *x)
{
    return layers.conv ? clamp_apply(layers.norm, clamp_apply(layers.conv, x)) : x;
}

static clamp_tensor *run_block(const struct basic_block *block, clamp_tensor *x)
{
    clamp_context *ctx = clamp_tensor_context(x);
    clamp_scope_begin(ctx, block->name);
    clamp_tensor *residual = apply(block->second, clamp_relu(apply(block->first, x)));
    return clamp_scope_end(ctx, clamp_relu(clamp_add(residual, apply(block->downsample, x))));
}

static clamp_tensor *resnet_forward(const struct network *network, clamp_tensor *x)
{
    const struct resnet *resnet = network->body;
    x = clamp_reshape(x, CLAMP_DIMS(clamp_tensor_size(x, 0), CHANNELS, SIDE, SIDE));
    x = clamp_max_pool2d(clamp_relu(apply(resnet->stem, x)), CLAMP_DIMS(3),
                         CLAMP_MAX_POOL_OPTS(.stride = CLAMP_DIMS(2), .padding = CLAMP_DIMS(1)));
    for (int i = 0; i < BLOCKS; i++)
        x = run_block(&resnet->blocks[i], x);
    return clamp_apply(resnet->head, clamp_global_avg_pool(x));
}

struct conv_shape {
    int64_t in, out, kernel, stride;
    int64_t side; /* of the output */
};

static double multiply_adds(struct conv_shape shape)
{
    return (double)(shape.in * shape.out * shape.kernel * shape.kernel * shape.side * shape.side);
}

/* `block` is empty for the stem, whose input takes no gradient. */
static struct conv_norm add_conv_norm(struct network *network, const char *block, const char *conv,
                                      const char *norm, struct conv_shape shape)
{
    char conv_name[2 * NAME_SIZE], norm_name[2 * NAME_SIZE];
    snprintf(conv_name, sizeof conv_name, "%s%s%s", block, *block ? "." : "", conv);
    snprintf(norm_name, sizeof norm_name, "%s%s%s", block, *block ? "." : "", norm);
    network->training_flops += (*block ? 6 : 4) * multiply_adds(shape);
    struct conv_norm layers;
    layers.conv =
        clamp_conv2d_new(network->model, conv_name, shape.in, shape.out, CLAMP_DIMS(shape.kernel),
                         CLAMP_CONV_LAYER_OPTS(.stride = CLAMP_DIMS(shape.stride),
                                               .padding = CLAMP_DIMS(shape.kernel / 2), .bias = 0));
    layers.norm = clamp_batch_norm_new(network->model, norm_name, shape.out, NULL);
    return layers;
}

bool resnet18_build(struct network *network)
{
    struct resnet *resnet = network->body = allocate(1, sizeof *resnet);
    if (!resnet)
        return false;
    resnet->stem = add_conv_norm(network, "", "conv1", "bn1",
                                 (struct conv_shape){CHANNELS, STEM_WIDTH, 7, 2, SIDE / 2});
    int64_t in = STEM_WIDTH, side = SIDE / 4;
    for (int i = 0; i < BLOCKS; i++) {
        struct basic_block *block = &resnet->blocks[i];
        int64_t out = STEM_WIDTH << i / 2, stride = out / in;
        side /= stride;
        snprintf(block->name, sizeof block->name, "layer%d.%d", i / 2 + 1, i % 2);
        block->first = add_conv_norm(network, block->name, "conv1", "bn1",
                                     (struct conv_shape){in, out, 3, stride, side});
        block->second = add_conv_norm(network, block->name, "conv2", "bn2",
                                      (struct conv_shape){out, out, 3, 1, side});
        if (stride > 1)
            block->downsample = add_conv_norm(network, block->name, "downsample.0", "downsample.1",
                                              (struct conv_shape){in, out, 1, stride, side});
        in = out;
    }
    resnet->head = clamp_linear_new(network->model, "fc", in, CLASSES, NULL);
    network->training_flops += 6.0 * (double)in * CLASSES;
    network->input_size = (int64_t)CHANNELS * SIDE * SIDE;
    network->classes = CLASSES;
    network->default_batch = 16;
    network->forward = resnet_forward;
    return true;
}
