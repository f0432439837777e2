/* A graph's outputs over all batches, gathered on the device. */
#ifndef CLI_RESULTS_H
#define CLI_RESULTS_H

#include "data/sampler.h"

struct result {
    const char *name;
    enum {
        JOINED,   /* along the axis of the examples */
        AVERAGED, /* one float for a batch: the mean, weighted by examples */
        STACKED,  /* anything else: each batch's, along a new first axis */
    } kind;
    int axis;
    int64_t per_example; /* along that axis */
    double mean;
    clamp_tensor *all; /* kept */
};

struct results {
    int count;
    struct result *items;
    int64_t examples, batches, done;
};

/* Decides how each output is gathered, from those of the first batch and those of `other_rows`
 * examples. `others` is NULL for a graph whose batch is fixed. Call results_free in any case. */
bool results_start(struct results *results, const clamp_model *model, const struct batch *batch,
                   clamp_tensor *const *outputs, clamp_tensor *const *others, int64_t other_rows);
void results_free(struct results *results);

/* Whether results_add needs, for a padded batch, the outputs of its padding alone. */
bool results_have_means(const struct results *results);
bool results_add(struct results *results, const struct batch *batch, clamp_tensor *const *outputs,
                 clamp_tensor *const *padding);

/* Names what is not finite. Gives a list for --json. */
json_t *results_save(const struct results *results, clamp_context *ctx, const char *path);

#endif
