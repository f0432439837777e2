/* A classifier with 50,000 classes and a batch of 4. Nothing is wrong with it, but its gradients
 * are large, so the loss scale has little room. */
#ifndef EXAMPLES_CLASSES_H
#define EXAMPLES_CLASSES_H

#include <clamp/clamp.h>

struct classes {
    clamp_model *model;
    clamp_layer *embed, *hidden, *head;
    clamp_tensor *tokens, *labels; /* [4] */
};

static inline clamp_tensor *four_indices_below(clamp_context *ctx, int limit)
{
    return clamp_cast(clamp_uniform(ctx, CLAMP_F32, CLAMP_DIMS(4), 0, limit - 0.5), CLAMP_I32);
}

static inline struct classes classes_new(clamp_context *ctx)
{
    struct classes run = {.model = clamp_model_new(ctx)};
    run.embed = clamp_embedding_new(run.model, "embed", 1000, 32, NULL);
    run.hidden = clamp_linear_new(run.model, "hidden", 32, 32, NULL);
    run.head = clamp_linear_new(run.model, "head", 32, 50000, NULL);
    clamp_tensor *table = clamp_model_get(run.model, "embed.weight");
    clamp_tensor_assign(table, clamp_mul_scalar(table, 20));
    run.tokens = four_indices_below(ctx, 1000);
    run.labels = four_indices_below(ctx, 50000);
    return run;
}

static inline clamp_tensor *classes_loss(void *user)
{
    const struct classes *run = user;
    clamp_tensor *h = clamp_apply(run->hidden, clamp_apply(run->embed, run->tokens));
    return clamp_cross_entropy(clamp_apply(run->head, h), run->labels, NULL);
}

#endif
