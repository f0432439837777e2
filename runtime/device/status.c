/* OpenCL's status codes, as messages. */
#include "device/device.h"

static const char *status_name(cl_int status)
{
#define NAMED(code)                                                                                \
    {                                                                                              \
        code, #code                                                                                \
    }
    static const struct {
        cl_int code;
        const char *name;
    } known[] = {
        NAMED(CL_DEVICE_NOT_FOUND),
        NAMED(CL_DEVICE_NOT_AVAILABLE),
        NAMED(CL_COMPILER_NOT_AVAILABLE),
        NAMED(CL_MEM_OBJECT_ALLOCATION_FAILURE),
        NAMED(CL_OUT_OF_RESOURCES),
        NAMED(CL_OUT_OF_HOST_MEMORY),
        NAMED(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST),
        NAMED(CL_INVALID_VALUE),
        NAMED(CL_INVALID_CONTEXT),
        NAMED(CL_INVALID_COMMAND_QUEUE),
        NAMED(CL_INVALID_MEM_OBJECT),
        NAMED(CL_INVALID_KERNEL_NAME),
        NAMED(CL_INVALID_ARG_SIZE),
        NAMED(CL_INVALID_KERNEL_ARGS),
        NAMED(CL_INVALID_WORK_GROUP_SIZE),
        NAMED(CL_INVALID_BUFFER_SIZE),
        {-9999, "NVIDIA's illegal memory access,"},
    };
#undef NAMED
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (known[i].code == status)
            return known[i].name;
    return "status";
}

bool device_out_of_memory(cl_int status)
{
    return status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY;
}

bool device_check(clamp_context *ctx, cl_int status, const char *action)
{
    if (status == CL_SUCCESS)
        return true;
    if (device_out_of_memory(status))
        return fail(ctx, CLAMP_ERROR_MEMORY,
                    "OpenCL could not %s: out of memory with %.1f MB in use (%s). Use a smaller "
                    "batch or model",
                    action, (double)ctx->counters.bytes / 1e6, status_name(status));
    return fail(ctx, CLAMP_ERROR_DEVICE,
                "OpenCL could not %s (%s %d). This context cannot be used again: close it, and "
                "check the driver",
                action, status_name(status), status);
}

bool device_check_queued(clamp_context *ctx, cl_int status, const char *action)
{
    if (!device_out_of_memory(status))
        return device_check(ctx, status, action);
    return fail(
        ctx, CLAMP_ERROR_DEVICE,
        "OpenCL could not %s: out of memory with %.1f MB in use (%s), and queued work was "
        "lost. This context cannot be used again: close it, and use a smaller batch or model",
        action, (double)ctx->counters.bytes / 1e6, status_name(status));
}
