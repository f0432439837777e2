/* The managed step: autocast, loss scaling, backward, clipping and the update in one call. */
#ifndef CLAMP_TRAINER_H
#define CLAMP_TRAINER_H

#include <clamp/optim.h>

CLAMP_BEGIN_DECLS

typedef struct clamp_trainer clamp_trainer;

/* What to do when a step is not finite. */
typedef enum clamp_overflow_mode {
    CLAMP_SKIP, /* drop the batch. Never waits for the device */
} clamp_overflow_mode;

/* One optimizer step. Owned by the library; later versions add fields at the end. */
typedef struct clamp_step_record {
    int64_t step; /* batches so far, this step's included */
    double loss;  /* the mean over the step's batches */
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
    /* Told of every optimizer step, in order: a few steps late, or at clamp_trainer_stats. */
    clamp_step_fn *on_step;
    void *on_step_user;
} clamp_trainer_opts;

#define CLAMP_TRAINER_DEFAULTS                                                                     \
    .size = sizeof(clamp_trainer_opts), .precision = CLAMP_F16, .level = CLAMP_O1,                 \
    .on_overflow = CLAMP_SKIP, .accumulate = 1
#define CLAMP_TRAINER_OPTS(...) CLAMP_OPTS(clamp_trainer_opts, CLAMP_TRAINER_DEFAULTS, __VA_ARGS__)

/* Also sets the precision of the optimizer's model. */
CLAMP_API clamp_trainer *clamp_trainer_new(clamp_optim *optim, const clamp_trainer_opts *opts);
CLAMP_API void clamp_trainer_free(clamp_trainer **trainer);

/* Computes one batch's loss, a tensor of one element. It runs under autocast, in a scope of its
 * own. */
typedef clamp_tensor *clamp_loss_fn(void *user);

/* Trains on one batch. False only after an error: a skipped step is not one. */
CLAMP_API bool clamp_trainer_step(clamp_trainer *trainer, clamp_loss_fn *loss_fn, void *user);

/* Steps the optimizer with the batches accumulated so far, if there are any. */
CLAMP_API bool clamp_trainer_flush(clamp_trainer *trainer);

/* Owned by the trainer; later versions add fields at the end. */
typedef struct clamp_train_stats {
    int64_t steps;   /* batches */
    int64_t applied; /* optimizer steps */
    int64_t skipped;
    double loss;  /* of the last optimizer step; NaN before the first */
    double scale; /* for the next */
} clamp_train_stats;

/* Waits for the device. Never NULL; after an error it holds what was known by then. */
CLAMP_API const clamp_train_stats *clamp_trainer_stats(clamp_trainer *trainer);

CLAMP_END_DECLS

#endif
