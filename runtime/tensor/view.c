#include "tensor/tensor.h"

void tensor_set_contiguous_strides(clamp_tensor *tensor)
{
    int64_t stride = 1;
    for (int axis = tensor->shape.rank - 1; axis >= 0; axis--) {
        tensor->strides[axis] = stride;
        stride *= max64(tensor->shape.dims[axis], 1);
    }
}

bool tensor_is_contiguous(const clamp_tensor *tensor)
{
    int64_t stride = 1;
    for (int axis = tensor->shape.rank - 1; axis >= 0; axis--) {
        if (tensor->shape.dims[axis] != 1 && tensor->strides[axis] != stride)
            return tensor_count(tensor) == 0;
        stride *= tensor->shape.dims[axis];
    }
    return true;
}

/* Strides that walk the tensor's elements in order under another shape. There are none if an axis
 * of that shape would straddle two axes that are not adjacent in memory. */
static bool find_strides(const clamp_tensor *tensor, struct shape shape, int64_t *strides)
{
    int source = tensor->shape.rank;
    int64_t left = 1, stride = 1; /* of the evenly spaced run that is being split up */
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        while (left % shape.dims[axis] != 0) {
            source--;
            if (left == 1)
                stride = tensor->strides[source];
            else if (tensor->shape.dims[source] != 1 && tensor->strides[source] != left * stride)
                return false;
            left *= tensor->shape.dims[source];
        }
        strides[axis] = stride;
        left /= shape.dims[axis];
        stride = left == 1 ? 1 : stride * shape.dims[axis];
    }
    return true;
}

clamp_tensor *tensor_reshape(clamp_tensor *tensor, struct shape shape)
{
    if (!clamp_ok(tensor->ctx) || !shape_check(tensor->ctx, shape))
        return tensor_placeholder(tensor->ctx);
    int64_t strides[CLAMP_MAX_RANK];
    bool strided = !tensor_is_contiguous(tensor) && find_strides(tensor, shape, strides);
    clamp_tensor *view = tensor_alias(strided ? tensor : tensor_contiguous(tensor));
    if (!clamp_ok(tensor->ctx))
        return view;
    view->shape = shape;
    tensor_set_contiguous_strides(view);
    for (int axis = 0; strided && axis < shape.rank; axis++)
        view->strides[axis] = strides[axis];
    return view;
}

clamp_tensor *tensor_permute(const clamp_tensor *tensor, const int *order)
{
    clamp_tensor *view = tensor_alias(tensor);
    for (int axis = 0; axis < view->shape.rank; axis++) {
        view->shape.dims[axis] = tensor->shape.dims[order[axis]];
        view->strides[axis] = tensor->strides[order[axis]];
    }
    return view;
}

clamp_tensor *tensor_transpose(const clamp_tensor *tensor, int axis_a, int axis_b)
{
    if (!clamp_ok(tensor->ctx))
        return tensor_placeholder(tensor->ctx);
    int order[CLAMP_MAX_RANK] = {0, 1, 2, 3, 4, 5};
    axis_a += axis_a < 0 ? tensor->shape.rank : 0;
    axis_b += axis_b < 0 ? tensor->shape.rank : 0;
    order[axis_a] = axis_b;
    order[axis_b] = axis_a;
    return tensor_permute(tensor, order);
}

clamp_tensor *tensor_expand(const clamp_tensor *tensor, struct shape shape)
{
    shape_check(tensor->ctx, shape);
    clamp_tensor *view = tensor_alias(tensor);
    if (!clamp_ok(tensor->ctx))
        return view;
    view->shape = shape;
    for (int axis = 0; axis < shape.rank; axis++) {
        int source = axis - (shape.rank - tensor->shape.rank);
        bool repeats = source < 0 || tensor->shape.dims[source] != shape.dims[axis];
        view->strides[axis] = repeats ? 0 : tensor->strides[source];
    }
    return view;
}

clamp_tensor *tensor_slice(const clamp_tensor *tensor, int axis, int64_t start, int64_t count,
                           int64_t step)
{
    clamp_tensor *view = tensor_alias(tensor);
    if (!clamp_ok(tensor->ctx))
        return view;
    view->shape.dims[axis] = count;
    view->offset += count > 0 ? start * tensor->strides[axis] : 0;
    view->strides[axis] *= count > 1 ? step : 1;
    return view;
}
