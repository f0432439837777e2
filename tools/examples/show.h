/* What the four runs share: each is trained in skip mode, and then from the same seed in heal mode.
 */
#ifndef EXAMPLES_SHOW_H
#define EXAMPLES_SHOW_H

#include <clamp/clamp.h>

typedef clamp_trainer *train_fn(clamp_context *ctx, clamp_overflow_mode mode);

/* Prints what the library says and how each run ends. Returns the program's exit status, which is
 * that of the run in heal mode. */
int show_skip_then_heal(train_fn *train);

/* Trains for 200 batches, with Adam at 1e-3. */
static inline clamp_trainer *train_200(clamp_model *model, const clamp_trainer_opts *opts,
                                       clamp_loss_fn *loss_fn, void *user)
{
    clamp_trainer *trainer = clamp_trainer_new(clamp_adam_new(model, NULL), opts);
    for (int step = 0; step < 200; step++)
        clamp_trainer_step(trainer, loss_fn, user);
    return trainer;
}

#endif
