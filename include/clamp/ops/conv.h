/* Convolutions. Channels come before the spatial axes, and the batch axis may be left out.
 *
 * A per-axis setting is one number for all spatial axes, or one for each:
 *
 *     clamp_conv2d(x, w, b, CLAMP_CONV_OPTS(.padding = CLAMP_DIMS(1), .stride = CLAMP_DIMS(2, 1)));
 *
 * Along each axis the result has (size + 2 * padding - dilation * (kernel - 1) - 1) / stride + 1
 * elements, rounded down. */
#ifndef CLAMP_OPS_CONV_H
#define CLAMP_OPS_CONV_H

#include <clamp/base.h>

CLAMP_BEGIN_DECLS

typedef struct clamp_conv_opts {
    size_t size;
    clamp_dims stride;   /* 1 if not given */
    clamp_dims padding;  /* zeros at both ends; none if not given */
    clamp_dims dilation; /* 1 if not given */
    int64_t groups;      /* each group of outputs sees only its own group of input channels */
} clamp_conv_opts;

#define CLAMP_CONV_DEFAULTS .size = sizeof(clamp_conv_opts), .groups = 1
#define CLAMP_CONV_OPTS(...) CLAMP_OPTS(clamp_conv_opts, CLAMP_CONV_DEFAULTS, __VA_ARGS__)

/* x is [batch, in, sizes...], weight [out, in / groups, kernel...] and bias [out] or NULL. The
 * result is [batch, out, sizes...]. Sums are fp32, and are rounded once with the bias added. */
CLAMP_API clamp_tensor *clamp_conv1d(clamp_tensor *x, clamp_tensor *weight, clamp_tensor *bias,
                                     const clamp_conv_opts *opts);
CLAMP_API clamp_tensor *clamp_conv2d(clamp_tensor *x, clamp_tensor *weight, clamp_tensor *bias,
                                     const clamp_conv_opts *opts);
CLAMP_API clamp_tensor *clamp_conv3d(clamp_tensor *x, clamp_tensor *weight, clamp_tensor *bias,
                                     const clamp_conv_opts *opts);

typedef struct clamp_conv_transpose_opts {
    size_t size;
    clamp_dims stride;         /* 1 if not given */
    clamp_dims padding;        /* cut from both ends of the result; none if not given */
    clamp_dims output_padding; /* added at its far end; less than the stride or the dilation */
    clamp_dims dilation;       /* 1 if not given */
    int64_t groups;
} clamp_conv_transpose_opts;

#define CLAMP_CONV_TRANSPOSE_DEFAULTS .size = sizeof(clamp_conv_transpose_opts), .groups = 1
#define CLAMP_CONV_TRANSPOSE_OPTS(...)                                                             \
    CLAMP_OPTS(clamp_conv_transpose_opts, CLAMP_CONV_TRANSPOSE_DEFAULTS, __VA_ARGS__)

/* The gradient of a convolution's input, as an op. x is [batch, in, sizes...], weight
 * [in, out / groups, kernel...] and bias [out] or NULL. Along each axis the result has
 * (size - 1) * stride + dilation * (kernel - 1) + 1 - 2 * padding + output_padding elements. Sums
 * are fp32, and are rounded once with the bias added. */
CLAMP_API clamp_tensor *clamp_conv_transpose1d(clamp_tensor *x, clamp_tensor *weight,
                                               clamp_tensor *bias,
                                               const clamp_conv_transpose_opts *opts);
CLAMP_API clamp_tensor *clamp_conv_transpose2d(clamp_tensor *x, clamp_tensor *weight,
                                               clamp_tensor *bias,
                                               const clamp_conv_transpose_opts *opts);
CLAMP_API clamp_tensor *clamp_conv_transpose3d(clamp_tensor *x, clamp_tensor *weight,
                                               clamp_tensor *bias,
                                               const clamp_conv_transpose_opts *opts);

typedef struct clamp_unfold_opts {
    size_t size;
    clamp_dims stride, padding, dilation; /* as for a convolution */
} clamp_unfold_opts;

#define CLAMP_UNFOLD_DEFAULTS .size = sizeof(clamp_unfold_opts)
#define CLAMP_UNFOLD_OPTS(...) CLAMP_OPTS(clamp_unfold_opts, CLAMP_UNFOLD_DEFAULTS, __VA_ARGS__)

/* The patches that a convolution would see in x [batch, channels, height, width], as the columns
 * of [batch, channels * kernel height * kernel width, patches]. */
CLAMP_API clamp_tensor *clamp_unfold(clamp_tensor *x, clamp_dims kernel,
                                     const clamp_unfold_opts *opts);

CLAMP_END_DECLS

#endif
