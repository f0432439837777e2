/* The flags of `clamp train` and `clamp audit`. */
#ifndef CLI_JOB_FLAGS_H
#define CLI_JOB_FLAGS_H

#include "flags.h"

#define OPTIMIZERS "sgd|adam|adamw"
enum { OPTIMIZER_SGD, OPTIMIZER_ADAM, OPTIMIZER_ADAMW };

/* `model` is a model_kind, unless `graph` is set. A count, choice or number that was not given, and
 * has no default here, is -1. */
struct job_flags {
    int model, precision, level, on_overflow, wire, optimizer, loss;
    int64_t epochs, steps, batch, accumulate, seed, save_every, check_every;
    double lr, clip, momentum, weight_decay;
    struct repeats freeze;
    bool is_audit; /* the command */
    bool has_seed; /* without it, the seed is 0 */
    bool no_shuffle, json, verbose;
    const char *graph; /* the path of --model, if that is no reference model */
    const char *device, *data, *test_data, *images, *labels, *test_images, *test_labels, *text,
        *tokens;
    const char *init, *save, *resume, *log, *report, *policy, *save_policy;
};

/* As parse_flags, and it checks that the flags go together. */
bool job_parse(const char *command, struct job_flags *flags, int argc, char **argv, int *status);

#endif
