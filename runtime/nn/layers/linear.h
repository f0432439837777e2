#ifndef NN_LAYERS_LINEAR_H
#define NN_LAYERS_LINEAR_H

#include "nn/model.h"

#include <clamp/layers/linear.h>

struct linear {
    clamp_layer layer;
    clamp_tensor *weight, *bias; /* the bias may be NULL */
};

/* NULL for any other kind of layer. */
const struct linear *as_linear(const clamp_layer *layer);

#endif
