#include "device/queue.h"

#include "device/fault.h"

#include <stdlib.h>
#include <time.h>

/* Host copies of pending writes take at most this much; a larger write blocks instead. */
#define MAX_STAGED_BYTES ((size_t)256 << 20)

/* A command that has not been seen to finish, and the host memory that it reads. */
struct fence {
    cl_event event;
    void *staging;
    size_t staged_bytes;
};

/* Ticket t, counted from 1, is ring[(t - 1) % MAX_FENCES] while retired < t <= issued. */
struct fences {
    struct fence ring[MAX_FENCES];
    uint64_t issued, retired;
    size_t staged_bytes;
    int unfenced_launches;
};

bool queue_open(clamp_context *ctx)
{
    ctx->device->fences = host_alloc(ctx, 1, sizeof(struct fences));
    return ctx->device->fences;
}

static void retire_oldest(struct fences *fences)
{
    struct fence *fence = &fences->ring[fences->retired++ % MAX_FENCES];
    clReleaseEvent(fence->event);
    free(fence->staging);
    fences->staged_bytes -= fence->staged_bytes;
}

/* Call once the queue is known to be empty. */
static void retire_all(struct fences *fences)
{
    while (fences->retired < fences->issued)
        retire_oldest(fences);
    fences->unfenced_launches = 0;
}

void queue_close(clamp_context *ctx)
{
    struct device *device = ctx->device;
    if (!device->fences)
        return;
    clFinish(device->queue);
    retire_all(device->fences);
    free(device->fences);
}

static bool oldest_is_done(clamp_context *ctx, const struct fences *fences)
{
    cl_int progress = CL_COMPLETE;
    cl_int status =
        clGetEventInfo(fences->ring[fences->retired % MAX_FENCES].event,
                       CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof progress, &progress, NULL);
    if (status == CL_SUCCESS && progress >= CL_COMPLETE)
        return progress == CL_COMPLETE;
    device_check_queued(ctx, status == CL_SUCCESS ? progress : status, "finish a queued command");
    clFinish(ctx->device->queue); /* so that nothing still uses the host's memory */
    return true;
}

static void submit(clamp_context *ctx)
{
    if (!device_check_queued(ctx, clFlush(ctx->device->queue), "submit queued commands"))
        clFinish(ctx->device->queue); /* or a wait for them might never end */
}

/* Sleeps between looks, because NVIDIA's clWaitForEvents spins a core. */
static void pause_for_oldest(clamp_context *ctx, struct fences *fences)
{
    if (!oldest_is_done(ctx, fences)) {
        ctx->counters.throttles++;
        submit(ctx);
        struct timespec nap = {.tv_nsec = 50000};
        do {
            nanosleep(&nap, NULL);
            nap.tv_nsec = min64(2 * nap.tv_nsec, 2000000);
        } while (!oldest_is_done(ctx, fences));
    }
    retire_oldest(fences);
}

bool queue_await(clamp_context *ctx, uint64_t ticket)
{
    struct fences *fences = ctx->device->fences;
    while (fences->retired < ticket)
        pause_for_oldest(ctx, fences);
    return clamp_ok(ctx);
}

static uint64_t add_fence(clamp_context *ctx, struct fence fence)
{
    struct fences *fences = ctx->device->fences;
    while (fences->retired < fences->issued && oldest_is_done(ctx, fences))
        retire_oldest(fences);
    while (fences->issued - fences->retired == MAX_FENCES ||
           fences->staged_bytes + fence.staged_bytes > MAX_STAGED_BYTES)
        pause_for_oldest(ctx, fences);

    fences->ring[fences->issued++ % MAX_FENCES] = fence;
    fences->staged_bytes += fence.staged_bytes;
    fences->unfenced_launches = 0;
    submit(ctx);
    return fences->issued;
}

void queue_note_launch(clamp_context *ctx)
{
    ctx->counters.launches++;
    if (++ctx->device->fences->unfenced_launches < LAUNCHES_PER_FENCE)
        return;
    struct fence fence = {0};
    if (device_check(ctx, clEnqueueMarkerWithWaitList(ctx->device->queue, 0, NULL, &fence.event),
                     "enqueue a marker"))
        add_fence(ctx, fence);
}

/* Follows a call that blocked until the queue was empty. */
static bool after_wait(clamp_context *ctx)
{
    ctx->counters.waits++;
    retire_all(ctx->device->fences);
    return faults_check(ctx);
}

/* Blocks if `event` is NULL. */
static bool enqueue_write(clamp_context *ctx, struct buffer *to, size_t offset, const void *data,
                          size_t bytes, cl_event *event)
{
    cl_int status;
    RETRY_IF_FULL(ctx, status,
                  clEnqueueWriteBuffer(ctx->device->queue, to->mem, !event, offset, bytes, data, 0,
                                       NULL, event));
    return device_check(ctx, status, "copy to the device");
}

bool queue_enqueue_read(clamp_context *ctx, const struct buffer *from, size_t offset, void *data,
                        size_t bytes, cl_event *event)
{
    cl_int status;
    RETRY_IF_FULL(ctx, status,
                  clEnqueueReadBuffer(ctx->device->queue, from->mem, !event, offset, bytes, data, 0,
                                      NULL, event));
    return device_check(ctx, status, "copy from the device");
}

bool queue_write(clamp_context *ctx, struct buffer *to, size_t offset, const void *data,
                 size_t bytes)
{
    if (!clamp_ok(ctx) || bytes == 0)
        return clamp_ok(ctx);
    if (bytes > MAX_STAGED_BYTES)
        return enqueue_write(ctx, to, offset, data, bytes, NULL) && after_wait(ctx);

    struct fence fence = {.staging = host_copy(ctx, data, bytes), .staged_bytes = bytes};
    if (fence.staging && enqueue_write(ctx, to, offset, fence.staging, bytes, &fence.event))
        add_fence(ctx, fence);
    else
        free(fence.staging);
    return clamp_ok(ctx);
}

bool queue_read(clamp_context *ctx, const struct buffer *from, size_t offset, void *data,
                size_t bytes)
{
    if (!clamp_ok(ctx) || bytes == 0)
        return clamp_ok(ctx);
    return queue_enqueue_read(ctx, from, offset, data, bytes, NULL) && after_wait(ctx);
}

uint64_t queue_read_later(clamp_context *ctx, const struct buffer *from, size_t offset, void *data,
                          size_t bytes)
{
    struct fence fence = {0};
    bool started =
        clamp_ok(ctx) && queue_enqueue_read(ctx, from, offset, data, bytes, &fence.event);
    return started ? add_fence(ctx, fence) : 0;
}

bool clamp_sync(clamp_context *ctx)
{
    return clamp_ok(ctx) &&
           device_check_queued(ctx, clFinish(ctx->device->queue), "finish its queue") &&
           after_wait(ctx);
}
