/* Reductions over any axes, or CLAMP_ALL_AXES. They accumulate in fp32, in a fixed order. With
 * `keep_axes` the reduced axes stay, with size 1. */
#ifndef CLAMP_OPS_REDUCE_H
#define CLAMP_OPS_REDUCE_H

#include <clamp/base.h>

CLAMP_BEGIN_DECLS

/* These take floats and u8 masks. The mean of no elements is NaN. */
CLAMP_API clamp_tensor *clamp_sum(clamp_tensor *x, clamp_dims axes, bool keep_axes);
CLAMP_API clamp_tensor *clamp_mean(clamp_tensor *x, clamp_dims axes, bool keep_axes);

/* The others take floats. */

/* PyTorch's amax and amin: equal elements share the gradient, and a NaN gives NaN. An empty axis is
 * an error. */
CLAMP_API clamp_tensor *clamp_max(clamp_tensor *x, clamp_dims axes, bool keep_axes);
CLAMP_API clamp_tensor *clamp_min(clamp_tensor *x, clamp_dims axes, bool keep_axes);

/* The position of the first maximum, as i32. NaN counts as greatest. Over several axes, positions
 * count through them in row-major order. An empty axis is an error. */
CLAMP_API clamp_tensor *clamp_argmax(clamp_tensor *x, clamp_dims axes, bool keep_axes);

/* sum((x - mean)^2) / max(count - correction, 0). A correction of 1 is PyTorch's default, the
 * sample variance; 0 gives the mean square. */
CLAMP_API clamp_tensor *clamp_var(clamp_tensor *x, double correction, clamp_dims axes,
                                  bool keep_axes);

/* sum(|x|^p)^(1/p), for p from 1 to INFINITY. The powers never overflow or vanish on the way. The
 * gradient at zero is zero. */
CLAMP_API clamp_tensor *clamp_norm(clamp_tensor *x, double p, clamp_dims axes, bool keep_axes);

/* log(sum(exp(x))), with no overflow on the way. Where every element is -INFINITY the result is
 * too, and the gradient is zero, as for a fully masked row; PyTorch's is NaN. */
CLAMP_API clamp_tensor *clamp_logsumexp(clamp_tensor *x, clamp_dims axes, bool keep_axes);

CLAMP_END_DECLS

#endif
