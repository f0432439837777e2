/* A small classifier and a fixed batch, for tests of training. */
#ifndef SUPPORT_NETWORK_H
#define SUPPORT_NETWORK_H

#include "support/test.h"

struct network {
    clamp_model *model;
    clamp_layer *fc1, *fc2;
    clamp_tensor *x, *labels; /* [32, 12] and [32], in the current scope */
};

struct network network_new(clamp_context *context);

/* A clamp_loss_fn. */
clamp_tensor *network_loss(void *network);

/* Whether all parameters of the two have the same bits, masters included. */
bool same_weights(const clamp_model *a, const clamp_model *b);

/* A model with one parameter, "w". */
clamp_model *model_of(const clamp_tensor *initial);

/* A loss whose gradient in `parameter` is `grad`. It is finite even if `grad` is not. */
clamp_tensor *loss_with_gradient(clamp_tensor *parameter, clamp_tensor *grad);

#endif
