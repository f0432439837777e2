#include "models.h"

#include "data.h"

static clamp_tensor *mlp_forward(const struct network *net, clamp_tensor *x)
{
    x = clamp_relu(clamp_apply(net->layers[0], x));
    x = clamp_relu(clamp_apply(net->layers[1], x));
    return clamp_apply(net->layers[2], x);
}

static void build_mlp(struct network *net)
{
    net->layers[0] =
        clamp_linear_new(net->model, "fc1", (int64_t)IMAGE_SIDE * IMAGE_SIDE, 512, NULL);
    net->layers[1] = clamp_linear_new(net->model, "fc2", 512, 512, NULL);
    net->layers[2] = clamp_linear_new(net->model, "fc3", 512, IMAGE_CLASSES, NULL);
    net->default_batch = 256;
    net->forward = mlp_forward;
}

void network_build(struct network *network, clamp_context *ctx, enum model_kind kind)
{
    *network = (struct network){.model = clamp_model_new(ctx)};
    if (kind == MODEL_MLP)
        build_mlp(network);
}
