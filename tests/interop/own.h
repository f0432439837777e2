/* A program's own cl_context, queue and buffers, for the tests in this folder. */
#ifndef INTEROP_OWN_H
#define INTEROP_OWN_H

#include "support/test.h"

#include <clamp/opencl.h>

static inline cl_context context_of(cl_command_queue queue)
{
    cl_context context = NULL;
    clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof(cl_context), &context, NULL);
    return context;
}

/* In the shared context's cl_context. */
static inline cl_mem own_buffer(cl_mem_flags flags, size_t bytes, void *host)
{
    return clCreateBuffer(context_of(clamp_context_queue(ctx)), flags, bytes, host, NULL);
}

/* A copy of `values` in a new buffer of the program's, after `offset` elements and before as many.
 * Those are NaN. */
static inline clamp_tensor *own_copy(const clamp_tensor *values, int64_t offset)
{
    clamp_dtype dtype = clamp_tensor_dtype(values);
    int64_t count = clamp_tensor_count(values) + 2 * offset;
    cl_mem buffer = own_buffer(CL_MEM_READ_WRITE, (size_t)count * clamp_dtype_size(dtype), NULL);
    clamp_tensor_assign(clamp_from_buffer(ctx, dtype, CLAMP_DIMS(count), buffer, 0),
                        clamp_full(ctx, dtype, CLAMP_SCALAR, NAN));
    clamp_tensor *tensor =
        clamp_from_buffer(ctx, dtype, clamp_tensor_shape(values), buffer, offset);
    clReleaseMemObject(buffer);
    clamp_tensor_assign(tensor, values);
    return tensor;
}

#endif
