/* What a forward pass does to running statistics, kept so that it can be undone or pooled. */
#ifndef AUTOGRAD_JOURNAL_H
#define AUTOGRAD_JOURNAL_H

#include "autograd/op.h"

/* While the pass points to one, op_running_update saves here what is about to change. */
struct journal {
    struct saved_state {
        clamp_tensor *tensor, *copy;
    } * items;
    size_t count, capacity;
    clamp_tensor *statistics; /* may be NULL: a model's, side by side, which one copy saves */
    bool has_statistics;
};

/* Both leave it empty. */
void journal_undo(struct journal *journal);
void journal_forget(struct journal *journal);

/* While the pass points to one, the model's buffers stay as they are, and their updates are listed
 * here. Start from {0}. */
struct batch_moments {
    struct moments {
        clamp_tensor *running_mean, *running_variance;
        clamp_tensor
            *batch; /* [2, channels]: mean and biased variance, which is -1 if not finite */
        double momentum, count;
    } * items;
    size_t count, capacity;
    const clamp_tensor *statistics; /* the model's, side by side */
};

void batch_moments_free(struct batch_moments *moments);

#endif
