/* The managed step: autocast, loss scaling, backward, clipping and the update in one call. */
#ifndef CLAMP_TRAINER_H
#define CLAMP_TRAINER_H

#include <clamp/collective.h>
#include <clamp/diagnosis.h>
#include <clamp/optim.h>

CLAMP_BEGIN_DECLS

typedef struct clamp_trainer clamp_trainer;

/* What to do when a batch's loss or gradients are not finite. */
typedef enum clamp_overflow_mode {
    /* Drop the optimizer step, with all its batches. Never waits for the device, unless
     * there are other ranks. */
    CLAMP_SKIP,
    /* Lower the scale and run the batch again; drop that batch if no scale helps. */
    CLAMP_REPLAY,
    /* Find the cause by running the batch again with probes, say it, and act on it: lower the
     * scale, pin sites to fp32, drop the batch, or stop. It also acts on overflows that a later op
     * hides, and on what comparisons with fp32 find. Like replay, it waits once a batch. */
    CLAMP_HEAL,
} clamp_overflow_mode;

/* One optimizer step, or one dropped batch. Owned by the library; later versions add fields at the
 * end. */
typedef struct clamp_step_record {
    int64_t step; /* batches so far, this step's included */
    double loss;  /* the mean over the step's batches, weighted by their shares */
    double scale; /* that the step used */
    double grad_norm;
    double lr;
    int64_t applied; /* 0 if it was skipped */
} clamp_step_record;

/* Must not call libclamp on the same context. */
typedef void clamp_step_fn(void *user, const clamp_step_record *record);

typedef struct clamp_trainer_opts {
    size_t size;
    clamp_dtype precision;
    clamp_level level;
    clamp_overflow_mode on_overflow;
    int accumulate;   /* batches per optimizer step; their gradients are averaged */
    double clip_norm; /* 0 is no clipping; set at most one of the two */
    double clip_value;
    /* NULL is the default scaler for fp16 at O1 and O2, and otherwise a static scale of 1. */
    const clamp_scaler_opts *scaler;
    /* Told of every optimizer step, in order: a few steps late, or at clamp_trainer_flush or
     * clamp_trainer_stats. */
    clamp_step_fn *on_step;
    clamp_diagnosis_fn *on_diagnosis; /* told of every diagnosis, repeats included */
    void *user;                       /* for both */
    int64_t max_replays;              /* of one batch at ever lower scales */

    /* For data-parallel training. Making the trainer, its steps, flushes and checkpoints are then
     * collective (clamp/collective.h), and the ranks start from the state of rank 0. */
    clamp_ranks *ranks;
    int bucket_bytes; /* of fp32 gradients that are summed at a time */
    clamp_dtype wire; /* CLAMP_BF16 sends them in half the bytes */

    /* In heal mode: compare every Nth batch with fp32, from the first, to find lost digits and
     * release pins. 0 is never. -1 takes batches 1, 2, 4 and so on, and then every 1024th. */
    int64_t check_every;
} clamp_trainer_opts;

#define CLAMP_TRAINER_DEFAULTS                                                                     \
    .size = sizeof(clamp_trainer_opts), .precision = CLAMP_F16, .level = CLAMP_O1,                 \
    .on_overflow = CLAMP_HEAL, .accumulate = 1, .max_replays = 32, .bucket_bytes = 4 << 20,        \
    .wire = CLAMP_F32, .check_every = -1
#define CLAMP_TRAINER_OPTS(...) CLAMP_OPTS(clamp_trainer_opts, CLAMP_TRAINER_DEFAULTS, __VA_ARGS__)

/* Also sets the precision of the optimizer's model. */
CLAMP_API clamp_trainer *clamp_trainer_new(clamp_optim *optim, const clamp_trainer_opts *opts);
CLAMP_API void clamp_trainer_free(clamp_trainer **trainer);

/* Computes one batch's loss, a tensor of one element. It runs under autocast, in a scope of its
 * own, and only the trainer's model takes gradients from it.
 *
 * Except in skip mode it may be called several times for one batch, at any precision, and must run
 * the same ops on the same data each time. So it may use libclamp's random numbers, dropout and
 * batch norm, which are put back, and may read tensors. It must not fetch the next batch, use other
 * random numbers, count its calls, write to tensors in place, call backward or step an optimizer,
 * and whatever needs a gradient must be computed inside it. */
typedef clamp_tensor *clamp_loss_fn(void *user);

/* Trains on one batch. False only after an error: a skipped step is not one. */
CLAMP_API bool clamp_trainer_step(clamp_trainer *trainer, clamp_loss_fn *loss_fn, void *user);

/* The same, for accumulated batches or ranks' parts that differ in size. `share` is what this loss
 * is the mean over, such as its count of examples, and weights it in the step; clamp_trainer_step
 * gives 1. A rank with a share of 0 takes the step without calling the callback. */
CLAMP_API bool clamp_trainer_step_share(clamp_trainer *trainer, clamp_loss_fn *loss_fn, void *user,
                                        double share);

/* Steps the optimizer with the batches accumulated so far, if there are any. Waits for the
 * device, so that on_step has been told of every step. Call it when training ends. */
CLAMP_API bool clamp_trainer_flush(clamp_trainer *trainer);

/* Owned by the trainer; later versions add fields at the end. */
typedef struct clamp_train_stats {
    int64_t steps;    /* batches */
    int64_t applied;  /* optimizer steps */
    int64_t skipped;  /* in skip mode optimizer steps, otherwise batches */
    double loss;      /* of the last optimizer step; NaN before the first */
    double scale;     /* for the next */
    int64_t replayed; /* runs of a batch after its first, not counting those that only probe */
    int64_t causes[CLAMP_MAX_CAUSES]; /* diagnoses, by clamp_cause */
} clamp_train_stats;

/* Waits for the device. Never NULL; after an error it holds what was known by then. */
CLAMP_API const clamp_train_stats *clamp_trainer_stats(clamp_trainer *trainer);

/* The latest, valid until the next step; NULL if there has been none. For a batch that got pins it
 * is the one with the pins, even if the scale then had to fall as well. */
CLAMP_API const clamp_diagnosis *clamp_trainer_diagnosis(const clamp_trainer *trainer);

CLAMP_END_DECLS

#endif
