/* A reference model with its data, as the flags describe them. */
#ifndef CLI_JOB_H
#define CLI_JOB_H

#include "flags.h"
#include "models.h"
#include "sampler.h"

#define OVERFLOW_MODES "skip|replay|heal"

/* A count or choice that was not given is -1. */
struct job_flags {
    int model, precision, level, on_overflow, wire;
    int64_t epochs, steps, batch, accumulate, seed, save_every;
    double lr, clip;
    bool is_audit; /* the command */
    bool no_shuffle, json, verbose;
    const char *device, *images, *labels, *test_images, *test_labels, *text, *tokens;
    const char *init, *save, *resume, *log, *report, *policy, *save_policy;
};

/* As parse_flags, and it checks that the flags go together. */
bool job_parse(const char *command, struct job_flags *flags, int argc, char **argv, int *status);

struct job {
    const struct job_flags *flags;
    clamp_context *ctx;
    clamp_ranks *ranks; /* NULL unless there are several */
    struct network network;
    struct dataset train, test; /* test.count is 0 if there is none */
    struct sampler sampler;
    struct batch batch;   /* the one in hand */
    clamp_report *report; /* NULL without --report */
};

/* Opens the device, loads the data and builds the model, with the weights of --init unless the
 * run resumes. Call job_finish whatever it returns. */
bool job_open(struct job *job, const struct job_flags *flags);

/* As finish(). */
int job_finish(struct job *job, json_t *result);

/* The loss of the batch in hand: a clamp_loss_fn, for a job. */
clamp_tensor *job_loss(void *user);

struct evaluation {
    double loss, accuracy; /* accuracy is NaN for tokens */
};

/* Over a whole data set, at the job's precision, or in fp32 for a batch that overflows. NaN on
 * failure. */
struct evaluation job_evaluate(struct job *job, struct dataset *data);

#endif
