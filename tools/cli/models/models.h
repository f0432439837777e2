/* The reference models. */
#ifndef CLI_MODELS_H
#define CLI_MODELS_H

#include "train/dataset.h"

#define MODEL_NAMES "mlp|cnn|gpt"
enum model_kind { MODEL_MLP, MODEL_CNN, MODEL_GPT };

struct network {
    clamp_model *model;
    int64_t default_batch;
    double training_flops; /* in the products of one example's forward and backward pass */

    /* Logits, with the classes on the last axis. */
    clamp_tensor *(*forward)(const struct network *network, clamp_tensor *inputs);

    clamp_layer *layers[4];     /* of the image models */
    struct gpt *gpt;            /* gpt.c */
    struct token_limits tokens; /* that gpt takes */
};

/* With fresh weights. `sizes_from` is NULL, or a safetensors file that gpt takes its sizes and the
 * prefix of its names from. Call network_free whatever this returns. */
bool network_build(struct network *network, clamp_context *ctx, enum model_kind kind,
                   const char *sizes_from);
void network_free(struct network *network);

/* What every model is trained on. */
clamp_tensor *network_loss(clamp_tensor *logits, clamp_tensor *targets);

bool gpt_build(struct network *network, clamp_context *ctx, const char *sizes_from);

#endif
