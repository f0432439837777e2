#include "device/launch.h"

#include "device/profile.h"
#include "device/queue.h"

int64_t spans_in(const clamp_context *ctx, int64_t count)
{
    const struct kernel_shape *shape = &ctx->device->shape;
    return ceil_div(count, (int64_t)shape->span * shape->width);
}

static bool fits_int(clamp_context *ctx, const struct kernel *kernel, int64_t value)
{
    return (value >= INT32_MIN && value <= INT32_MAX) ||
           fail(ctx, CLAMP_ERROR_ARGUMENT,
                "a size of %lld is past the 32-bit indices of kernel %s. Use a smaller batch",
                (long long)value, kernel->name);
}

static bool set_next(clamp_context *ctx, const struct kernel *kernel, cl_uint *index,
                     const void *value, size_t size)
{
    cl_int status = clSetKernelArg(kernel->handle, (*index)++, size, value);
    if (status == CL_INVALID_ARG_INDEX || status == CL_INVALID_ARG_SIZE ||
        status == CL_INVALID_ARG_VALUE)
        return fail(ctx, kernel->misuse, "parameter %u of kernel %s does not take %zu bytes",
                    *index - 1, kernel->name, size);
    return device_check(ctx, status, "set a kernel's argument");
}

static bool bind_tensor(clamp_context *ctx, const struct kernel *kernel, cl_uint *index,
                        const struct arg *arg)
{
    const struct overflow_watch *watch = &ctx->device->watch;
    cl_mem mem = arg->buffer ? arg->buffer->mem : NULL;
    cl_mem flags = watch->buffer && arg->can_overflow ? watch->buffer->mem : NULL;
    const cl_int view[4] = {arg->pair[0], arg->pair[1], watch->site, watch->flag};
    return set_next(ctx, kernel, index, &mem, sizeof(cl_mem)) &&
           set_next(ctx, kernel, index, view, sizeof view) &&
           set_next(ctx, kernel, index, &flags, sizeof(cl_mem));
}

static bool bind(clamp_context *ctx, const struct kernel *kernel, cl_uint *index,
                 const struct arg *arg)
{
    cl_mem mem = arg->buffer ? arg->buffer->mem : NULL;
    cl_int integer = (cl_int)arg->integer;
    switch (arg->kind) {
    case ARG_INT:
        return fits_int(ctx, kernel, arg->integer) &&
               set_next(ctx, kernel, index, &integer, sizeof integer);
    case ARG_FLOAT:
        return set_next(ctx, kernel, index, &arg->real, sizeof arg->real);
    case ARG_BYTES:
        return set_next(ctx, kernel, index, arg->bytes, arg->size);
    case ARG_BUFFER:
        return set_next(ctx, kernel, index, &mem, sizeof(cl_mem));
    case ARG_BUFFER_AND_PAIR:
        return set_next(ctx, kernel, index, &mem, sizeof(cl_mem)) &&
               set_next(ctx, kernel, index, arg->pair, sizeof arg->pair);
    case ARG_TENSOR:
        return bind_tensor(ctx, kernel, index, arg);
    case ARG_INVALID:
        break;
    }
    return fail(ctx, CLAMP_ERROR_INTERNAL, "parameter %u of kernel %s: %s", *index, kernel->name,
                (const char *)arg->bytes);
}

bool launch(clamp_context *ctx, struct kernel_id id, struct grid grid, const struct arg *args,
            size_t arg_count)
{
    if (!clamp_ok(ctx) || grid_is_empty(grid))
        return clamp_ok(ctx);
    const struct kernel *kernel = kernel_find(ctx, id);
    if (!kernel)
        return false;

    cl_uint bound = 0;
    for (size_t i = 0; i < arg_count; i++)
        if (!bind(ctx, kernel, &bound, &args[i]))
            return false;
    if (bound != kernel->arg_count)
        return fail(ctx, CLAMP_ERROR_INTERNAL, "kernel %s has %u parameters, but %u were given",
                    kernel->name, kernel->arg_count, bound);

    int local_size = grid.local_size ? grid.local_size : kernel->local_size;
    if ((size_t)local_size > kernel->max_local_size)
        return fail(ctx, CLAMP_ERROR_KERNEL,
                    "kernel %s needs work-groups of %d, but %s runs it in at most %zu",
                    kernel->name, local_size, ctx->device->info->name, kernel->max_local_size);
    int64_t groups_in_row = ceil_div(grid.items, local_size), groups = grid.rows * groups_in_row;
    if (!fits_int(ctx, kernel, groups) || !fits_int(ctx, kernel, groups_in_row * local_size))
        return false;
    size_t local = (size_t)local_size, global_size = (size_t)groups * local;
    size_t first = (size_t)grid.first;
    cl_event event = NULL;
    cl_int status;
    RETRY_IF_FULL(ctx, status,
                  clEnqueueNDRangeKernel(ctx->device->queue, kernel->handle, 1,
                                         first ? &first : NULL, &global_size, &local, 0, NULL,
                                         launch_event(ctx, &event)));
    return device_check(ctx, status, "run a kernel") && launch_done(ctx, kernel->name, event);
}

cl_event *launch_event(clamp_context *ctx, cl_event *storage)
{
    return ctx->device->profile ? storage : NULL;
}

bool launch_done(clamp_context *ctx, const char *name, cl_event event)
{
    if (event) {
        profile_add(ctx, name, event);
        clReleaseEvent(event);
    }
    queue_note_launch(ctx);
    return clamp_ok(ctx);
}
