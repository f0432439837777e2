/* Tensors on the program's buffers, and the buffers of ours. */
#include "tensor/offload.h"

clamp_tensor *clamp_from_buffer(clamp_context *ctx, clamp_dtype dtype, clamp_dims dims, cl_mem mem,
                                int64_t offset)
{
    struct shape shape;
    if (!clamp_ok(ctx) || !dtype_check(ctx, dtype) || !shape_from_dims(ctx, dims, &shape) ||
        !shape_check(ctx, shape))
        return tensor_placeholder(ctx);
    int64_t count = shape_count(shape);
    if (offset < 0 || offset > CLAMP_MAX_ELEMENTS - count) {
        fail(ctx, CLAMP_ERROR_ARGUMENT,
             "clamp_from_buffer: %s from the offset %lld is not within elements 0 to %d. Reach "
             "further with a sub-buffer",
             SHAPE_TEXT(shape), (long long)offset, CLAMP_MAX_ELEMENTS);
        return tensor_placeholder(ctx);
    }

    struct buffer *buffer = buffer_wrap(ctx, "clamp_from_buffer", mem);
    size_t needed = (size_t)(offset + count) * clamp_dtype_size(dtype);
    if (buffer && needed > buffer->size)
        fail(ctx, CLAMP_ERROR_ARGUMENT,
             "clamp_from_buffer: %s %s from element %lld needs %zu bytes, but the buffer has %zu",
             clamp_dtype_name(dtype), SHAPE_TEXT(shape), (long long)offset, needed, buffer->size);
    clamp_tensor *tensor = tensor_in_buffer(ctx, buffer, dtype, offset, shape);
    tensor_expose(tensor);
    return tensor;
}

cl_mem clamp_tensor_buffer(const clamp_tensor *tensor, int64_t *offset)
{
    clamp_context *ctx = clamp_tensor_context(tensor);
    if (offset)
        *offset = 0;
    if (!tensor_check_contiguous(ctx, tensor, "clamp_tensor_buffer: the tensor"))
        return NULL;
    tensor = tensor_as_given(tensor);
    if (!clamp_ok(ctx))
        return NULL;
    tensor_expose(tensor);
    int64_t first = tensor_start(tensor);
    if (offset)
        *offset = first;
    else if (first != 0)
        fail(ctx, CLAMP_ERROR_ARGUMENT,
             "clamp_tensor_buffer: the tensor starts at element %lld of its buffer, so `offset` "
             "must not be NULL",
             (long long)first);
    return clamp_ok(ctx) ? tensor->storage->buffer->mem : NULL;
}

bool clamp_tensor_mark_written(clamp_tensor *tensor)
{
    clamp_context *ctx = clamp_tensor_context(tensor);
    if (!tensor_check_writable(ctx, tensor, "clamp_tensor_mark_written: the tensor"))
        return false;
    struct scope_mark mark = scope_mark(ctx);
    tensor = tensor_as_given(tensor);
    tensor_note_write(tensor, tensor);
    scope_unwind(ctx, mark);
    return clamp_ok(ctx);
}
