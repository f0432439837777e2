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

/* Running sums along an axis. Integers and masks give i32. */
CLAMP_API clamp_tensor *clamp_cumsum(clamp_tensor *x, int axis);

/* The k largest elements along an axis, of any type, from the largest down. NaN counts as greatest,
 * and of equal elements the earlier comes first. Unless `indices` is NULL, it gets their positions,
 * as i32, even on failure. One work-item takes a whole line. */
CLAMP_API clamp_tensor *clamp_topk(clamp_tensor *x, int64_t k, int axis, clamp_tensor **indices);

/* `count` positions along the last axis, as i32, drawn from the context's seed in proportion to the
 * weights. Those need not add up to 1. A row that has a negative weight, no finite sum or too few
 * weights above zero is an error, which comes when the host next hears from the device. */
CLAMP_API clamp_tensor *clamp_multinomial(clamp_tensor *weights, int64_t count, bool replacement);

CLAMP_END_DECLS

#endif
