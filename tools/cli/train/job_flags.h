/* The flags of `clamp train` and `clamp audit`. */
#ifndef CLI_JOB_FLAGS_H
#define CLI_JOB_FLAGS_H

#include "flags.h"

/* A count or choice that was not given is -1. */
struct job_flags {
    int model, precision, level, on_overflow, wire;
    int64_t epochs, steps, batch, accumulate, seed, save_every, check_every;
    double lr, clip;
    bool is_audit; /* the command */
    bool has_seed; /* without it, the seed is 0 */
    bool no_shuffle, json, verbose;
    const char *device, *images, *labels, *test_images, *test_labels, *text, *tokens;
    const char *init, *save, *resume, *log, *report, *policy, *save_policy;
};

/* As parse_flags, and it checks that the flags go together. */
bool job_parse(const char *command, struct job_flags *flags, int argc, char **argv, int *status);

#endif
