/* Attention with random features, as in the Performer. When the inputs grow, every feature
 * underflows to zero and the weights become 0/0: in fp32 as well. */
#ifndef EXAMPLES_PERFORMER_H
#define EXAMPLES_PERFORMER_H

#include <clamp/clamp.h>

struct performer {
    clamp_model *model;
    clamp_layer *key;
    clamp_tensor *rows;                  /* [8, 16], never trained */
    clamp_tensor *sane, *large, *target; /* [4, 12, 16] */
    clamp_tensor *x;                     /* the current batch: `sane` or `large` */
};

static inline struct performer performer_new(clamp_context *ctx)
{
    struct performer run = {.model = clamp_model_new(ctx)};
    run.key = clamp_linear_new(run.model, "key", 16, 16, NULL);
    run.rows = clamp_normal(ctx, CLAMP_F32, CLAMP_DIMS(8, 16), 0, 1);
    run.x = run.sane = clamp_normal(ctx, CLAMP_F32, CLAMP_DIMS(4, 12, 16), 0, 1);
    run.large = clamp_mul_scalar(run.sane, 40);
    run.target = clamp_normal(ctx, CLAMP_F32, CLAMP_DIMS(4, 12, 16), 0, 1);
    return run;
}

static inline clamp_tensor *performer_loss(void *user)
{
    const struct performer *run = user;
    clamp_tensor *k = clamp_apply(run->key, run->x);
    clamp_tensor *half_square =
        clamp_mul_scalar(clamp_sum(clamp_mul(k, k), CLAMP_DIMS(-1), true), 0.5);
    clamp_tensor *f = clamp_exp(clamp_sub(clamp_linear(k, run->rows, NULL), half_square));
    clamp_tensor *a = clamp_matmul(f, clamp_transpose(f, -2, -1));
    clamp_tensor *y = clamp_div(clamp_matmul(a, run->x), clamp_sum(a, CLAMP_DIMS(-1), true));
    return clamp_mse_loss(y, run->target, NULL);
}

/* Trains on `count` batches of `x`. */
static inline void performer_train(struct performer *run, clamp_trainer *trainer, clamp_tensor *x,
                                   int count)
{
    run->x = x;
    for (int step = 0; step < count; step++)
        clamp_trainer_step(trainer, performer_loss, run);
}

#endif
