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

    /* For a graph whose batch size is fixed. */
    bool drop_last; /* leaves out the examples of an epoch that do not fill a batch */
    int64_t pad_to; /* or fills each part's inputs up to this, with copies of its last example */
};

/* This rank's part. If that is empty it has no tensors. */
struct batch {
    clamp_tensor *const *inputs; /* valid until the data set's next batch */
    clamp_tensor *targets;
    int64_t first, size; /* in the epoch's order */
    int64_t rows;        /* of the inputs: `size` and any padding */
    double weight;       /* `size`, less the share of labels that are ignored */
    bool is_all_ignored; /* on every rank */
};

/* The next batch, in the current scope. The last of an epoch may be smaller. */
bool dataset_next(struct dataset *data, struct sampler *sampler, struct batch *batch);

/* A batch of one example, padded to `rows`. */
bool dataset_copies(struct dataset *data, int64_t example, int64_t rows, struct batch *batch);

/* A whole batch of what fills up a padded one, which was taken in the file's order. */
bool dataset_padding_of(struct dataset *data, const struct batch *batch, struct batch *padding);

/* The mean over a padded batch's own examples, from that over its rows and that of its padding. */
double mean_without_padding(const struct batch *batch, double mean, double padding);

/* How many more batches it takes to finish `epochs` passes. */
int64_t batches_until(const struct dataset *data, const struct sampler *sampler, int64_t epochs);

#endif
