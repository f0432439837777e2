/* Normalisation. Statistics are fp32, and a variance is measured from the mean, so a large mean
 * does not cancel it. A weight or bias may be NULL, and its type has no say in the type of the
 * result. */
#ifndef CLAMP_OPS_NORM_H
#define CLAMP_OPS_NORM_H

#include <clamp/base.h>

CLAMP_BEGIN_DECLS

/* (x - mean) / sqrt(variance + eps) * weight + bias over the last axes, which have `shape`, as the
 * weight and bias do. PyTorch's eps is 1e-5. */
CLAMP_API clamp_tensor *clamp_layer_norm(clamp_tensor *x, clamp_dims shape, clamp_tensor *weight,
                                         clamp_tensor *bias, double eps);

/* x / sqrt(mean(x^2) + eps) * weight, likewise. PyTorch's eps is FLT_EPSILON. */
CLAMP_API clamp_tensor *clamp_rms_norm(clamp_tensor *x, clamp_dims shape, clamp_tensor *weight,
                                       double eps);

/* x / max(its L2 norm along `axis`, eps). PyTorch's eps is 1e-12. */
CLAMP_API clamp_tensor *clamp_normalize(clamp_tensor *x, int axis, double eps);

/* For x [batch, channels, ...] and a weight and bias [channels]. Each of a sample's `groups` runs
 * of channels has its own statistics. A variance beyond fp32 gives NaN. PyTorch's eps is 1e-5. */
CLAMP_API clamp_tensor *clamp_group_norm(clamp_tensor *x, int64_t groups, clamp_tensor *weight,
                                         clamp_tensor *bias, double eps);

typedef struct clamp_batch_norm_opts {
    size_t size;
    int64_t training; /* 0 normalises with the running statistics, and leaves them alone */
    double momentum;  /* the batch's share of the new running statistics */
    double eps;
} clamp_batch_norm_opts;

#define CLAMP_BATCH_NORM_DEFAULTS                                                                  \
    .size = sizeof(clamp_batch_norm_opts), .momentum = 0.1, .eps = 1e-5
#define CLAMP_BATCH_NORM_OPTS(...)                                                                 \
    CLAMP_OPTS(clamp_batch_norm_opts, CLAMP_BATCH_NORM_DEFAULTS, __VA_ARGS__)

/* For x [batch, channels, ...]; the other tensors are [channels]. A variance beyond fp32 gives NaN.
 *
 * Training normalises each channel with the batch's statistics, and moves running_mean and
 * running_var, in place, towards its mean and unbiased variance. They must be fp32, or both NULL. A
 * channel keeps its old pair if either would not be finite. If they are a model's buffers, a
 * skipped step undoes the update. */
CLAMP_API clamp_tensor *clamp_batch_norm(clamp_tensor *x, clamp_tensor *running_mean,
                                         clamp_tensor *running_var, clamp_tensor *weight,
                                         clamp_tensor *bias, const clamp_batch_norm_opts *opts);

CLAMP_END_DECLS

#endif
