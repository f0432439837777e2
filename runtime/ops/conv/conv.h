/* Convolution for layers, which read their settings once. */
#ifndef OPS_CONV_CONV_H
#define OPS_CONV_CONV_H

#include "ops/conv/window.h"

struct conv_attrs {
    struct window window; /* the weight overrides its kernel */
    int64_t groups;
};

clamp_tensor *conv_apply(const struct conv_attrs *attrs, clamp_tensor *x, clamp_tensor *weight,
                         clamp_tensor *bias);

#endif
