/* Data sets on the host, and batches from them. */
#ifndef CLI_DATA_H
#define CLI_DATA_H

#include "console.h"

enum { IMAGE_SIDE = 28, IMAGE_CLASSES = 10, SEQUENCE_LENGTH = 128 };

/* Each example is `length` inputs and one target (images), or `length` of each (tokens). */
struct dataset {
    clamp_context *ctx;
    int64_t count, length;

    const clamp_array *images;
    int32_t *integers; /* labels, or tokens */
    int64_t stride;    /* between examples of tokens */

    int64_t *order; /* of one epoch, made on demand */
    int64_t order_epoch;
};

/* NULL paths take Fashion-MNIST's training or test files. */
bool dataset_load_images(struct dataset *data, clamp_context *ctx, const char *images,
                         const char *labels, bool test);
void dataset_free(struct dataset *data);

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

#endif
