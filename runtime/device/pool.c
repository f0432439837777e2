#include "device/pool.h"

#include <stdlib.h>

enum {
    MIN_BYTES = 256,
    GUARD_BYTES = 256,
    POISON = 0xff,
    NEGLIGIBLE_BYTES = 256 << 10,
    BINS = 8 * 64
};

/* Idle buffers are released once the pool holds this much more than was ever in use at once. */
#define SLACK_BYTES ((size_t)256 << 20)

/* Most recently used first: those are still in the CPU's caches. */
TAILQ_HEAD(idle_list, buffer);

struct pool {
    struct idle_list idle, bins[BINS]; /* all idle buffers, and those of each size class */
    size_t used_bytes, peak_used_bytes;
    bool guards, frugal;
};

bool pool_open(clamp_context *ctx)
{
    struct pool *pool = ctx->device->pool = host_alloc(ctx, 1, sizeof *pool);
    if (!pool)
        return false;
    TAILQ_INIT(&pool->idle);
    for (size_t bin = 0; bin < BINS; bin++)
        TAILQ_INIT(&pool->bins[bin]);
    return true;
}

void pool_close(clamp_context *ctx)
{
    if (ctx->device->pool)
        pool_trim(ctx);
    free(ctx->device->pool);
}

void pool_enable_guards(clamp_context *ctx)
{
    ctx->device->pool->guards = true;
}

/* Eight classes per power of two: at most an eighth is wasted. */
static size_t size_class(size_t bytes)
{
    size_t step = MIN_BYTES;
    while (step * 16 <= bytes)
        step *= 2;
    return (size_t)round_up((int64_t)bytes, (int64_t)step);
}

/* The number of the largest class that a buffer can serve. */
static size_t bin_of(size_t capacity)
{
    size_t step = MIN_BYTES, first = 0;
    for (; step * 16 <= capacity; step *= 2)
        first += 8;
    return first + capacity / step;
}

static struct buffer *unlist(struct pool *pool, struct buffer *buffer)
{
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it does not follow TAILQ_LAST */
    TAILQ_REMOVE(&pool->bins[bin_of(buffer->capacity)], buffer, in_bin);
    TAILQ_REMOVE(&pool->idle, buffer, in_pool);
    return buffer;
}

static void release_oldest(clamp_context *ctx, struct pool *pool)
{
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): likewise */
    struct buffer *buffer = unlist(pool, TAILQ_LAST(&pool->idle, idle_list));
    ctx->counters.bytes -= buffer->capacity;
    clReleaseMemObject(buffer->mem);
    free(buffer);
}

bool pool_trim(clamp_context *ctx)
{
    struct pool *pool = ctx->device->pool;
    bool had_idle = !TAILQ_EMPTY(&pool->idle);
    while (!TAILQ_EMPTY(&pool->idle))
        release_oldest(ctx, pool);
    return had_idle;
}

void pool_change_pass(clamp_context *ctx)
{
    size_t used = ctx->device->pool->used_bytes;
    if (ctx->counters.bytes - used > used / 32 + NEGLIGIBLE_BYTES)
        pool_trim(ctx);
}

void pool_set_frugal(clamp_context *ctx, bool frugal)
{
    ctx->device->pool->frugal = frugal;
    pool_change_pass(ctx);
}

bool pool_make_room(clamp_context *ctx, cl_int status)
{
    /* A released buffer keeps its memory until the queued commands that use it are done. */
    return device_out_of_memory(status) && pool_trim(ctx) &&
           device_check_queued(ctx, clFinish(ctx->device->queue), "finish its queue");
}

/* Shapes that keep changing would otherwise leave a buffer behind in every size class. */
static void limit_idle(clamp_context *ctx, struct pool *pool)
{
    while (!TAILQ_EMPTY(&pool->idle) &&
           ctx->counters.bytes > 2 * pool->peak_used_bytes + SLACK_BYTES)
        release_oldest(ctx, pool);
}

static void poison(struct buffer *buffer)
{
    const cl_uchar pattern = POISON;
    device_check(buffer->ctx,
                 clEnqueueFillBuffer(buffer->ctx->device->queue, buffer->mem, &pattern, 1, 0,
                                     buffer->size + GUARD_BYTES, 0, NULL, NULL),
                 "poison a buffer");
}

static void check_guard(struct buffer *buffer)
{
    cl_uchar guard[GUARD_BYTES];
    cl_int status = clEnqueueReadBuffer(buffer->ctx->device->queue, buffer->mem, CL_TRUE,
                                        buffer->size, sizeof guard, guard, 0, NULL, NULL);
    if (!device_check(buffer->ctx, status, "read a buffer's guard"))
        return;
    for (size_t i = 0; i < sizeof guard; i++)
        if (guard[i] != POISON)
            fail(buffer->ctx, CLAMP_ERROR_INTERNAL,
                 "a kernel wrote to byte %zu of a buffer of %zu bytes", buffer->size + i,
                 buffer->size);
}

static void give_back(void *self)
{
    struct buffer *buffer = self;
    struct pool *pool = buffer->ctx->device->pool;
    pool->used_bytes -= buffer->capacity;
    TAILQ_INSERT_HEAD(&pool->bins[bin_of(buffer->capacity)], buffer, in_bin);
    TAILQ_INSERT_HEAD(&pool->idle, buffer, in_pool);
}

static void give_back_guarded(void *self)
{
    check_guard(self);
    give_back(self);
}

static struct buffer *reuse(struct pool *pool, size_t capacity, enum lifetime lifetime)
{
    size_t first = bin_of(capacity), end = lifetime == LIFETIME_SCRATCH ? BINS : first + 1;
    for (size_t bin = first; bin < end; bin++) {
        struct buffer *buffer = TAILQ_FIRST(&pool->bins[bin]);
        if (buffer && (lifetime == LIFETIME_MODEL ? buffer->capacity == capacity
                                                  : buffer->capacity >= capacity))
            return unlist(pool, buffer);
    }
    return NULL;
}

static cl_int allocate(const struct device *device, size_t capacity, cl_mem *mem)
{
    /* Without this flag PoCL allocates at first use, and aborts if it cannot. */
    cl_mem_flags flags = device->info->kind == CLAMP_DEVICE_CPU ? CL_MEM_ALLOC_HOST_PTR : 0;
    cl_int status;
    *mem = clCreateBuffer(device->context, CL_MEM_READ_WRITE | flags, capacity, NULL, &status);
    return status;
}

static struct buffer *create(clamp_context *ctx, size_t capacity)
{
    struct buffer *buffer = host_alloc(ctx, 1, sizeof *buffer);
    if (!buffer)
        return NULL;

    cl_int status;
    RETRY_IF_FULL(ctx, status, allocate(ctx->device, capacity, &buffer->mem));
    if (!device_check(ctx, status, "allocate a buffer")) {
        free(buffer);
        return NULL;
    }

    buffer->ctx = ctx;
    buffer->capacity = capacity;
    ctx->counters.buffers_created++;
    ctx->counters.bytes += capacity;
    if (ctx->counters.bytes > ctx->counters.peak_bytes)
        ctx->counters.peak_bytes = ctx->counters.bytes;
    return buffer;
}

struct buffer *pool_take(clamp_context *ctx, size_t bytes, enum lifetime lifetime)
{
    if (!clamp_ok(ctx))
        return NULL;
    struct pool *pool = ctx->device->pool;
    size_t limit = ctx->device->info->max_allocation_bytes;
    size_t needed = (bytes ? bytes : 1) + (pool->guards ? GUARD_BYTES : 0);
    if (needed > limit) {
        fail(ctx, CLAMP_ERROR_MEMORY,
             "%.1f MB are needed in one piece, but this device allows %.1f MB. Use a smaller batch",
             (double)needed / 1e6, (double)limit / 1e6);
        return NULL;
    }

    size_t capacity = size_class(needed);
    bool saves_much = pool->frugal && capacity - needed >= MIN_BYTES;
    if (lifetime == LIFETIME_MODEL || saves_much || capacity > limit)
        capacity = needed;
    struct buffer *buffer = reuse(pool, capacity, lifetime);
    if (!buffer) {
        if (pool->frugal)
            pool_change_pass(ctx);
        limit_idle(ctx, pool);
        buffer = create(ctx, capacity);
    }
    if (!buffer)
        return NULL;

    buffer->object = (struct object){1, pool->guards ? give_back_guarded : give_back};
    buffer->size = bytes;
    pool->used_bytes += buffer->capacity;
    if (pool->used_bytes > pool->peak_used_bytes)
        pool->peak_used_bytes = pool->used_bytes;
    if (pool->guards)
        poison(buffer);
    return buffer;
}
