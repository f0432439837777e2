/* A reference model with a trainer and one random batch, in a context of its own. */
#ifndef CLI_WORKLOAD_H
#define CLI_WORKLOAD_H

#include "bench.h"
#include "models/models.h"

struct workload {
    clamp_context *ctx;
    struct network network;
    clamp_trainer *trainer;
    int64_t batch;
    clamp_tensor *inputs, *targets;
    void *data; /* the inputs, on the host */
};

/* Close it even if this fails. */
bool workload_open(struct workload *work, const struct bench *bench, clamp_dtype dtype,
                   int64_t check_every);
void workload_close(struct workload *work);

/* A clamp_loss_fn, and a timed_fn for upload, forward, backward and AdamW. */
clamp_tensor *workload_loss(void *user);
double workload_step(void *user);

#endif
