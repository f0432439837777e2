/* Batches from a data set. */
#ifndef CLI_SAMPLER_H
#define CLI_SAMPLER_H

#include "data.h"

/* Where a run is in its data. With the seed, this fixes all later batches. */
struct position {
    int64_t epoch, example;
};

struct sampler {
    struct position position;
    int64_t batch;
    bool shuffle;
    uint64_t seed;
};

struct batch {
    clamp_tensor *inputs, *targets;
    int64_t size;
};

/* The next batch, in the current scope. The last of an epoch may be smaller. */
bool dataset_next(struct dataset *data, struct sampler *sampler, struct batch *batch);

/* How many more batches it takes to finish `epochs` passes. */
int64_t batches_until(const struct dataset *data, const struct sampler *sampler, int64_t epochs);

#endif
