/* A 3-D CNN on raw intensities up to 60,000. The inputs fit in fp16; the first convolution's sums
 * do not. */
#ifndef EXAMPLES_VOLUME_H
#define EXAMPLES_VOLUME_H

#include <clamp/clamp.h>

struct volume {
    clamp_model *model;
    clamp_layer *conv[2], *head;
    clamp_tensor *x, *target; /* [4, 1, 8, 8, 8] and [4, 1] */
};

static inline struct volume volume_new(clamp_context *ctx)
{
    const clamp_conv_layer_opts *padded = CLAMP_CONV_LAYER_OPTS(.padding = CLAMP_DIMS(1));
    struct volume run = {.model = clamp_model_new(ctx)};
    run.conv[0] = clamp_conv3d_new(run.model, "conv1", 1, 4, CLAMP_DIMS(3), padded);
    run.conv[1] = clamp_conv3d_new(run.model, "conv2", 4, 4, CLAMP_DIMS(3), padded);
    run.head = clamp_linear_new(run.model, "head", 32, 1, NULL);
    clamp_tensor *first = clamp_model_get(run.model, "conv1.weight");
    clamp_tensor_assign(first, clamp_uniform(ctx, CLAMP_F32, clamp_tensor_shape(first), 0, 0.2));
    run.x = clamp_uniform(ctx, CLAMP_F32, CLAMP_DIMS(4, 1, 8, 8, 8), 0, 60000);
    run.target = clamp_normal(ctx, CLAMP_F32, CLAMP_DIMS(4, 1), 0, 1);
    return run;
}

static inline clamp_tensor *volume_loss(void *user)
{
    const struct volume *run = user;
    clamp_tensor *h = run->x;
    for (int i = 0; i < 2; i++)
        h = clamp_max_pool3d(clamp_relu(clamp_apply(run->conv[i], h)), CLAMP_DIMS(2), NULL);
    h = clamp_apply(run->head, clamp_reshape(h, CLAMP_DIMS(4, 32)));
    return clamp_mse_loss(h, run->target, NULL);
}

#endif
