/* A model with its data, as the flags describe them. */
#ifndef CLI_JOB_H
#define CLI_JOB_H

#include "data/sampler.h"
#include "data/target.h"
#include "job_flags.h"

struct job {
    const struct job_flags *flags;
    clamp_context *ctx;
    clamp_ranks *ranks; /* NULL unless there are several */
    struct network network;
    struct dataset train, test; /* test.count is 0 if there is none */
    struct sampler sampler;
    struct batch batch;   /* the current one */
    clamp_report *report; /* NULL without --report */
};

/* Opens the device, loads the data and builds the model, with the weights of --init unless the
 * run resumes. Call job_finish whatever it returns. */
bool job_open(struct job *job, const struct job_flags *flags);

/* As finish(). */
int job_finish(struct job *job, json_t *result);

/* The model's first output for a batch. Padding is cut off, unless that output is the loss. */
clamp_tensor *job_output(const struct job *job, const struct batch *batch);

/* Of a batch of the training data. */
clamp_tensor *job_batch_loss(const struct job *job, const struct batch *batch);

/* The loss of the current batch: a clamp_loss_fn, for a job. */
clamp_tensor *job_loss(void *user);

/* graph_job.c: job_open's part for a graph, with the sampler's batch if that is fixed. */
bool job_open_graph(struct job *job);

struct evaluation {
    double loss, accuracy; /* accuracy is NaN unless the data set has one */
};

/* evaluate.c: over a whole data set, at the job's precision. NaN on failure. */
struct evaluation job_evaluate(struct job *job, struct dataset *data);

#endif
