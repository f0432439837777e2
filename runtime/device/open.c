/* Opening and closing the device. */
#include "device/card.h"
#include "device/fault.h"
#include "device/kernel.h"
#include "device/pool.h"
#include "device/profile.h"
#include "device/queue.h"

#include <stdlib.h>
#include <string.h>

static const struct kernel_shape CPU_SHAPE = {
    .for_cpu = true,
    .width = 16,
    .local_size = 1,
    .span = 256,
    .busy_items = 16,
    .rows_per_group = 32,
    .tile_elements = 1 << 18,
};

static const struct kernel_shape GPU_SHAPE = {
    .width = 4,
    .local_size = 256,
    .span = 1,
    .busy_items = 16384,
    .rows_per_group = 4,
    .tile_elements = 1 << 24,
};

static bool choose_kernel_shape(clamp_context *ctx, struct device *device)
{
    const char *forced = getenv("CLAMP_KERNELS");
    bool for_cpu = device->info->kind == CLAMP_DEVICE_CPU;
    if (forced && *forced) {
        for_cpu = strcmp(forced, "cpu") == 0;
        if (!for_cpu && strcmp(forced, "gpu") != 0)
            return fail(ctx, CLAMP_ERROR_ARGUMENT, "CLAMP_KERNELS is \"%.40s\"; use cpu or gpu",
                        forced);
    }

    device->shape = for_cpu ? CPU_SHAPE : GPU_SHAPE;
    while (device->shape.local_size > 1 && device->shape.local_size > device->info->max_work_group)
        device->shape.local_size /= 2;
    device->capabilities = (for_cpu ? CAP_CPU_KERNELS : CAP_GPU_KERNELS) |
                           (card_generation(device) >= 8 ? CAP_TENSOR_CORES : 0);
    return true;
}

static bool ask(clamp_context *ctx, cl_device_info what, size_t size, void *value)
{
    return device_check(ctx, clGetDeviceInfo(ctx->device->id, what, size, value, NULL),
                        "describe the device");
}

static bool ask_about_floats(clamp_context *ctx, struct device *device)
{
    cl_uint float_width = 1;
    cl_device_fp_config fp_config = 0;
    if (!ask(ctx, CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT, sizeof float_width, &float_width) ||
        !ask(ctx, CL_DEVICE_SINGLE_FP_CONFIG, sizeof fp_config, &fp_config))
        return false;
    device->native_float_width = (int)float_width;
    device->exact_division = fp_config & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
    return true;
}

static bool create_queue(clamp_context *ctx, const char *wanted, bool profiling)
{
    struct device *device = ctx->device;
    device->info = clamp_device_list_choose(device->list, wanted);
    if (!device->info)
        return fail(ctx, CLAMP_ERROR_DEVICE, "%s", clamp_device_list_message(device->list));
    device->id = device_list_id(device->list, device->info->index);
    cl_platform_id platform = NULL;
    if (!ask(ctx, CL_DEVICE_PLATFORM, sizeof(cl_platform_id), &platform))
        return false;

    cl_int status;
    cl_context_properties properties[] = {CL_CONTEXT_PLATFORM, (cl_context_properties)platform, 0};
    device->context = clCreateContext(properties, 1, &device->id, NULL, NULL, &status);
    if (!device_check(ctx, status, "open the device"))
        return false;
    device->queue = clCreateCommandQueue(device->context, device->id,
                                         profiling ? CL_QUEUE_PROFILING_ENABLE : 0, &status);
    return device_check(ctx, status, "create a queue");
}

static bool ask_queue(clamp_context *ctx, cl_command_queue queue, cl_command_queue_info what,
                      size_t size, void *value)
{
    cl_int status =
        queue ? clGetCommandQueueInfo(queue, what, size, value, NULL) : CL_INVALID_COMMAND_QUEUE;
    if (status == CL_INVALID_COMMAND_QUEUE)
        return fail(ctx, CLAMP_ERROR_ARGUMENT, "clamp_open_queue: that is not a command queue");
    return device_check(ctx, status, "describe the queue");
}

static bool adopt_queue(clamp_context *ctx, const char *wanted, cl_command_queue queue,
                        bool *profiling)
{
    struct device *device = ctx->device;
    cl_context context = NULL;
    cl_command_queue_properties properties = 0;
    if (wanted)
        return fail(ctx, CLAMP_ERROR_ARGUMENT,
                    "clamp_open_queue: the queue decides the device, so `device` must be NULL");
    if (!ask_queue(ctx, queue, CL_QUEUE_CONTEXT, sizeof(cl_context), &context) ||
        !ask_queue(ctx, queue, CL_QUEUE_DEVICE, sizeof(cl_device_id), &device->id) ||
        !ask_queue(ctx, queue, CL_QUEUE_PROPERTIES, sizeof properties, &properties))
        return false;
    if (properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)
        return fail(ctx, CLAMP_ERROR_ARGUMENT,
                    "clamp_open_queue: the queue must be in order. Create it without "
                    "CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE");
    if (*profiling && !(properties & CL_QUEUE_PROFILING_ENABLE)) {
        log_message(ctx, CLAMP_LOG_WARNING,
                    "CLAMP_PROFILE is ignored: the queue lacks CL_QUEUE_PROFILING_ENABLE");
        *profiling = false;
    }

    device->info = device_list_find(device->list, device->id);
    if (!device->info)
        return fail(ctx, CLAMP_ERROR_DEVICE, "%s", clamp_device_list_message(device->list));
    if (device_check(ctx, clRetainContext(context), "retain the queue's context"))
        device->context = context;
    if (clamp_ok(ctx) && device_check(ctx, clRetainCommandQueue(queue), "retain the queue"))
        device->queue = queue;
    return clamp_ok(ctx);
}

static bool set_up(clamp_context *ctx, const clamp_open_opts *opts, const cl_command_queue *queue)
{
    struct device *device = ctx->device;
    device->list = clamp_device_list_new();
    device->program_cache = opts->program_cache;
    const char *profile = getenv("CLAMP_PROFILE");
    bool profiling = profile && *profile && strcmp(profile, "0") != 0;
    bool has_queue = queue ? adopt_queue(ctx, opts->device, *queue, &profiling)
                           : create_queue(ctx, opts->device, profiling);
    return has_queue && choose_kernel_shape(ctx, device) && ask_about_floats(ctx, device) &&
           pool_open(ctx) && programs_open(ctx) && kernels_open(ctx) && queue_open(ctx) &&
           faults_open(ctx) && (!profiling || profile_open(ctx));
}

void device_close(clamp_context *ctx)
{
    struct device *device = ctx->device;
    queue_close(ctx);
    profile_close(ctx);
    faults_close(ctx);
    kernels_close(ctx);
    programs_close(ctx);
    pool_close(ctx);
    if (device->queue)
        clReleaseCommandQueue(device->queue);
    if (device->context)
        clReleaseContext(device->context);
    clamp_device_list_free(&device->list);
    free(device);
    ctx->device = NULL;
}

bool device_open(clamp_context *ctx, const clamp_open_opts *opts, const cl_command_queue *queue)
{
    ctx->device = host_alloc(ctx, 1, sizeof *ctx->device);
    if (ctx->device && !set_up(ctx, opts, queue))
        device_close(ctx);
    return clamp_ok(ctx);
}

const clamp_device_info *clamp_context_device(const clamp_context *ctx)
{
    return ctx && ctx->device ? ctx->device->info : NULL;
}

const char *clamp_kernel_shape(const clamp_context *ctx)
{
    return !ctx || !ctx->device ? NULL : ctx->device->shape.for_cpu ? "cpu" : "gpu";
}

cl_command_queue clamp_context_queue(const clamp_context *ctx)
{
    return ctx && ctx->device ? ctx->device->queue : NULL;
}
