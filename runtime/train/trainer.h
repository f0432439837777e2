/* The managed step inside the library. */
#ifndef TRAIN_TRAINER_H
#define TRAIN_TRAINER_H

#include "autograd/watch.h"
#include "optim/optim.h"
#include "probe/batch.h"

#include <clamp/trainer.h>

struct clamp_trainer {
    struct object object;
    struct handle handle;
    clamp_context *ctx;
    clamp_optim *optim;
    clamp_scaler *scaler;
    clamp_trainer_opts opts; /* its ranks are counted */
    struct replica *replica; /* NULL without them */

    clamp_train_stats stats;
    struct diagnosis *diagnosis; /* the latest; counted */
    int accumulated_batches;     /* whose gradients are waiting for the optimizer */
    /* The accumulated gradients and losses are the sum of each batch's, times its share /
     * share_unit. The unit is the latest batch's share, so that backward runs with a weight of 1
     * whatever the shares are. accumulated_weight is the sum of those factors. */
    double share_unit, accumulated_weight;
    bool in_step;
    bool interrupted; /* by an error, which left half a batch's gradients behind */
};

/* Forward and backward, adding to the accumulated gradients `weight` times the batch's. `watch` may
 * be NULL. The caller gets a reference to the loss. */
clamp_tensor *trainer_run_batch(clamp_trainer *trainer, const struct batch *batch, double weight,
                                const struct backward_watch *watch);

/* After an error has left half a batch's gradients among them. */
void trainer_drop_accumulated_batches(clamp_trainer *trainer);

/* Tells the optimizer how to clip, and what to divide the gradients by. */
void trainer_prepare_optim(clamp_trainer *trainer, double weight);

/* heal.c: trainer_run_batch with replays. False after an error, or if the batch was dropped,
 * which this counts. */
bool trainer_run_until_finite(clamp_trainer *trainer, const struct batch *batch);

#endif
