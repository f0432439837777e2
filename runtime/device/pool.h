/* Device buffers. The queue is in order, so a buffer can be reused as soon as it is given back,
 * and a loop that repeats itself soon stops allocating. */
#ifndef DEVICE_POOL_H
#define DEVICE_POOL_H

#include "device/device.h"

#include <sys/queue.h>

/* Counted: the last object_unref returns it to the pool. */
struct buffer {
    struct object object;
    clamp_context *ctx;
    cl_mem mem;
    size_t capacity, size;               /* bytes allocated, and bytes asked for */
    TAILQ_ENTRY(buffer) in_bin, in_pool; /* while it is idle */

    /* The rest is for the program's buffers, which are released and never pooled. */
    bool foreign, read_only;
    bool hidden_from_host; /* transfers must go through a buffer of ours */
    bool misaligned;       /* it is host memory that does not start at a multiple of 16 bytes */
    cl_mem parent;         /* of a sub-buffer, which starts at byte `origin` of it */
    size_t origin;
};

/* foreign.c: retains the program's buffer. NULL on failure. */
struct buffer *buffer_wrap(clamp_context *ctx, const char *function, cl_mem mem);

bool pool_open(clamp_context *ctx);
void pool_close(clamp_context *ctx);

enum lifetime {
    LIFETIME_STEP,    /* takes a buffer of its own size class */
    LIFETIME_SCRATCH, /* given back within the op, so any larger idle buffer will do */
    LIFETIME_MODEL,   /* stays for the run, so its size is not rounded up */
};

/* Contents are undefined. NULL on failure. */
struct buffer *pool_take(clamp_context *ctx, size_t bytes, enum lifetime lifetime);

/* Releases all idle buffers. False if there were none. */
bool pool_trim(clamp_context *ctx);

/* The same, between passes whose buffers differ in size, so that the peak is that of the larger and
 * not of both. It keeps the idle buffers if they are too few to matter. */
void pool_change_pass(clamp_context *ctx);

/* For a pass that will not repeat itself: while this is on, the pool releases its idle buffers
 * before it grows, and rounds only small sizes up. Each switch is a pool_change_pass. */
void pool_set_frugal(clamp_context *ctx, bool frugal);

/* Sets `status` to an OpenCL call's, and makes the call again if memory ran out and the pool could
 * free some. Any enqueue can run out, as NVIDIA's driver allocates a buffer at its first use. */
#define RETRY_IF_FULL(ctx, status, call)                                                           \
    do                                                                                             \
        (status) = (call);                                                                         \
    while (pool_make_room(ctx, status))
bool pool_make_room(clamp_context *ctx, cl_int status);

/* For tests: from now on, fill buffers with NaN when taken, and fail if the bytes past their end
 * have changed when they come back. */
void pool_enable_guards(clamp_context *ctx);

#endif
