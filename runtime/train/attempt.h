/* One batch's forward and backward pass, in a way that can be taken back and tried again. */
#ifndef TRAIN_ATTEMPT_H
#define TRAIN_ATTEMPT_H

#include "autograd/journal.h"
#include "train/trainer.h"

struct attempt {
    clamp_trainer *trainer;
    const struct batch *batch;
    struct journal journal;

    /* The gradients of earlier batches of the same step: a copy of each slab and then NULL, and
     * which parameters have one. NULL if there are no such batches. */
    clamp_tensor **grads_before;
    bool *had_grad;

    float grads_scale; /* that those carry */

    bool is_sampled; /* the next run fills in `samples`, which the caller reads */
    struct samples samples;
    bool watches_flags; /* an overflow fails the run even if a later op hides it */

    struct scaler_state before; /* the scaler as the batch found it */
    struct scaler_state after;  /* and after the last run */
};

/* The copies belong to the current scope. Call attempt_end whatever happens. */
struct attempt attempt_begin(clamp_trainer *trainer, const struct batch *batch);
void attempt_end(struct attempt *attempt);

/* Runs the batch, checks its gradients and waits for the answer. False if it failed, or after an
 * error. A run that succeeds is either kept or undone. */
bool attempt_run(struct attempt *attempt);
bool attempt_keep(struct attempt *attempt);

/* Puts everything back as the batch found it, but with this loss scale. A lower one lasts until
 * the step's update, which then counts one overflow. */
void attempt_undo(struct attempt *attempt, float scale);

/* The same, with a scale that lasts. */
void attempt_set_scale(struct attempt *attempt, float scale);

/* The same for a batch that overflowed and is dropped: the scale, which this gives, falls as for a
 * skipped step. */
float attempt_back_off(struct attempt *attempt);

#endif
