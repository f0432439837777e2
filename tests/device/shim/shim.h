/* A library that sits between a program and OpenCL, beneath CLBlast too, and misbehaves as drivers
 * do. A test that links it sets the fields of `shim`. Preloaded, it reads the environment:
 *
 *   SHIM_LOG=FILE      append the name of each kernel that runs
 *   SHIM_CRASH=KERNEL  die when that kernel is enqueued
 *   SHIM_EDIT=KERNEL   in its source, overwrite the first SHIM_FROM with SHIM_TO, of equal length
 *
 * It is not for programs that call OpenCL from several threads. */
#ifndef SHIM_SHIM_H
#define SHIM_SHIM_H

#include <clamp/opencl.h>

struct shim {
    /* Calls that can fail count down, and the one that reaches zero returns `status`. */
    int64_t countdown;
    cl_int status;
    bool queue_only; /* only calls on a queue or an event count */
    bool for_good;   /* all of those fail from then on, as with a lost context */

    /* This enqueue function or kernel finds no memory, until a buffer has been released and the
     * queue has then been finished. */
    const char *full_at;
    bool stays_full;

    cl_int queued_status;    /* of commands that were accepted, as events and clFinish tell it */
    cl_ulong max_allocation; /* if not 0 */
    size_t max_local_size;   /* of every kernel, if not 0 */
    bool skip_kernels;
    bool reuse; /* one context and its built programs serve again, which makes opening quick */

    /* What it has seen. */
    const char *failed_call; /* the first */
    int64_t objects;         /* references taken less references released */
    size_t largest_buffer;
};

extern struct shim shim;

#endif
