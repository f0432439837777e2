/* Making tensors, and their lifetimes. */
#include "tensor/rounded.h"

#include <stdlib.h>

void storage_unlink(struct storage *storage)
{
    struct storage *other = storage->master ? storage->master : storage->compute;
    if (!other)
        return;
    struct storage *owned = storage->owns_link ? other : other->owns_link ? storage : NULL;
    storage->master = storage->compute = other->master = other->compute = NULL;
    storage->owns_link = other->owns_link = false;
    object_unref(owned);
}

static void destroy_storage(void *self)
{
    struct storage *storage = self;
    storage_unlink(storage);
    storage_forget_rounding(storage);
    object_unref(storage->remainder);
    object_unref(storage->rollback);
    storage_withdraw(storage);
    object_unref(storage->buffer);
    free(storage);
}

/* With sizes of 1, arithmetic on its shape is harmless. */
static clamp_tensor without_storage(clamp_context *ctx, bool expired)
{
    return (clamp_tensor){
        .object.refs = 1 << 30, .ctx = ctx, .shape = {0, {1, 1, 1, 1, 1, 1}}, .expired = expired};
}

/* Those that an op makes for itself are most of them, and never reach a user. */
static void destroy_tensor(void *self)
{
    clamp_tensor *tensor = self;
    clamp_context *ctx = tensor->ctx;
    object_unref(tensor->node);
    bool storage_stays = tensor->storage && tensor->storage->object.refs > 1;
    object_unref(tensor->storage);
    if (storage_stays)
        storage_drop_if_redundant(tensor->storage);
    *tensor = without_storage(ctx, true);
    if (ctx->activity)
        free(tensor);
    else
        context_free_later(ctx, tensor);
}

clamp_tensor *tensor_placeholder(clamp_context *ctx)
{
    if (!ctx)
        return NULL;
    clamp_tensor *placeholder = (clamp_tensor *)ctx->placeholder;
    *placeholder = without_storage(ctx, false);
    return placeholder;
}

_Static_assert(sizeof(clamp_tensor) <= sizeof(((clamp_context *)NULL)->placeholder),
               "the context has room for the placeholder");

bool tensor_check(clamp_context *ctx, const clamp_tensor *tensor, const char *role)
{
    if (!clamp_ok(ctx))
        return false;
    if (!tensor)
        return fail(ctx, CLAMP_ERROR_ARGUMENT, "%s is NULL", role);
    if (tensor->ctx != ctx)
        return fail(ctx, CLAMP_ERROR_ARGUMENT, "%s belongs to another context", role);
    if (tensor->expired)
        return fail(ctx, CLAMP_ERROR_ORDER,
                    "%s has been released, or its scope has ended, as a loss callback's does with "
                    "the step. Use clamp_keep on it before that",
                    role);
    if (!tensor->storage)
        return fail(ctx, CLAMP_ERROR_ARGUMENT, "%s is the result of a call that failed", role);
    if (tensor->storage->retired)
        return fail(ctx, CLAMP_ERROR_ORDER,
                    "%s is a view of %s from before its model changed precision or got an "
                    "optimizer. Make the view again",
                    role, name_string(ctx, tensor->storage->name));
    return true;
}

bool tensor_is_live(const clamp_tensor *tensor, const char *role)
{
    if (tensor && tensor->expired)
        tensor_check(tensor->ctx, tensor, role);
    return tensor && tensor->storage;
}

clamp_tensor *tensor_metadata(const clamp_tensor *tensor)
{
    clamp_context *ctx = tensor->ctx;
    clamp_tensor *handle = clamp_ok(ctx) ? object_new(ctx, sizeof *handle, destroy_tensor) : NULL;
    if (handle)
        handle->ctx = ctx;
    if (!handle || !scope_own(ctx, handle))
        return tensor_placeholder(ctx);
    handle->dtype = tensor->dtype;
    handle->shape = tensor->shape;
    tensor_set_contiguous_strides(handle);
    return handle;
}

static clamp_tensor *view_of(const clamp_tensor *tensor, struct storage *storage)
{
    clamp_tensor *view = tensor_metadata(tensor);
    if (!clamp_ok(tensor->ctx))
        return view;
    view->storage = object_ref(storage);
    view->dtype = storage ? storage->dtype : tensor->dtype;
    view->offset = tensor->offset;
    view->origin = tensor->origin;
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        view->strides[axis] = tensor->strides[axis];
    return view;
}

clamp_tensor *tensor_alias(const clamp_tensor *tensor)
{
    return view_of(tensor, tensor->storage);
}

clamp_tensor *tensor_view_in(const clamp_tensor *tensor, struct storage *storage)
{
    return storage ? view_of(tensor, storage) : NULL;
}

clamp_tensor storage_whole(clamp_context *ctx, struct storage *storage)
{
    return (clamp_tensor){.ctx = ctx,
                          .dtype = storage->dtype,
                          .shape = SHAPE(storage->count),
                          .strides = {1},
                          .storage = storage};
}

void storage_link_compute_copy(struct storage *master, struct storage *compute)
{
    master->compute = compute;
    compute->master = master;
    compute->name = master->name;
    compute->is_parameter = true;
}

clamp_tensor *tensor_in_buffer(clamp_context *ctx, struct buffer *buffer, clamp_dtype dtype,
                               int64_t start, struct shape shape)
{
    clamp_tensor *tensor =
        tensor_metadata(&(clamp_tensor){.ctx = ctx, .dtype = dtype, .shape = shape});
    struct storage *storage =
        clamp_ok(ctx) ? object_new(ctx, sizeof *storage, destroy_storage) : NULL;
    if (!storage) {
        object_unref(buffer);
        return tensor_placeholder(ctx);
    }
    storage->buffer = buffer;
    storage->dtype = dtype;
    storage->start = start;
    storage->count = shape_count(shape);
    storage->read_only = buffer->read_only;
    tensor->storage = storage;
    return tensor;
}

clamp_tensor *tensor_new_for(clamp_context *ctx, clamp_dtype dtype, struct shape shape,
                             enum lifetime lifetime)
{
    if (!clamp_ok(ctx) || !dtype_check(ctx, dtype) || !shape_check(ctx, shape))
        return tensor_placeholder(ctx);
    size_t bytes = (size_t)shape_count(shape) * clamp_dtype_size(dtype);
    return tensor_in_buffer(ctx, pool_take(ctx, bytes, lifetime), dtype, 0, shape);
}

clamp_tensor *tensor_new(clamp_context *ctx, clamp_dtype dtype, struct shape shape)
{
    return tensor_new_for(ctx, dtype, shape, LIFETIME_STEP);
}

clamp_tensor *tensor_zeros(clamp_context *ctx, clamp_dtype dtype, struct shape shape)
{
    clamp_tensor *tensor = tensor_new(ctx, dtype, shape);
    tensor_fill(tensor, 0);
    return tensor;
}

clamp_tensor *tensor_within(const clamp_tensor *flat, int64_t start, struct shape shape)
{
    if (!clamp_ok(flat->ctx))
        return tensor_placeholder(flat->ctx);
    return tensor_in_buffer(flat->ctx, object_ref(flat->storage->buffer), flat->dtype,
                            tensor_start(flat) + start, shape);
}

struct arg arg_tensor(const clamp_tensor *tensor)
{
    if (!tensor)
        return (struct arg){.kind = ARG_TENSOR, .pair = {0, -1}};
    if (!tensor->storage)
        return (struct arg){.kind = ARG_INVALID, .bytes = "the tensor's values were not saved"};
    return (struct arg){
        .kind = ARG_TENSOR,
        .buffer = tensor->storage->buffer,
        .pair = {(cl_int)tensor_start(tensor), (cl_int)tensor->dtype},
        .can_overflow = dtype_is_16_bit(tensor->dtype),
    };
}

struct arg arg_whole(const clamp_tensor *tensor)
{
    if (!tensor->storage || tensor_start(tensor) != 0)
        return (struct arg){.kind = ARG_INVALID, .bytes = "the tensor is not a whole buffer"};
    return arg_buffer(tensor->storage->buffer);
}

clamp_tensor *clamp_keep(clamp_tensor *tensor)
{
    if (tensor_is_live(tensor, "clamp_keep: the tensor") && tensor->keeps++ == 0)
        handle_open(&tensor->kept, tensor->ctx, object_ref(tensor));
    return tensor;
}

void clamp_release(clamp_tensor **address)
{
    clamp_tensor *tensor = address ? *address : NULL;
    if (!tensor)
        return;
    *address = NULL;
    if (tensor->keeps == 0)
        scope_disown(tensor->ctx, tensor);
    else if (--tensor->keeps == 0)
        handle_close(&tensor->kept);
}

clamp_tensor *clamp_scope_end(clamp_context *ctx, clamp_tensor *result)
{
    struct scope_mark mark;
    if (!ctx || !scope_pop(ctx, &mark))
        return tensor_placeholder(ctx);
    if (result && (result->ctx != ctx || result->expired)) {
        tensor_check(ctx, result, "clamp_scope_end: the result");
        result = tensor_placeholder(ctx);
    }
    object_ref(result);
    scope_unwind(ctx, mark);
    return !result || scope_own(ctx, result) ? result : tensor_placeholder(ctx);
}
