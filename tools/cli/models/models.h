/* The reference models. graph.h has the user's own. */
#ifndef CLI_MODELS_H
#define CLI_MODELS_H

#include "console.h"

/* `clamp train` takes the first three. */
#define TRAINABLE_MODELS "mlp|cnn|gpt"
#define ALL_MODELS TRAINABLE_MODELS "|resnet18|gpt2"
enum model_kind { MODEL_MLP, MODEL_CNN, MODEL_GPT, MODEL_RESNET18, MODEL_GPT2 };

enum {
    MNIST_SIDE = 28, /* these three are mlp's and cnn's */
    MNIST_CLASSES = 10,
    MAX_CLASSES = 100000,
    GPT_CONTEXT = 128,
    GPT2_CONTEXT = 1024,
    MAX_MODEL_SETTINGS = 8,
};

struct image_shape {
    int64_t channels, height, width;
    bool channels_last;
};

struct model_spec {
    enum model_kind kind;
    const char *config_from;  /* NULL, or the weights that give sizes and settings */
    int64_t context;          /* gpt2's tokens in an example */
    struct image_shape image; /* mlp's and cnn's, with `classes`; without these two, MNIST's */
    int64_t classes;
    const char *const *freeze; /* NULL, or patterns and then NULL */
};

struct network {
    clamp_model *model;
    int64_t default_batch;
    int64_t fixed_batch;   /* the only size that a graph takes; 0 if it takes any */
    double training_flops; /* in the products of one example's forward and backward pass */

    int64_t input_size; /* an example's pixels or tokens */
    int64_t classes;    /* or the size of the vocabulary */
    int64_t positions;  /* the most tokens in an example; 0 for a model of images */

    /* From [batch, input_size] to logits, with the classes on the last axis. */
    clamp_tensor *(*forward)(const struct network *network, clamp_tensor *inputs);

    clamp_layer *layers[4]; /* of mlp and cnn */
    struct image_shape image;
    void *body; /* of the others */

    /* What the weights do not tell, and so a checkpoint must. */
    const clamp_position *settings;
    int setting_count;
};

/* With fresh weights. Call network_free whatever this returns. */
bool network_build(struct network *network, clamp_context *ctx, struct model_spec spec);
void network_free(struct network *network);

/* Those of the mlp or cnn in spec.config_from; 0 if that does not tell. */
int64_t stored_classes(clamp_context *ctx, struct model_spec spec);

int64_t network_parameter_count(const struct network *network);

/* What the reference models are trained on. */
clamp_tensor *network_loss(clamp_tensor *logits, clamp_tensor *targets);

bool gpt_build(struct network *network, clamp_context *ctx, struct model_spec spec);
bool resnet18_build(struct network *network);

#endif
