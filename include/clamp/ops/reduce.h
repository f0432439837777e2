/* Reductions over any axes, or CLAMP_ALL_AXES. They accumulate in fp32, in a fixed order. With
 * `keep_axes` the reduced axes stay, with size 1. */
#ifndef CLAMP_OPS_REDUCE_H
#define CLAMP_OPS_REDUCE_H

#include <clamp/base.h>

CLAMP_BEGIN_DECLS

/* These take floats and u8 masks. The mean of no elements is NaN. */
CLAMP_API clamp_tensor *clamp_sum(clamp_tensor *x, clamp_dims axes, bool keep_axes);
CLAMP_API clamp_tensor *clamp_mean(clamp_tensor *x, clamp_dims axes, bool keep_axes);

CLAMP_END_DECLS

#endif
