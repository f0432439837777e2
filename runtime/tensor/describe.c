/* What a user can ask of a tensor without touching the device. */
#include "tensor/tensor.h"

clamp_context *clamp_tensor_context(const clamp_tensor *tensor)
{
    return tensor ? tensor->ctx : NULL;
}

clamp_context *tensors_context(clamp_tensor *const *tensors, int count)
{
    for (int i = 0; tensors && i < count; i++)
        if (tensors[i])
            return tensors[i]->ctx;
    return NULL;
}

clamp_dtype clamp_tensor_dtype(const clamp_tensor *tensor)
{
    bool is_live = tensor_is_live(tensor, "clamp_tensor_dtype: the tensor");
    return is_live && !tensor->storage->stands_for_master ? tensor->dtype : CLAMP_F32;
}

clamp_dims clamp_tensor_shape(const clamp_tensor *tensor)
{
    return tensor_is_live(tensor, "clamp_tensor_shape: the tensor")
               ? (clamp_dims){tensor->shape.rank, tensor->shape.dims}
               : CLAMP_SCALAR;
}

int64_t clamp_tensor_size(const clamp_tensor *tensor, int axis)
{
    int resolved;
    if (!tensor_is_live(tensor, "clamp_tensor_size: the tensor"))
        return 0;
    return axis_resolve(tensor->ctx, axis, tensor->shape.rank, &resolved)
               ? tensor_dim(tensor, resolved)
               : 0;
}

int64_t clamp_tensor_count(const clamp_tensor *tensor)
{
    return tensor_is_live(tensor, "clamp_tensor_count: the tensor") ? tensor_count(tensor) : 0;
}

const char *clamp_tensor_name(const clamp_tensor *tensor)
{
    return tensor && tensor->storage ? name_string(tensor->ctx, tensor->storage->name) : "";
}

clamp_tensor *clamp_tensor_set_name(clamp_tensor *tensor, const char *name)
{
    if (!tensor || !tensor_check(tensor->ctx, tensor, "clamp_tensor_set_name: the tensor"))
        return tensor;
    if (tensor->storage->is_parameter)
        fail(tensor->ctx, CLAMP_ERROR_ARGUMENT, "the parameter %s cannot be renamed",
             clamp_tensor_name(tensor));
    else
        tensor->storage->name = name_intern(tensor->ctx, name ? name : "");
    return tensor;
}
