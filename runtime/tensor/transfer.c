/* Between the host and the device. */
#include "device/queue.h"
#include "tensor/tensor.h"

#include <math.h>

static size_t byte_offset(const clamp_tensor *tensor)
{
    return (size_t)tensor_start(tensor) * clamp_dtype_size(tensor->dtype);
}

static size_t byte_count(const clamp_tensor *tensor)
{
    return (size_t)tensor_count(tensor) * clamp_dtype_size(tensor->dtype);
}

bool tensor_upload(clamp_tensor *tensor, const void *data)
{
    clamp_context *ctx = tensor->ctx;
    if (!clamp_ok(ctx))
        return false;
    if (!tensor->storage->buffer->hidden_from_host)
        return queue_write(ctx, tensor->storage->buffer, byte_offset(tensor), data,
                           byte_count(tensor));
    clamp_tensor *staged = tensor_new(ctx, tensor->dtype, tensor->shape);
    tensor_upload(staged, data);
    tensor_copy(tensor, staged);
    clamp_release(&staged);
    return clamp_ok(ctx);
}

bool tensor_download(const clamp_tensor *tensor, void *data)
{
    clamp_context *ctx = tensor->ctx;
    if (!clamp_ok(ctx))
        return false;
    if (!tensor->storage->buffer->hidden_from_host)
        return queue_read(ctx, tensor->storage->buffer, byte_offset(tensor), data,
                          byte_count(tensor));
    clamp_tensor *staged = tensor_clone(tensor, tensor->dtype);
    tensor_download(staged, data);
    clamp_release(&staged);
    return clamp_ok(ctx);
}

static bool check_host_array(const char *function, const clamp_tensor *tensor, clamp_dtype dtype,
                             const void *data, int64_t count)
{
    clamp_context *ctx = clamp_tensor_context(tensor);
    struct text role = {0};
    text_add(&role, "%s: the tensor", function);
    if (!tensor_check(ctx, tensor, role.chars) || !dtype_check(ctx, dtype))
        return false;
    if (count != tensor_count(tensor))
        return fail(ctx, CLAMP_ERROR_ARGUMENT,
                    "%s: the count is %lld, but a tensor of shape %s has %lld elements", function,
                    (long long)count, SHAPE_TEXT(tensor->shape), (long long)tensor_count(tensor));
    return data || count == 0 || fail(ctx, CLAMP_ERROR_ARGUMENT, "%s: the data is NULL", function);
}

clamp_tensor *clamp_from_host(clamp_context *ctx, clamp_dtype dtype, clamp_dims dims,
                              const void *data)
{
    struct shape shape;
    if (!clamp_ok(ctx) || !shape_from_dims(ctx, dims, &shape))
        return tensor_placeholder(ctx);
    clamp_tensor *tensor = tensor_new(ctx, dtype, shape);
    if (check_host_array("clamp_from_host", tensor, dtype, data, shape_count(shape)))
        tensor_upload(tensor, data);
    return clamp_ok(ctx) ? tensor : tensor_placeholder(ctx);
}

bool clamp_tensor_write(clamp_tensor *tensor, clamp_dtype dtype, const void *data, int64_t count)
{
    if (!check_host_array("clamp_tensor_write", tensor, dtype, data, count) ||
        !tensor_check_writable(tensor->ctx, tensor, "clamp_tensor_write: the tensor"))
        return false;
    if (dtype == tensor->dtype && tensor_is_contiguous(tensor) &&
        !storage_linked(tensor->storage) && !tensor->storage->remainder) {
        tensor_upload(tensor, data);
        tensor_note_write(tensor, tensor);
        return clamp_ok(tensor->ctx);
    }
    clamp_context *ctx = tensor->ctx;
    struct scope_mark mark = scope_mark(ctx);
    clamp_tensor *staged = tensor_new(ctx, dtype, tensor->shape);
    tensor_upload(staged, data);
    tensor_assign(tensor, staged);
    scope_unwind(ctx, mark);
    return clamp_ok(ctx);
}

bool clamp_tensor_read(const clamp_tensor *tensor, clamp_dtype dtype, void *data, int64_t count)
{
    if (!check_host_array("clamp_tensor_read", tensor, dtype, data, count))
        return false;
    clamp_context *ctx = tensor->ctx;
    struct scope_mark mark = scope_mark(ctx);
    if (tensor->storage->stands_for_master)
        tensor = tensor_most_precise(tensor);
    bool ready = dtype == tensor->dtype && tensor_is_contiguous(tensor);
    tensor_download(ready ? tensor : tensor_clone(tensor, dtype), data);
    scope_unwind(ctx, mark);
    return clamp_ok(ctx);
}

double clamp_tensor_item(const clamp_tensor *tensor)
{
    if (!tensor || !tensor_check(tensor->ctx, tensor, "clamp_tensor_item: the tensor"))
        return NAN;
    if (tensor_count(tensor) != 1) {
        fail(tensor->ctx, CLAMP_ERROR_ARGUMENT,
             "clamp_tensor_item needs one element, but the shape is %s. Use clamp_tensor_read",
             SHAPE_TEXT(tensor->shape));
        return NAN;
    }
    int32_t integer = 0;
    float real = 0;
    if (tensor->dtype == CLAMP_I32)
        return clamp_tensor_read(tensor, CLAMP_I32, &integer, 1) ? (double)integer : NAN;
    return clamp_tensor_read(tensor, CLAMP_F32, &real, 1) ? real : NAN;
}
