#include "core/object.h"

#include "core/context.h"

void *object_new(clamp_context *ctx, size_t size, void (*destroy)(void *self))
{
    struct object *object = host_alloc(ctx, 1, size);
    if (object)
        *object = (struct object){.refs = 1, .destroy = destroy};
    return object;
}

void *object_ref(void *self)
{
    struct object *object = self;
    if (object)
        object->refs++;
    return self;
}

void object_unref(void *self)
{
    struct object *object = self;
    if (object && --object->refs == 0 && object->destroy)
        object->destroy(self);
}

void handle_open(struct handle *handle, clamp_context *ctx, void *object)
{
    *handle = (struct handle){.ctx = ctx, .object = object, .older = ctx->newest_handle};
    if (handle->older)
        handle->older->newer = handle;
    ctx->newest_handle = handle;
}

void handle_close(struct handle *handle)
{
    if (!handle->ctx)
        return;
    if (handle->older)
        handle->older->newer = handle->newer;
    if (handle->newer)
        handle->newer->older = handle->older;
    else
        handle->ctx->newest_handle = handle->older;
    handle->ctx = NULL;
    object_unref(handle->object);
}
