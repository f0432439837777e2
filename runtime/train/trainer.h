/* The managed step inside the library. */
#ifndef TRAIN_TRAINER_H
#define TRAIN_TRAINER_H

#include "optim/optim.h"

#include <clamp/trainer.h>

struct clamp_trainer {
    struct object object;
    struct handle handle;
    clamp_context *ctx;
    clamp_optim *optim;
    clamp_scaler *scaler;
    clamp_trainer_opts opts;

    clamp_train_stats stats;
    int batches_in_hand; /* whose gradients are waiting for the optimizer */
    bool in_step;
    bool interrupted; /* by an error, which left half a batch's gradients behind */
};

#endif
