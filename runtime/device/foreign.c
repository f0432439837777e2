/* Buffers that belong to the program. */
#include "device/pool.h"

#include <stdlib.h>

static void release_foreign(void *self)
{
    struct buffer *buffer = self;
    clReleaseMemObject(buffer->mem);
    free(buffer);
}

/* Keeps the first failure in `status`, and asks no more after it. */
#define QUERY(what, type, address)                                                                 \
    status = status ? status : clGetMemObjectInfo(buffer->mem, what, sizeof(type), address, NULL)

static const char *describe(struct buffer *buffer)
{
    cl_int status = buffer->mem ? CL_SUCCESS : CL_INVALID_MEM_OBJECT;
    cl_mem_object_type type = 0;
    cl_mem_flags flags = 0;
    cl_context context = NULL;
    void *host = NULL;
    QUERY(CL_MEM_TYPE, cl_mem_object_type, &type);
    QUERY(CL_MEM_FLAGS, cl_mem_flags, &flags);
    QUERY(CL_MEM_CONTEXT, cl_context, &context);
    QUERY(CL_MEM_SIZE, size_t, &buffer->size);
    QUERY(CL_MEM_ASSOCIATED_MEMOBJECT, cl_mem, &buffer->parent);
    QUERY(CL_MEM_OFFSET, size_t, &buffer->origin);
    QUERY(CL_MEM_HOST_PTR, void *, &host);
    buffer->misaligned = (uintptr_t)host % sizeof(cl_float4) != 0;
    buffer->read_only = flags & CL_MEM_READ_ONLY;
    buffer->hidden_from_host =
        flags & (CL_MEM_HOST_NO_ACCESS | CL_MEM_HOST_READ_ONLY | CL_MEM_HOST_WRITE_ONLY);

    if (status != CL_INVALID_MEM_OBJECT)
        device_check(buffer->ctx, status, "describe a buffer");
    if (status != CL_SUCCESS || type != CL_MEM_OBJECT_BUFFER)
        return "is not an OpenCL buffer";
    if (context != buffer->ctx->device->context)
        return "belongs to another cl_context. Open libclamp with clamp_open_queue";
    return flags & CL_MEM_WRITE_ONLY ? "is CL_MEM_WRITE_ONLY, so no kernel may read it" : NULL;
}

struct buffer *buffer_wrap(clamp_context *ctx, const char *function, cl_mem mem)
{
    struct buffer described = {{1, release_foreign}, ctx, mem, .foreign = true};
    const char *problem = describe(&described);
    if (problem)
        fail(ctx, CLAMP_ERROR_ARGUMENT, "%s: the buffer %s", function, problem);
    struct buffer *buffer = clamp_ok(ctx) ? host_copy(ctx, &described, sizeof described) : NULL;
    if (buffer && device_check(ctx, clRetainMemObject(mem), "retain a buffer"))
        return buffer;
    free(buffer);
    return NULL;
}
