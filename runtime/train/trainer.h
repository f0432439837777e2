/* The managed step inside the library. */
#ifndef TRAIN_TRAINER_H
#define TRAIN_TRAINER_H

#include "autograd/watch.h"
#include "diagnose/explain.h"
#include "optim/optim.h"

#include <clamp/trainer.h>

/* What the checks and the watch for divergence remember. Checkpoints store it. */
struct history {
    int64_t pinned_at; /* the batch that last got pins */
    int releases;      /* how often pins were released */

    double usual_loss; /* 0 before the first step */
    int explosions_in_row, has_diverged;
    double update_length, lr; /* of the last applied step, the first roughly */
};

struct clamp_trainer {
    struct object object;
    struct handle handle;
    clamp_context *ctx;
    clamp_optim *optim;
    clamp_scaler *scaler;
    clamp_trainer_opts opts; /* its ranks are counted */
    struct replica *replica; /* NULL without them */

    clamp_train_stats stats;
    struct history history;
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

/* Counts and logs a diagnosis, and tells the program. */
void trainer_announce(clamp_trainer *trainer, struct diagnosis *diagnosis);

/* What this rank's loss is multiplied by, besides the scale. */
double trainer_own_weight(const clamp_trainer *trainer);

/* ---- checks.c ---- */

/* Whether the current batch is to be compared with fp32. */
bool check_is_due(const clamp_trainer *trainer, bool has_new_pins);

/* If it is time, removes the trainers' pins that this batch does without on every rank. */
void release_spare_pins(clamp_trainer *trainer, const struct batch *batch);

/* ---- divergence.c ---- */

/* Hears of each step, and announces a loss that updates have made explode. */
void divergence_watch(clamp_trainer *trainer, const clamp_step_record *record);

/* For a batch that failed, with this probed fp32 rerun: the explosion that explains it, if any. */
struct explosion divergence_behind(clamp_trainer *trainer, const struct rerun *fp32);

/* heal.c: trainer_run_batch with replays. False after an error, or if the batch was dropped,
 * which this counts. */
bool trainer_run_until_sound(clamp_trainer *trainer, const struct batch *batch);

#endif
