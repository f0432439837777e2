/* Faults in queries, buffers and the queue. */
#include "next.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct shim shim;

static bool released_while_full;

cl_int injected(const char *call, bool on_queue)
{
    if (shim.failed_call && shim.for_good && on_queue)
        return shim.status;
    if ((shim.queue_only && !on_queue) || shim.countdown <= 0 || --shim.countdown > 0)
        return CL_SUCCESS;
    shim.failed_call = call;
    return shim.status;
}

bool refused(const char *call, cl_int *status)
{
    cl_int fault = injected(call, false);
    if (status)
        *status = fault;
    return fault;
}

void *counted(void *object)
{
    shim.objects += object != NULL;
    return object;
}

#define COUNT_REFERENCES(Kind, type)                                                               \
    cl_int clRetain##Kind(type object)                                                             \
    {                                                                                              \
        return NEXT(clRetain##Kind)(counted(object));                                              \
    }                                                                                              \
    cl_int clRelease##Kind(type object)                                                            \
    {                                                                                              \
        shim.objects--;                                                                            \
        released_while_full |= shim.full_at && strcmp(#Kind, "MemObject") == 0;                    \
        return NEXT(clRelease##Kind)(object);                                                      \
    }

/* clang-format off */
COUNT_REFERENCES(Context, cl_context)
COUNT_REFERENCES(CommandQueue, cl_command_queue)
COUNT_REFERENCES(MemObject, cl_mem)
COUNT_REFERENCES(Program, cl_program)
COUNT_REFERENCES(Kernel, cl_kernel)
COUNT_REFERENCES(Event, cl_event)
/* clang-format on */

cl_int clGetPlatformIDs(cl_uint num_entries, cl_platform_id *platforms, cl_uint *num_platforms)
{
    PASS_ON(clGetPlatformIDs, false, num_entries, platforms, num_platforms);
}

cl_int clGetDeviceIDs(cl_platform_id platform, cl_device_type type, cl_uint num_entries,
                      cl_device_id *devices, cl_uint *num_devices)
{
    PASS_ON(clGetDeviceIDs, false, platform, type, num_entries, devices, num_devices);
}

#define QUERY(Kind, type)                                                                          \
    cl_int clGet##Kind##Info(type object, cl_uint name, size_t size, void *value,                  \
                             size_t *size_ret)                                                     \
    {                                                                                              \
        PASS_ON(clGet##Kind##Info, false, object, name, size, value, size_ret);                    \
    }

/* clang-format off */
QUERY(Platform, cl_platform_id)
QUERY(CommandQueue, cl_command_queue)
QUERY(MemObject, cl_mem)
QUERY(Kernel, cl_kernel)
/* clang-format on */

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info name, size_t size, void *value,
                       size_t *size_ret)
{
    if (name == CL_DEVICE_MAX_MEM_ALLOC_SIZE && shim.max_allocation && value) {
        *(cl_ulong *)value = shim.max_allocation;
        return CL_SUCCESS;
    }
    PASS_ON(clGetDeviceInfo, false, device, name, size, value, size_ret);
}

cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device,
                                cl_kernel_work_group_info name, size_t size, void *value,
                                size_t *size_ret)
{
    if (name == CL_KERNEL_WORK_GROUP_SIZE && shim.max_local_size && value) {
        *(size_t *)value = shim.max_local_size;
        return CL_SUCCESS;
    }
    PASS_ON(clGetKernelWorkGroupInfo, false, kernel, device, name, size, value, size_ret);
}

cl_int clGetEventInfo(cl_event event, cl_event_info name, size_t size, void *value,
                      size_t *size_ret)
{
    if (name == CL_EVENT_COMMAND_EXECUTION_STATUS && shim.queued_status) {
        *(cl_int *)value = shim.queued_status;
        return CL_SUCCESS;
    }
    /* So that a run makes the same calls each time. */
    NEXT(clWaitForEvents)(1, &event);
    PASS_ON(clGetEventInfo, true, event, name, size, value, size_ret);
}

cl_command_queue clCreateCommandQueue(cl_context context, cl_device_id device,
                                      cl_command_queue_properties properties, cl_int *errcode_ret)
{
    if (refused(__func__, errcode_ret))
        return NULL;
    return counted(NEXT(clCreateCommandQueue)(context, device, properties, errcode_ret));
}

cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void *host_ptr,
                      cl_int *errcode_ret)
{
    if (refused(__func__, errcode_ret))
        return NULL;
    if (size > shim.largest_buffer)
        shim.largest_buffer = size;
    return counted(NEXT(clCreateBuffer)(context, flags, size, host_ptr, errcode_ret));
}

cl_kernel clCreateKernel(cl_program program, const char *name, cl_int *errcode_ret)
{
    return refused(__func__, errcode_ret)
               ? NULL
               : counted(NEXT(clCreateKernel)(program, name, errcode_ret));
}

cl_int clSetKernelArg(cl_kernel kernel, cl_uint index, size_t size, const void *value)
{
    PASS_ON(clSetKernelArg, false, kernel, index, size, value);
}

cl_int clFlush(cl_command_queue queue)
{
    PASS_ON(clFlush, true, queue);
}

/* It waits even when it fails: a real queue that has failed touches the host's memory no more. */
cl_int clFinish(cl_command_queue queue)
{
    cl_int real = NEXT(clFinish)(queue), fault = injected(__func__, true);
    if (released_while_full && !shim.stays_full)
        shim.full_at = NULL;
    released_while_full = false;
    return fault ? fault : shim.queued_status ? shim.queued_status : real;
}

static cl_int admit(const char *call, const char *name)
{
    if (!shim.full_at || strcmp(shim.full_at, name) != 0)
        return injected(call, true);
    shim.failed_call = call;
    return CL_MEM_OBJECT_ALLOCATION_FAILURE;
}

/* The body of an enqueue function whose last parameter is `event`. */
#define ENQUEUE(function, name, ...)                                                               \
    cl_int status = admit(#function, name);                                                        \
    status = status ? status : NEXT(function)(__VA_ARGS__, event);                                 \
    shim.objects += !status && event;                                                              \
    return status

cl_int clEnqueueMarkerWithWaitList(cl_command_queue queue, cl_uint num_events,
                                   const cl_event *wait_list, cl_event *event)
{
    ENQUEUE(clEnqueueMarkerWithWaitList, __func__, queue, num_events, wait_list);
}

cl_int clEnqueueReadBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset,
                           size_t size, void *ptr, cl_uint num_events, const cl_event *wait_list,
                           cl_event *event)
{
    ENQUEUE(clEnqueueReadBuffer, __func__, queue, buffer, blocking, offset, size, ptr, num_events,
            wait_list);
}

cl_int clEnqueueWriteBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset,
                            size_t size, const void *ptr, cl_uint num_events,
                            const cl_event *wait_list, cl_event *event)
{
    ENQUEUE(clEnqueueWriteBuffer, __func__, queue, buffer, blocking, offset, size, ptr, num_events,
            wait_list);
}

static void watch(const char *kernel)
{
    const char *path = getenv("SHIM_LOG"), *fatal = getenv("SHIM_CRASH");
    FILE *log = path ? fopen(path, "a") : NULL;
    if (log) {
        fprintf(log, "<%s>\n", kernel);
        fclose(log);
    }
    if (fatal && strcmp(fatal, kernel) == 0)
        raise(SIGKILL);
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint work_dim,
                              const size_t *offset, const size_t *global_work_size,
                              const size_t *local_work_size, cl_uint num_events,
                              const cl_event *wait_list, cl_event *event)
{
    char name[128] = "";
    NEXT(clGetKernelInfo)(kernel, CL_KERNEL_FUNCTION_NAME, sizeof name, name, NULL);
    watch(name);
    if (shim.max_local_size && local_work_size && *local_work_size > shim.max_local_size)
        return CL_INVALID_WORK_GROUP_SIZE;
    if (shim.skip_kernels)
        return clEnqueueMarkerWithWaitList(queue, num_events, wait_list, event);
    ENQUEUE(clEnqueueNDRangeKernel, name, queue, kernel, work_dim, offset, global_work_size,
            local_work_size, num_events, wait_list);
}
