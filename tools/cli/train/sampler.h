/* Batches from a data set. */
#ifndef CLI_SAMPLER_H
#define CLI_SAMPLER_H

#include "dataset.h"

/* Where a run is in its data. With the seed, this fixes all later batches. */
struct position {
    int64_t epoch, example;
};

struct sampler {
    struct position position;
    int64_t batch;
    bool shuffle;
    uint64_t seed;
    const clamp_ranks *ranks; /* that divide each batch; NULL takes all of it */
};

/* This rank's part. If that is empty it has no tensors. */
struct batch {
    clamp_tensor *inputs, *targets;
    int64_t first, size; /* in the epoch's order */
};

/* The next batch, in the current scope. The last of an epoch may be smaller. */
bool dataset_next(struct dataset *data, struct sampler *sampler, struct batch *batch);

/* How many more batches it takes to finish `epochs` passes. */
int64_t batches_until(const struct dataset *data, const struct sampler *sampler, int64_t epochs);

#endif
