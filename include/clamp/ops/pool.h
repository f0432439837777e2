/* Pooling of x [batch, channels, sizes...], where the batch axis may be left out. The kernel and
 * each per-axis setting are one number for all spatial axes, or one for each:
 *
 *     clamp_max_pool2d(x, CLAMP_DIMS(2), NULL);
 */
#ifndef CLAMP_OPS_POOL_H
#define CLAMP_OPS_POOL_H

#include <clamp/base.h>

CLAMP_BEGIN_DECLS

typedef struct clamp_max_pool_opts {
    size_t size;
    clamp_dims stride;   /* the kernel if not given */
    clamp_dims padding;  /* at both ends, and at most half the kernel; none if not given */
    clamp_dims dilation; /* 1 if not given */
    int64_t ceil_mode;   /* keeps a last window that hangs over the end */
} clamp_max_pool_opts;

#define CLAMP_MAX_POOL_DEFAULTS .size = sizeof(clamp_max_pool_opts)
#define CLAMP_MAX_POOL_OPTS(...)                                                                   \
    CLAMP_OPTS(clamp_max_pool_opts, CLAMP_MAX_POOL_DEFAULTS, __VA_ARGS__)

/* Padding never wins, and a NaN always does. The gradient goes to the first of equal maxima, or to
 * the last NaN. A window holds at most 2^24 elements. */
CLAMP_API clamp_tensor *clamp_max_pool1d(clamp_tensor *x, clamp_dims kernel,
                                         const clamp_max_pool_opts *opts);
CLAMP_API clamp_tensor *clamp_max_pool2d(clamp_tensor *x, clamp_dims kernel,
                                         const clamp_max_pool_opts *opts);
CLAMP_API clamp_tensor *clamp_max_pool3d(clamp_tensor *x, clamp_dims kernel,
                                         const clamp_max_pool_opts *opts);

typedef struct clamp_avg_pool_opts {
    size_t size;
    clamp_dims stride, padding; /* these three are as for max pooling */
    int64_t ceil_mode;
    int64_t count_include_pad; /* whether padding counts as zeros, or is left out of the mean */
} clamp_avg_pool_opts;

#define CLAMP_AVG_POOL_DEFAULTS .size = sizeof(clamp_avg_pool_opts), .count_include_pad = 1
#define CLAMP_AVG_POOL_OPTS(...)                                                                   \
    CLAMP_OPTS(clamp_avg_pool_opts, CLAMP_AVG_POOL_DEFAULTS, __VA_ARGS__)

CLAMP_API clamp_tensor *clamp_avg_pool1d(clamp_tensor *x, clamp_dims kernel,
                                         const clamp_avg_pool_opts *opts);
CLAMP_API clamp_tensor *clamp_avg_pool2d(clamp_tensor *x, clamp_dims kernel,
                                         const clamp_avg_pool_opts *opts);
CLAMP_API clamp_tensor *clamp_avg_pool3d(clamp_tensor *x, clamp_dims kernel,
                                         const clamp_avg_pool_opts *opts);

/* One window over all spatial axes. These need the batch axis, and give [batch, channels]. The
 * average is clamp_mean, with its site name and precision. */
CLAMP_API clamp_tensor *clamp_global_max_pool(clamp_tensor *x);
CLAMP_API clamp_tensor *clamp_global_avg_pool(clamp_tensor *x);

CLAMP_END_DECLS

#endif
