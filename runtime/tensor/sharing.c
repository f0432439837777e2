/* Who else can see a tensor's memory, and whether it may be written. */
#include "tensor/tensor.h"

/* From the first element to the end of the last, in bytes of the outermost buffer. */
struct extent {
    cl_mem mem;
    size_t begin, end;
};

static struct extent extent_of(const clamp_tensor *tensor)
{
    const struct buffer *buffer = tensor->storage->buffer;
    int64_t span = 1;
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        span += (tensor->shape.dims[axis] - 1) * tensor->strides[axis];
    size_t size = clamp_dtype_size(tensor->dtype);
    size_t begin = buffer->origin + (size_t)tensor_start(tensor) * size;
    return (struct extent){buffer->parent ? buffer->parent : buffer->mem, begin,
                           begin + (size_t)span * size};
}

bool tensors_may_overlap(const clamp_tensor *a, const clamp_tensor *b)
{
    if (!a || !b || !a->storage || !b->storage)
        return false;
    struct extent left = extent_of(a), right = extent_of(b);
    return left.mem == right.mem && left.begin < right.end && right.begin < left.end &&
           tensor_count(a) > 0 && tensor_count(b) > 0;
}

const clamp_tensor *tensor_apart_from(const clamp_tensor *source, const clamp_tensor *target)
{
    return tensors_may_overlap(source, target) ? tensor_clone(source, source->dtype) : source;
}

void tensor_expose(const clamp_tensor *tensor)
{
    struct storage *storage = tensor ? tensor->storage : NULL;
    if (!storage || storage->exposed_at)
        return;
    storage->exposed_at = &tensor->ctx->exposed;
    storage->next_exposed = tensor->ctx->exposed;
    if (storage->next_exposed)
        storage->next_exposed->exposed_at = &storage->next_exposed;
    tensor->ctx->exposed = storage;
}

void storage_withdraw(struct storage *storage)
{
    if (!storage->exposed_at)
        return;
    *storage->exposed_at = storage->next_exposed;
    if (storage->next_exposed)
        storage->next_exposed->exposed_at = storage->exposed_at;
}

/* The other exposed storages that the tensor overlaps, in turn. `previous` is NULL at first. */
static struct storage *next_overlapped(const clamp_tensor *tensor, const struct storage *previous)
{
    if (!tensor->storage->exposed_at)
        return NULL;
    struct storage *other = previous ? previous->next_exposed : tensor->ctx->exposed;
    for (; other; other = other->next_exposed) {
        const clamp_tensor whole = storage_whole(tensor->ctx, other);
        if (other != tensor->storage && tensors_may_overlap(tensor, &whole))
            break;
    }
    return other;
}

void tensor_count_write(const clamp_tensor *tensor)
{
    tensor->storage->version++;
    for (struct storage *other = NULL; (other = next_overlapped(tensor, other));)
        other->version++;
}

void tensor_refresh_copies(const clamp_tensor *tensor)
{
    for (struct storage *other = NULL; (other = next_overlapped(tensor, other));) {
        if (!other->compute)
            continue;
        clamp_tensor master = storage_whole(tensor->ctx, other);
        clamp_tensor copy = storage_whole(tensor->ctx, other->compute);
        tensor_copy(&copy, &master);
        tensor_count_write(&copy);
    }
}

bool tensor_is_unshared(const clamp_tensor *tensor)
{
    const struct storage *storage = tensor->storage;
    return storage->object.refs == 1 && storage->buffer->object.refs == 1 &&
           !storage->buffer->foreign;
}

bool tensor_check_writable(clamp_context *ctx, const clamp_tensor *tensor, const char *role)
{
    if (!tensor_check(ctx, tensor, role))
        return false;
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        if (tensor->shape.dims[axis] > 1 && tensor->strides[axis] == 0)
            return fail(ctx, CLAMP_ERROR_ARGUMENT,
                        "%s is an expanded view, which cannot be written to", role);
    return !tensor->storage->read_only || fail(ctx, CLAMP_ERROR_ARGUMENT, "%s is read-only", role);
}

bool tensor_check_contiguous(clamp_context *ctx, const clamp_tensor *tensor, const char *role)
{
    return tensor_check(ctx, tensor, role) &&
           (tensor_is_contiguous(tensor) ||
            fail(ctx, CLAMP_ERROR_ARGUMENT,
                 "%s is a view whose elements are not in row-major order. Copy it with "
                 "clamp_contiguous",
                 role));
}
