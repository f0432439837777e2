/* Layers for the ops of clamp/ops/norm.h. NAME.weight starts as ones and NAME.bias as zeros; both
 * stay fp32 at O2. With `affine` 0 a layer has neither. */
#ifndef CLAMP_LAYERS_NORM_H
#define CLAMP_LAYERS_NORM_H

#include <clamp/model.h>

CLAMP_BEGIN_DECLS

typedef struct clamp_layer_norm_opts {
    size_t size;
    double eps;
    int affine;
    int bias; /* 0 leaves out the bias alone */
} clamp_layer_norm_opts;

#define CLAMP_LAYER_NORM_DEFAULTS                                                                  \
    .size = sizeof(clamp_layer_norm_opts), .eps = 1e-5, .affine = 1, .bias = 1
#define CLAMP_LAYER_NORM_OPTS(...)                                                                 \
    CLAMP_OPTS(clamp_layer_norm_opts, CLAMP_LAYER_NORM_DEFAULTS, __VA_ARGS__)

/* Normalises the last axes, which have `shape`. */
CLAMP_API clamp_layer *clamp_layer_norm_new(clamp_model *model, const char *name, clamp_dims shape,
                                            const clamp_layer_norm_opts *opts);

typedef struct clamp_rms_norm_opts {
    size_t size;
    double eps;
    int64_t affine;
} clamp_rms_norm_opts;

#define CLAMP_RMS_NORM_DEFAULTS                                                                    \
    .size = sizeof(clamp_rms_norm_opts), .eps = 1.0 / (1 << 23), .affine = 1
#define CLAMP_RMS_NORM_OPTS(...)                                                                   \
    CLAMP_OPTS(clamp_rms_norm_opts, CLAMP_RMS_NORM_DEFAULTS, __VA_ARGS__)

/* Likewise, and never has a bias. */
CLAMP_API clamp_layer *clamp_rms_norm_new(clamp_model *model, const char *name, clamp_dims shape,
                                          const clamp_rms_norm_opts *opts);

typedef struct clamp_group_norm_opts {
    size_t size;
    double eps;
    int64_t affine;
} clamp_group_norm_opts;

#define CLAMP_GROUP_NORM_DEFAULTS .size = sizeof(clamp_group_norm_opts), .eps = 1e-5, .affine = 1
#define CLAMP_GROUP_NORM_OPTS(...)                                                                 \
    CLAMP_OPTS(clamp_group_norm_opts, CLAMP_GROUP_NORM_DEFAULTS, __VA_ARGS__)

/* For [batch, channels, ...]. `groups` must divide `channels`. */
CLAMP_API clamp_layer *clamp_group_norm_new(clamp_model *model, const char *name, int64_t groups,
                                            int64_t channels, const clamp_group_norm_opts *opts);

typedef struct clamp_batch_norm_layer_opts {
    size_t size;
    double eps;
    double momentum;
    int affine;
    int track_running_stats; /* 0 has no buffers, and always uses the batch's statistics */
} clamp_batch_norm_layer_opts;

#define CLAMP_BATCH_NORM_LAYER_DEFAULTS                                                            \
    .size = sizeof(clamp_batch_norm_layer_opts), .eps = 1e-5, .momentum = 0.1, .affine = 1,        \
    .track_running_stats = 1
#define CLAMP_BATCH_NORM_LAYER_OPTS(...)                                                           \
    CLAMP_OPTS(clamp_batch_norm_layer_opts, CLAMP_BATCH_NORM_LAYER_DEFAULTS, __VA_ARGS__)

/* For [batch, channels, ...] of any rank. Its buffers NAME.running_mean and NAME.running_var start
 * as zeros and ones; it updates them while the model is training, and uses them while it is not.
 * There is no num_batches_tracked. */
CLAMP_API clamp_layer *clamp_batch_norm_new(clamp_model *model, const char *name, int64_t channels,
                                            const clamp_batch_norm_layer_opts *opts);

CLAMP_END_DECLS

#endif
