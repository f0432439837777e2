/* Sharing a queue and buffers with a program's own OpenCL code. docs/opencl.md is the manual. This
 * is the only header that includes OpenCL's.
 *
 * The queue is in order, so the program's commands and libclamp's see each other's results with no
 * events and no waits. Work on any other queue is for the program to order. */
#ifndef CLAMP_OPENCL_H
#define CLAMP_OPENCL_H

#include <clamp/context.h>

#ifndef CL_TARGET_OPENCL_VERSION
#define CL_TARGET_OPENCL_VERSION 120
#endif
#include <CL/cl.h>

CLAMP_BEGIN_DECLS

/* As clamp_open, on the device and cl_context of the program's in-order queue; opts->device must be
 * NULL. The queue is retained until clamp_close, which waits for it to empty. */
CLAMP_API clamp_context *clamp_open_queue(cl_command_queue queue, const clamp_open_opts *opts);

/* The queue that all of the context's work goes to. Borrowed; NULL if it failed to open.
 * clGetCommandQueueInfo gives its cl_context and device. */
CLAMP_API cl_command_queue clamp_context_queue(const clamp_context *ctx);

/* A tensor of the current scope on the program's buffer, with no copy: row-major, from element
 * `offset` on. The buffer is retained while the tensor or a view of it lives. A buffer that is
 * CL_MEM_READ_ONLY gives a tensor that cannot be written to. */
CLAMP_API clamp_tensor *clamp_from_buffer(clamp_context *ctx, clamp_dtype dtype, clamp_dims shape,
                                          cl_mem buffer, int64_t offset);

/* The buffer that holds a contiguous tensor (see clamp_contiguous), and in *offset its first
 * element. `offset` may be NULL only if that is 0. NULL on failure.
 *
 * Borrowed: enqueue commands on it only while the tensor lives. They may still be pending when it
 * goes. A parameter moves when its model gets a precision or an optimizer, and with the first step
 * after it is thawed if it has never been trained. */
CLAMP_API cl_mem clamp_tensor_buffer(const clamp_tensor *tensor, int64_t *offset);

/* Call this after enqueueing a write of the program's own to a parameter, or to a tensor that
 * backward has still to read. A parameter's master or 16-bit copy then follows, and that backward
 * fails and gives no wrong gradient. */
CLAMP_API bool clamp_tensor_mark_written(clamp_tensor *tensor);

CLAMP_END_DECLS

#endif
