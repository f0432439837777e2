/* Two fp16 linear layers that compute x * 512 / 512, and so overflow at x = 256. */
#ifndef SUPPORT_HEALED_H
#define SUPPORT_HEALED_H

#include "support/test.h"

struct pair {
    clamp_context *ctx;
    clamp_model *model;
    clamp_layer *up, *down;
    clamp_optim *optim; /* too slow to move the weights */
    clamp_trainer *trainer;
    double x;
};

/* `path` goes before the layers' names. `opts` may be NULL. */
void pair_start(struct pair *pair, clamp_context *context, const char *path,
                const clamp_trainer_opts *opts);
clamp_tensor *pair_forward(const struct pair *pair);
bool pair_step(struct pair *pair, double x);

#endif
