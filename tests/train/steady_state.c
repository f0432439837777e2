/* What a warm step in skip mode asks of OpenCL, seen from beneath the library and CLBlast. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for RTLD_NEXT */
#include "support/network.h"

#include "amp/scaler.h"
#include "device/queue.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

static atomic_int buffers, builds, waits, launches;

#define PASS_ON(function, ...) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))(__VA_ARGS__)

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void *host,
                      cl_int *status)
{
    buffers++;
    return PASS_ON(clCreateBuffer, context, flags, size, host, status);
}

cl_int clBuildProgram(cl_program program, cl_uint count, const cl_device_id *devices,
                      const char *options, void (*notify)(cl_program, void *), void *user)
{
    builds++;
    return PASS_ON(clBuildProgram, program, count, devices, options, notify, user);
}

cl_int clFinish(cl_command_queue queue)
{
    waits++;
    return PASS_ON(clFinish, queue);
}

cl_int clWaitForEvents(cl_uint count, const cl_event *events)
{
    waits++;
    return PASS_ON(clWaitForEvents, count, events);
}

cl_int clEnqueueReadBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset,
                           size_t size, void *to, cl_uint count, const cl_event *after,
                           cl_event *event)
{
    waits += blocking != CL_FALSE;
    return PASS_ON(clEnqueueReadBuffer, queue, buffer, blocking, offset, size, to, count, after,
                   event);
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint rank,
                              const size_t *offset, const size_t *global, const size_t *local,
                              cl_uint count, const cl_event *after, cl_event *event)
{
    launches++;
    return PASS_ON(clEnqueueNDRangeKernel, queue, kernel, rank, offset, global, local, count, after,
                   event);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

struct run {
    clamp_context *ctx;
    struct network net;
    clamp_trainer *trainer;
    atomic_int done;
};

/* With a new batch from the host, as in a real loop. */
static void step(struct run *run)
{
    static const float batch[32 * 12] = {1, 2, 3};
    clamp_scope_begin(run->ctx, NULL);
    run->net.x = clamp_from_host(run->ctx, CLAMP_F32, CLAMP_DIMS(32, 12), batch);
    clamp_trainer_step(run->trainer, network_loss, &run->net);
    clamp_scope_end(run->ctx, NULL);
}

static void warm_up(struct run *run, clamp_level level)
{
    run->ctx = clamp_open(NULL);
    run->net = network_new(run->ctx);
    run->trainer = clamp_trainer_new(
        clamp_adamw_new(run->net.model, NULL),
        CLAMP_TRAINER_OPTS(.level = level, .on_overflow = CLAMP_SKIP, .clip_norm = 1,
                           .scaler = CLAMP_SCALER_OPTS(.growth_interval = 2)));
    for (int i = 0; i < 2; i++)
        step(run);
    clamp_trainer_stats(run->trainer);
    CHECK(buffers > 0 && builds > 0 && waits > 0 && launches > 0);
    buffers = builds = waits = launches = 0;
}

TEST(a_warm_step_creates_builds_and_waits_for_nothing)
{
    for (clamp_level level = CLAMP_O0; level <= CLAMP_O3; level++) {
        struct run run = {0};
        warm_up(&run, level);
        clamp_counters before = *clamp_context_counters(run.ctx);
        for (int i = 0; i < 100; i++)
            step(&run);
        const clamp_counters *after = clamp_context_counters(run.ctx);
        CHECKF(buffers == 0 && builds == 0 && waits == 0, "%d buffers, %d builds, %d waits",
               buffers, builds, waits);
        CHECK(after->waits == before.waits && after->bytes == before.bytes);
        CHECK_EQ(launches, after->launches - before.launches); /* CLBlast copies nothing */
        CHECK_EQ(clamp_trainer_stats(run.trainer)->steps, 102);
        clamp_close(&run.ctx);
    }
}

static void *many_steps(void *user)
{
    struct run *run = user;
    for (; run->done < 20; run->done++)
        step(run);
    return NULL;
}

static void *many_ops(void *user)
{
    struct run *run = user;
    for (; run->done < 2 * MAX_FENCES * LAUNCHES_PER_FENCE; run->done++)
        clamp_tensor_assign(run->net.labels, run->net.labels);
    return NULL;
}

/* Holds the device still, and sees how far the host gets before it pauses. */
static int done_with_a_stalled_device(void *(*work)(void *))
{
    struct run run = {0};
    warm_up(&run, CLAMP_O1);
    clamp_tensor_assign(run.net.labels, run.net.labels);
    clamp_sync(run.ctx);
    const volatile uint64_t *throttles = &clamp_context_counters(run.ctx)->throttles;
    uint64_t throttles_before = *throttles;

    cl_event gate = clCreateUserEvent(run.ctx->device->context, NULL);
    clEnqueueBarrierWithWaitList(clamp_context_queue(run.ctx), 1, &gate, NULL);
    pthread_t thread;
    pthread_create(&thread, NULL, work, &run);
    for (int naps = 0; *throttles == throttles_before && naps < 6000; naps++)
        nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
    int done = run.done;

    clSetUserEventStatus(gate, CL_COMPLETE);
    pthread_join(thread, NULL);
    clReleaseEvent(gate);
    CHECK(clamp_sync(run.ctx));
    clamp_close(&run.ctx);
    return done;
}

TEST(the_host_runs_ahead_of_the_device_but_only_so_far)
{
    CHECK_EQ(done_with_a_stalled_device(many_steps), STEPS_IN_FLIGHT - 1);
    int ops = done_with_a_stalled_device(many_ops);
    CHECK(ops > LAUNCHES_PER_FENCE && ops <= MAX_FENCES * LAUNCHES_PER_FENCE);
}
