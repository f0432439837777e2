/* Checkpoints: all that a run needs to go on with the same bits, in one safetensors file.
 *
 *     clamp_position batch = {"batch", 0};
 *     const clamp_checkpoint_opts *run =
 *         CLAMP_CHECKPOINT_OPTS(.trainer = trainer, .positions = &batch, .position_count = 1);
 *     if (resuming)
 *         clamp_checkpoint_load(ctx, path, run);
 *     ...
 *     clamp_checkpoint_save(ctx, path, run);
 *
 * Set the run up as at first, and then load. State comes from the file: weights, moments, counts,
 * the loss scale, random numbers, rules and any gradients being accumulated. So do the settings
 * that the run changed after its first step. A setting that the program now sets up otherwise stays
 * the program's, and a warning names it. docs/formats.md has the details.
 *
 * For a trainer with ranks both calls are collective. Rank 0 alone opens the file, and its
 * positions are the ones that count. Any number of ranks can resume it. */
#ifndef CLAMP_CHECKPOINT_H
#define CLAMP_CHECKPOINT_H

#include <clamp/trainer.h>

CLAMP_BEGIN_DECLS

/* A number of the program's own, such as an epoch or a place in the data. */
typedef struct clamp_position {
    const char *name;
    int64_t value;
} clamp_position;

typedef struct clamp_checkpoint_opts {
    size_t size;
    /* A trainer; or for the manual loop an optimizer, and its scaler if it has one. With several
     * optimizers, use a file for each. */
    clamp_trainer *trainer;
    clamp_optim *optim;
    clamp_scaler *scaler;
    /* A load sets each value by its name, which the file must have. */
    clamp_position *positions;
    int position_count;
    /* A load takes the learning rate, groups, schedule and moving average from the file even where
     * the program sets them up otherwise. */
    int restore_settings;
    /* A save leaves out the parameters that were frozen from the start. The program loads those
     * itself before it resumes, and the file has their checksums to make sure. */
    int64_t trained_only;
} clamp_checkpoint_opts;

#define CLAMP_CHECKPOINT_DEFAULTS .size = sizeof(clamp_checkpoint_opts)
#define CLAMP_CHECKPOINT_OPTS(...)                                                                 \
    CLAMP_OPTS(clamp_checkpoint_opts, CLAMP_CHECKPOINT_DEFAULTS, __VA_ARGS__)

/* Call it between batches. It waits for the device, and replaces the file in one step: after an
 * error, old or new, the old file stays. */
CLAMP_API bool clamp_checkpoint_save(clamp_context *ctx, const char *path,
                                     const clamp_checkpoint_opts *opts);

/* A load that fails, as for a wrong checksum, changes nothing. The model and the kind of optimizer
 * must be the file's; the precision may differ. */
CLAMP_API bool clamp_checkpoint_load(clamp_context *ctx, const char *path,
                                     const clamp_checkpoint_opts *opts);

CLAMP_END_DECLS

#endif
