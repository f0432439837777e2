/* A trainer as one of several ranks. Between calls the replicas hold the same bits, except for
 * their random seeds and the gradients that they are accumulating, of which each has a term. */
#ifndef TRAIN_DISTRIBUTED_REPLICA_H
#define TRAIN_DISTRIBUTED_REPLICA_H

#include "diagnose/explain.h"
#include "train/distributed/buckets.h"
#include "train/distributed/statistics.h"
#include "train/trainer.h"

struct replica {
    struct buckets buckets;
    struct statistics statistics;
    bool needs_state;     /* of rank 0 */
    uint64_t common_seed; /* rank 0's */

    /* The current batch. */
    double total_share; /* of all ranks */
    double weight;      /* of this rank's loss; they add up to 1 */
    int rounds;         /* of running statistics: the most that a rank has */
    bool at_fault;      /* its own part failed in the last run */
    int first_at_fault; /* the lowest such rank in the last run that failed */
};

/* ---- replica.c. Without ranks these do nothing. ---- */

/* The collective part of clamp_trainer_new. `trainer` is NULL if this rank could not make one. */
bool replica_join(clamp_ranks *ranks, clamp_trainer *trainer);
void replica_free(struct replica *replica);

/* Opens a collective call: checks that the ranks match, weighs their shares, and takes rank 0's
 * state if that is due. Close the call with ranks_barrier, whatever this returns. */
bool replica_open_call(clamp_trainer *trainer, enum ranks_call call, double share);

/* Sets this rank's random numbers apart from those of rank 0, which has this state. */
void replica_set_random(clamp_trainer *trainer, struct random_state common);

/* ---- batch.c ---- */

/* Runs this rank's part of a batch. `after` gets the scaler's state, with the status of the whole
 * batch. False after an error. */
bool replica_run_batch(clamp_trainer *trainer, const struct batch *batch,
                       struct scaler_state *after);

/* After that: pools the running statistics, and for a step's last batch takes the summed gradients.
 */
bool replica_keep_batch(clamp_trainer *trainer);

/* Gives every rank the sum of the accumulated gradients. */
bool replica_sum_gradients(clamp_trainer *trainer, clamp_dtype wire);

/* ---- state.c ---- */

/* Gives every rank the state of rank 0, which alone keeps its accumulated gradients. */
bool replica_take_state(clamp_trainer *trainer);

/* ---- diagnosis.c ---- */

/* Gives the others the diagnosis of rank `from`. Every rank gets a reference; NULL on failure. */
struct diagnosis *diagnosis_send(clamp_ranks *ranks, int from, struct diagnosis *own);

#endif
