/* A contrastive random walk over three frames of ten patches. Its mask is fp16's lowest number,
 * which the temperature then makes 14 times lower; and it takes the logarithm of probabilities that
 * are too small for fp16. */
#ifndef EXAMPLES_WALK_H
#define EXAMPLES_WALK_H

#include <clamp/clamp.h>

struct walk {
    clamp_model *model;
    clamp_layer *encoder;
    clamp_tensor *x;        /* [3, 10, 16] */
    clamp_tensor *dropped;  /* [2, 10, 10]: the edges that the walk may not take */
    clamp_tensor *diagonal; /* [10] */
};

static inline struct walk walk_new(clamp_context *ctx)
{
    static const int32_t diagonal[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
    struct walk run = {.model = clamp_model_new(ctx)};
    run.encoder = clamp_linear_new(run.model, "encoder", 16, 8, NULL);
    run.x = clamp_normal(ctx, CLAMP_F32, CLAMP_DIMS(3, 10, 16), 0, 1);
    run.dropped = clamp_compare_scalar(clamp_uniform(ctx, CLAMP_F32, CLAMP_DIMS(2, 10, 10), 0, 1),
                                       CLAMP_LT, 0.1);
    clamp_tensor_assign(clamp_slice(run.dropped, 1, 3, 4, 1),
                        clamp_full(ctx, CLAMP_U8, CLAMP_SCALAR, 1));
    run.diagonal = clamp_from_host(ctx, CLAMP_I32, CLAMP_DIMS(10), diagonal);
    return run;
}

static inline clamp_tensor *walk_loss(void *user)
{
    const struct walk *run = user;
    clamp_tensor *z = clamp_normalize(clamp_apply(run->encoder, run->x), -1, 1e-12);
    clamp_tensor *from = clamp_slice(z, 0, 0, 2, 1), *to = clamp_slice(z, 0, 1, 3, 1);
    clamp_tensor *a = clamp_matmul(from, clamp_transpose(to, 1, 2));
    a = clamp_softmax(clamp_div_scalar(clamp_masked_fill(a, run->dropped, -65504), 0.07), -1);
    clamp_tensor *both = clamp_matmul(clamp_slice(a, 0, 0, 1, 1), clamp_slice(a, 0, 1, 2, 1));
    clamp_tensor *logits =
        clamp_log(clamp_add_scalar(clamp_reshape(both, CLAMP_DIMS(10, 10)), 1e-20));
    return clamp_cross_entropy(logits, run->diagonal, NULL);
}

#endif
