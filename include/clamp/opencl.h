/* The OpenCL objects behind a context. This is the only header that includes OpenCL's. */
#ifndef CLAMP_OPENCL_H
#define CLAMP_OPENCL_H

#include <clamp/base.h>

#ifndef CL_TARGET_OPENCL_VERSION
#define CL_TARGET_OPENCL_VERSION 120
#endif
#include <CL/cl.h>

CLAMP_BEGIN_DECLS

/* The in-order queue that all of the context's work goes to. Borrowed; NULL if it failed to open.
 * clGetCommandQueueInfo gives its cl_context and device. */
CLAMP_API cl_command_queue clamp_context_queue(const clamp_context *ctx);

CLAMP_END_DECLS

#endif
