/* Adding and dropping axes. These are made of other ops, whose sites they have. */
#include "tensor/tensor.h"

#include <clamp/ops/shape.h>

#include <stdlib.h>

static clamp_tensor *reshaped(clamp_tensor *x, struct shape shape)
{
    return clamp_reshape(x, (clamp_dims){shape.rank, shape.dims});
}

clamp_tensor *clamp_unsqueeze(clamp_tensor *x, int given_axis)
{
    clamp_context *ctx = clamp_tensor_context(x);
    int axis;
    if (!tensor_check(ctx, x, "clamp_unsqueeze: the tensor") ||
        !axis_resolve(ctx, given_axis, x->shape.rank + 1, &axis))
        return tensor_placeholder(ctx);
    if (x->shape.rank < CLAMP_MAX_RANK)
        return reshaped(x, shape_with(x->shape, axis, 1));
    fail(ctx, CLAMP_ERROR_ARGUMENT, "%s cannot get another axis: a tensor has at most %d",
         SHAPE_TEXT(x->shape), CLAMP_MAX_RANK);
    return tensor_placeholder(ctx);
}

clamp_tensor *clamp_select(clamp_tensor *x, int given_axis, int64_t index)
{
    clamp_context *ctx = clamp_tensor_context(x);
    int axis;
    if (!tensor_check(ctx, x, "clamp_select: the tensor") ||
        !axis_resolve(ctx, given_axis, x->shape.rank, &axis))
        return tensor_placeholder(ctx);
    int64_t size = x->shape.rank > 0 ? x->shape.dims[axis] : 0;
    if (index < -size || index >= size) {
        fail(ctx, CLAMP_ERROR_ARGUMENT, "clamp_select: axis %d of %s has no index %lld", given_axis,
             SHAPE_TEXT(x->shape), (long long)index);
        return tensor_placeholder(ctx);
    }
    index += index < 0 ? size : 0;
    return reshaped(clamp_slice(x, axis, index, index + 1, 1), shape_without(x->shape, axis));
}

clamp_tensor *clamp_stack(clamp_tensor *const *tensors, int count, int axis)
{
    clamp_context *ctx = tensors_context(tensors, count);
    clamp_tensor **parts =
        clamp_ok(ctx) ? host_alloc(ctx, (size_t)count, sizeof(clamp_tensor *)) : NULL;
    if (!parts)
        return tensor_placeholder(ctx);
    for (int i = 0; i < count; i++)
        parts[i] = clamp_unsqueeze(tensors[i], axis);
    clamp_tensor *stack = clamp_concat(parts, count, axis);
    free(parts);
    return stack;
}
