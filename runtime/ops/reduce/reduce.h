/* Reductions for ops to build on. They accumulate in fp32, in a fixed order, and keep NaN. */
#ifndef OPS_REDUCE_REDUCE_H
#define OPS_REDUCE_REDUCE_H

#include "autograd/op.h"

#include "reduce/terms.h"

#define EMPTY_MEAN_ADVICE "It cannot take the mean of no elements: leave empty batches out."

enum reduce_kind { REDUCE_SUM, REDUCE_MAX, REDUCE_MIN };

/* Bit i stands for axis i. */
typedef unsigned axis_set;

/* A user's axes; none means all. */
bool axis_set_from_dims(clamp_context *ctx, clamp_dims dims, int rank, axis_set *axes);

/* The shape after a reduction, with or without the axes that became 1. */
struct shape shape_reduced(struct shape shape, axis_set axes, bool keep_axes);

/* How many elements each result of a reduction is made from. */
int64_t reduced_length(struct shape shape, axis_set axes);

/* The reduction over `axes`, which stay with size 1, divided by `divisor`. */
clamp_tensor *reduce(clamp_tensor *tensor, axis_set axes, enum reduce_kind kind, double divisor,
                     clamp_dtype dtype);

/* The elements as a contiguous [blocks, length, width], with all of `axes` in the middle. A copy if
 * those are not adjacent. */
clamp_tensor *reduce_view(clamp_tensor *tensor, axis_set axes);

/* See cl/reduce/terms.h. `a` and `b` are results of reduce_terms on the same view, or NULL for 0.
 */
struct terms {
    enum reduce_term term;
    const clamp_tensor *a, *b;
    double p;
};

/* Reduces the terms along the middle axis of a reduce_view, to blocks * width elements in fp32. */
clamp_tensor *reduce_terms(clamp_tensor *view, struct terms terms, enum reduce_kind kind,
                           double divisor);

/* Adds the sum of `terms` over `axes` straight to the gradient of input i, which has as many
 * elements. */
void grad_add_sum(struct op_call *call, int i, clamp_tensor *terms, axis_set axes);

/* grad_add for an input that was broadcast: sums `grad` down to the input's shape first. */
void grad_add_broadcast(struct op_call *call, int i, clamp_tensor *grad);

#endif
