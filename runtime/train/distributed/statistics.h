/* The model's buffers after a batch that several ranks shared. Running means and variances become
 * what one rank would make of the whole batch. */
#ifndef TRAIN_DISTRIBUTED_STATISTICS_H
#define TRAIN_DISTRIBUTED_STATISTICS_H

#include "autograd/journal.h"
#include "nn/model.h"
#include "train/distributed/ranks.h"

struct statistics {
    size_t count;  /* elements of all buffers */
    float *values; /* the caller reads them into this before the batch */
    float *changes, *sums;

    /* This rank's moments. A layer's nth use in a pass belongs to round n. */
    struct channel_update {
        int64_t mean_at, variance_at;
        int round;
        float count, mean, variance, momentum;
    } * updates;
    size_t update_count, update_capacity;
    int rounds;
};

/* Close them even if this fails. */
void statistics_open(struct statistics *statistics, const clamp_model *model);
void statistics_close(struct statistics *statistics);

/* After this rank's pass, which left `moments`. */
void statistics_read(struct statistics *statistics, const clamp_model *model,
                     const struct batch_moments *moments);

/* Collective, after an allgather that succeeded. `weight` is this rank's part of the batch, and
 * `rounds` the most that any rank has. */
void statistics_combine(struct statistics *statistics, const clamp_model *model, clamp_ranks *ranks,
                        double weight, int rounds);

#endif
