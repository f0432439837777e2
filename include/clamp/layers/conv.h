/* Convolutions as layers. clamp/ops/conv.h describes the shapes and the settings. */
#ifndef CLAMP_LAYERS_CONV_H
#define CLAMP_LAYERS_CONV_H

#include <clamp/model.h>

CLAMP_BEGIN_DECLS

typedef struct clamp_conv_layer_opts {
    size_t size;
    clamp_dims stride, padding, dilation;
    int64_t groups;
    int64_t bias;
} clamp_conv_layer_opts;

#define CLAMP_CONV_LAYER_DEFAULTS .size = sizeof(clamp_conv_layer_opts), .groups = 1, .bias = 1
#define CLAMP_CONV_LAYER_OPTS(...)                                                                 \
    CLAMP_OPTS(clamp_conv_layer_opts, CLAMP_CONV_LAYER_DEFAULTS, __VA_ARGS__)

/* NAME.weight [out, in / groups, kernel...] and NAME.bias [out], uniform within 1 / sqrt(n) of
 * zero, where each output has n weights. */
CLAMP_API clamp_layer *clamp_conv1d_new(clamp_model *model, const char *name, int64_t in_channels,
                                        int64_t out_channels, clamp_dims kernel,
                                        const clamp_conv_layer_opts *opts);
CLAMP_API clamp_layer *clamp_conv2d_new(clamp_model *model, const char *name, int64_t in_channels,
                                        int64_t out_channels, clamp_dims kernel,
                                        const clamp_conv_layer_opts *opts);
CLAMP_API clamp_layer *clamp_conv3d_new(clamp_model *model, const char *name, int64_t in_channels,
                                        int64_t out_channels, clamp_dims kernel,
                                        const clamp_conv_layer_opts *opts);

typedef struct clamp_conv_transpose_layer_opts {
    size_t size;
    clamp_dims stride, padding, output_padding, dilation;
    int64_t groups;
    int64_t bias;
} clamp_conv_transpose_layer_opts;

#define CLAMP_CONV_TRANSPOSE_LAYER_DEFAULTS                                                        \
    .size = sizeof(clamp_conv_transpose_layer_opts), .groups = 1, .bias = 1
#define CLAMP_CONV_TRANSPOSE_LAYER_OPTS(...)                                                       \
    CLAMP_OPTS(clamp_conv_transpose_layer_opts, CLAMP_CONV_TRANSPOSE_LAYER_DEFAULTS, __VA_ARGS__)

/* NAME.weight [in, out / groups, kernel...] and NAME.bias [out], uniform within 1 / sqrt(n) of
 * zero, where each input has n weights. */
CLAMP_API clamp_layer *clamp_conv_transpose1d_new(clamp_model *model, const char *name,
                                                  int64_t in_channels, int64_t out_channels,
                                                  clamp_dims kernel,
                                                  const clamp_conv_transpose_layer_opts *opts);
CLAMP_API clamp_layer *clamp_conv_transpose2d_new(clamp_model *model, const char *name,
                                                  int64_t in_channels, int64_t out_channels,
                                                  clamp_dims kernel,
                                                  const clamp_conv_transpose_layer_opts *opts);
CLAMP_API clamp_layer *clamp_conv_transpose3d_new(clamp_model *model, const char *name,
                                                  int64_t in_channels, int64_t out_channels,
                                                  clamp_dims kernel,
                                                  const clamp_conv_transpose_layer_opts *opts);

CLAMP_END_DECLS

#endif
