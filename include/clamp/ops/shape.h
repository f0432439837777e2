/* Ops that rearrange elements. They take any type. All but clamp_concat and clamp_stack give views
 * of the same memory. */
#ifndef CLAMP_OPS_SHAPE_H
#define CLAMP_OPS_SHAPE_H

#include <clamp/base.h>

CLAMP_BEGIN_DECLS

/* One size may be -1. This copies when no view can have the shape. */
CLAMP_API clamp_tensor *clamp_reshape(clamp_tensor *x, clamp_dims shape);

/* The same elements, lying in row-major order. This copies unless they already do. */
CLAMP_API clamp_tensor *clamp_contiguous(clamp_tensor *x);

CLAMP_API clamp_tensor *clamp_permute(clamp_tensor *x, clamp_dims order);
CLAMP_API clamp_tensor *clamp_transpose(clamp_tensor *x, int axis_a, int axis_b);

/* With a new axis of size 1 at `axis`. */
CLAMP_API clamp_tensor *clamp_unsqueeze(clamp_tensor *x, int axis);

/* One index along an axis, which the result lacks. A negative index counts from the end. */
CLAMP_API clamp_tensor *clamp_select(clamp_tensor *x, int axis, int64_t index);

/* Broadcasts to `shape`, where -1 keeps a size. */
CLAMP_API clamp_tensor *clamp_expand(clamp_tensor *x, clamp_dims shape);

/* Python's x[start:stop:step] along one axis: negative positions count from the end, positions past
 * an end stop there, and `step` is positive. */
#define CLAMP_END INT64_MAX
CLAMP_API clamp_tensor *clamp_slice(clamp_tensor *x, int axis, int64_t start, int64_t stop,
                                    int64_t step);

/* Slices of the given sizes, which add up to the size of the axis. `parts` has room for
 * sizes.count, and is filled even on failure. */
CLAMP_API bool clamp_split(clamp_tensor *x, clamp_dims sizes, int axis, clamp_tensor **parts);

/* Joins one or more tensors whose other axes are equal. They are all floats, whose types may differ
 * as in arithmetic, or all integers, where u8 with i32 gives i32. With no tensors there is no
 * context to hold an error, and the result is NULL. */
CLAMP_API clamp_tensor *clamp_concat(clamp_tensor *const *tensors, int count, int axis);

/* Likewise for tensors of one shape, along a new axis. */
CLAMP_API clamp_tensor *clamp_stack(clamp_tensor *const *tensors, int count, int axis);

CLAMP_END_DECLS

#endif
