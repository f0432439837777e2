#include "support/healed.h"

static clamp_layer *layer_of(struct pair *pair, const char *path, const char *name, double weight)
{
    char full[128];
    snprintf(full, sizeof full, "%s%s", path, name);
    clamp_layer *layer = clamp_linear_new(pair->model, full, 1, 1, CLAMP_LINEAR_OPTS(.bias = 0));
    snprintf(full, sizeof full, "%s%s.weight", path, name);
    clamp_tensor_assign(clamp_model_get(pair->model, full),
                        clamp_full(pair->ctx, CLAMP_F32, CLAMP_DIMS(1, 1), weight));
    return layer;
}

void pair_start(struct pair *pair, clamp_context *context, const char *path,
                const clamp_trainer_opts *opts)
{
    *pair = (struct pair){context, clamp_model_new(context), .x = 256};
    pair->up = layer_of(pair, path, "up", 512);
    pair->down = layer_of(pair, path, "down", 1.0 / 512);
    pair->optim = clamp_sgd_new(pair->model, CLAMP_SGD_OPTS(.lr = 1e-30));
    pair->trainer = clamp_trainer_new(pair->optim, opts);
}

clamp_tensor *pair_forward(const struct pair *pair)
{
    clamp_tensor *x = clamp_full(pair->ctx, CLAMP_F32, CLAMP_DIMS(1, 1), pair->x);
    return clamp_apply(pair->down, clamp_apply(pair->up, x));
}

static clamp_tensor *pair_loss(void *pair)
{
    return clamp_mul_scalar(clamp_mean(pair_forward(pair), CLAMP_DIMS(0, 1), false), 0x1p-10);
}

bool pair_step(struct pair *pair, double x)
{
    pair->x = x;
    return clamp_trainer_step(pair->trainer, pair_loss, pair);
}
