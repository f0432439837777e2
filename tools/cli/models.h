/* The reference models. */
#ifndef CLI_MODELS_H
#define CLI_MODELS_H

#include "console.h"

#define MODEL_NAMES "mlp"
enum model_kind { MODEL_MLP };

struct network {
    clamp_model *model;
    clamp_layer *layers[4];
    int64_t default_batch;

    /* Logits, with the classes on the last axis. */
    clamp_tensor *(*forward)(const struct network *network, clamp_tensor *inputs);
};

void network_build(struct network *network, clamp_context *ctx, enum model_kind kind);

#endif
