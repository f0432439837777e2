/* Layers are made in a model, run with clamp_apply, and start as PyTorch's do. */
#ifndef CLAMP_LAYERS_LINEAR_H
#define CLAMP_LAYERS_LINEAR_H

#include <clamp/model.h>

CLAMP_BEGIN_DECLS

typedef struct clamp_linear_opts {
    size_t size;
    int64_t bias;
} clamp_linear_opts;

#define CLAMP_LINEAR_DEFAULTS .size = sizeof(clamp_linear_opts), .bias = 1
#define CLAMP_LINEAR_OPTS(...) CLAMP_OPTS(clamp_linear_opts, CLAMP_LINEAR_DEFAULTS, __VA_ARGS__)

/* NAME.weight [out, in] and NAME.bias [out], uniform within 1 / sqrt(in) of zero. */
CLAMP_API clamp_layer *clamp_linear_new(clamp_model *model, const char *name, int64_t in_features,
                                        int64_t out_features, const clamp_linear_opts *opts);

CLAMP_END_DECLS

#endif
