#include "device/alias.h"

#include <CL/cl_icd.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* The loader calls through the table that a handle starts with. Whatever takes a device must be an
 * alias too, so that the driver never sees the device's: contexts, programs and kernels. */
struct alias {
    const cl_icd_dispatch *dispatch;
    void *real;
    atomic_int references; /* of a program or a kernel */
};

struct queue_alias {
    struct alias queue, context, device;
    struct queue_alias *next_idle;
};

static const cl_icd_dispatch dispatch;

static void *real(void *handle)
{
    return handle ? ((struct alias *)handle)->real : NULL;
}

/* Not through the loader again, so that a layer or a tracer sees each call once. */
#define FORWARD(function, handle, ...) driver_of(real(handle))->function(real(handle), __VA_ARGS__)

static const cl_icd_dispatch *driver_of(void *object)
{
    return *(const cl_icd_dispatch **)object;
}

/* ---- Queues, contexts and devices ---- */

static cl_int CL_API_CALL get_queue_info(cl_command_queue queue, cl_command_queue_info name,
                                         size_t size, void *value, size_t *size_out)
{
    struct queue_alias *alias = (struct queue_alias *)queue;
    cl_int status = FORWARD(clGetCommandQueueInfo, queue, name, size, value, size_out);
    if (status == CL_SUCCESS && value && name == CL_QUEUE_CONTEXT)
        *(cl_context *)value = (cl_context)&alias->context;
    if (status == CL_SUCCESS && value && name == CL_QUEUE_DEVICE)
        *(cl_device_id *)value = alias_device(alias);
    return status;
}

static cl_int CL_API_CALL retain_queue(cl_command_queue queue)
{
    return driver_of(real(queue))->clRetainCommandQueue(real(queue));
}

static cl_int CL_API_CALL release_queue(cl_command_queue queue)
{
    return driver_of(real(queue))->clReleaseCommandQueue(real(queue));
}

static cl_int CL_API_CALL flush(cl_command_queue queue)
{
    return driver_of(real(queue))->clFlush(real(queue));
}

static cl_int CL_API_CALL finish(cl_command_queue queue)
{
    return driver_of(real(queue))->clFinish(real(queue));
}

static cl_int CL_API_CALL enqueue_kernel(cl_command_queue queue, cl_kernel kernel, cl_uint axes,
                                         const size_t *offset, const size_t *global_size,
                                         const size_t *local_size, cl_uint wait_count,
                                         const cl_event *waits, cl_event *event)
{
    return FORWARD(clEnqueueNDRangeKernel, queue, real(kernel), axes, offset, global_size,
                   local_size, wait_count, waits, event);
}

static cl_int CL_API_CALL enqueue_marker(cl_command_queue queue, cl_uint wait_count,
                                         const cl_event *waits, cl_event *event)
{
    return FORWARD(clEnqueueMarkerWithWaitList, queue, wait_count, waits, event);
}

static cl_int CL_API_CALL get_context_info(cl_context context, cl_context_info name, size_t size,
                                           void *value, size_t *size_out)
{
    return FORWARD(clGetContextInfo, context, name, size, value, size_out);
}

static cl_mem CL_API_CALL create_buffer(cl_context context, cl_mem_flags flags, size_t size,
                                        void *host, cl_int *status)
{
    return FORWARD(clCreateBuffer, context, flags, size, host, status);
}

/* Whether this thread's query has gone through an alias to the driver. One for version 2 of
 * cl_khr_icd need not fill its own table. */
static _Thread_local bool dispatched;

static cl_int CL_API_CALL get_device_info(cl_device_id device, cl_device_info name, size_t size,
                                          void *value, size_t *size_out)
{
    dispatched = driver_of(real(device))->clGetDeviceInfo != NULL;
    if (!dispatched)
        return CL_INVALID_DEVICE;
    return FORWARD(clGetDeviceInfo, device, name, size, value, size_out);
}

/* ---- Programs and kernels. `status` is never NULL, and a program is for one device. ---- */

static struct alias *new_alias(cl_int *status)
{
    struct alias *alias = malloc(sizeof *alias);
    if (alias)
        *alias = (struct alias){&dispatch, NULL, 1};
    else
        *status = CL_OUT_OF_HOST_MEMORY;
    return alias;
}

/* Takes the result of the real call. */
static void *wrap(struct alias *alias, void *created)
{
    if (!created) {
        free(alias);
        return NULL;
    }
    alias->real = created;
    return alias;
}

/* Both give the real handle. */
static void *retain(void *handle)
{
    ((struct alias *)handle)->references++;
    return real(handle);
}

static void *release(void *handle)
{
    void *object = real(handle);
    if (--((struct alias *)handle)->references == 0)
        free(handle);
    return object;
}

static cl_program CL_API_CALL program_from_source(cl_context context, cl_uint count,
                                                  const char **strings, const size_t *lengths,
                                                  cl_int *status)
{
    struct alias *alias = new_alias(status);
    if (!alias)
        return NULL;
    return wrap(alias,
                FORWARD(clCreateProgramWithSource, context, count, strings, lengths, status));
}

/* An alias's binary is its source: see get_program_info. */
static cl_program CL_API_CALL program_from_binary(cl_context context, cl_uint count,
                                                  const cl_device_id *devices,
                                                  const size_t *lengths,
                                                  const unsigned char **binaries,
                                                  cl_int *binary_status, cl_int *status)
{
    (void)count, (void)devices;
    if (binary_status)
        *binary_status = CL_SUCCESS;
    size_t length = strnlen((const char *)binaries[0], lengths[0]);
    return program_from_source(context, 1, (const char **)binaries, &length, status);
}

static cl_int CL_API_CALL build_program(cl_program program, cl_uint count,
                                        const cl_device_id *devices, const char *options,
                                        void(CL_CALLBACK *notify)(cl_program, void *), void *user)
{
    (void)count;
    cl_device_id device = real(devices[0]);
    return FORWARD(clBuildProgram, program, 1, &device, options, notify, user);
}

/* CLBlast asks for the binary of each program, for a cache in memory. PoCL would compile all twenty
 * kernels to answer, which takes ten times as long as the one that runs. So the first device's
 * binary is the source. The cache's key has our parameters, so only an alias gets it back. */
static cl_int CL_API_CALL get_program_info(cl_program program, cl_program_info name, size_t size,
                                           void *value, size_t *size_out)
{
    if (!value || (name != CL_PROGRAM_BINARY_SIZES && name != CL_PROGRAM_BINARIES))
        return FORWARD(clGetProgramInfo, program, name, size, value, size_out);
    size_t length = 0;
    cl_int status = FORWARD(clGetProgramInfo, program, CL_PROGRAM_SOURCE, 0, NULL, &length);
    if (size_out)
        *size_out = size;
    if (name == CL_PROGRAM_BINARY_SIZES) {
        memset(value, 0, size);
        *(size_t *)value = length;
    } else if (status == CL_SUCCESS) {
        status =
            FORWARD(clGetProgramInfo, program, CL_PROGRAM_SOURCE, length, *(char **)value, NULL);
    }
    return status;
}

static cl_int CL_API_CALL get_build_info(cl_program program, cl_device_id device,
                                         cl_program_build_info name, size_t size, void *value,
                                         size_t *size_out)
{
    return FORWARD(clGetProgramBuildInfo, program, real(device), name, size, value, size_out);
}

static cl_int CL_API_CALL retain_program(cl_program program)
{
    void *object = retain(program);
    return driver_of(object)->clRetainProgram(object);
}

static cl_int CL_API_CALL release_program(cl_program program)
{
    void *object = release(program);
    return driver_of(object)->clReleaseProgram(object);
}

static cl_kernel CL_API_CALL create_kernel(cl_program program, const char *name, cl_int *status)
{
    struct alias *alias = new_alias(status);
    return alias ? wrap(alias, FORWARD(clCreateKernel, program, name, status)) : NULL;
}

static cl_int CL_API_CALL set_kernel_arg(cl_kernel kernel, cl_uint index, size_t size,
                                         const void *value)
{
    return FORWARD(clSetKernelArg, kernel, index, size, value);
}

static cl_int CL_API_CALL get_kernel_info(cl_kernel kernel, cl_kernel_info name, size_t size,
                                          void *value, size_t *size_out)
{
    return FORWARD(clGetKernelInfo, kernel, name, size, value, size_out);
}

static cl_int CL_API_CALL get_work_group_info(cl_kernel kernel, cl_device_id device,
                                              cl_kernel_work_group_info name, size_t size,
                                              void *value, size_t *size_out)
{
    return FORWARD(clGetKernelWorkGroupInfo, kernel, real(device), name, size, value, size_out);
}

static cl_int CL_API_CALL release_kernel(cl_kernel kernel)
{
    void *object = release(kernel);
    return driver_of(object)->clReleaseKernel(object);
}

static const cl_icd_dispatch dispatch = {
    .clGetCommandQueueInfo = get_queue_info,
    .clRetainCommandQueue = retain_queue,
    .clReleaseCommandQueue = release_queue,
    .clFlush = flush,
    .clFinish = finish,
    .clEnqueueNDRangeKernel = enqueue_kernel,
    .clEnqueueMarkerWithWaitList = enqueue_marker,
    .clGetContextInfo = get_context_info,
    .clCreateBuffer = create_buffer,
    .clGetDeviceInfo = get_device_info,
    .clCreateProgramWithSource = program_from_source,
    .clCreateProgramWithBinary = program_from_binary,
    .clBuildProgram = build_program,
    .clGetProgramInfo = get_program_info,
    .clGetProgramBuildInfo = get_build_info,
    .clRetainProgram = retain_program,
    .clReleaseProgram = release_program,
    .clCreateKernel = create_kernel,
    .clSetKernelArg = set_kernel_arg,
    .clGetKernelInfo = get_kernel_info,
    .clGetKernelWorkGroupInfo = get_work_group_info,
    .clReleaseKernel = release_kernel,
};

/* ---- Opening and closing ---- */

/* CLBlast never forgets a device's id. So a closed alias is never freed, and serves that device
 * again. */
static pthread_mutex_t idle_lock = PTHREAD_MUTEX_INITIALIZER;
static struct queue_alias *idle;

static struct queue_alias *take_idle(cl_device_id device)
{
    pthread_mutex_lock(&idle_lock);
    struct queue_alias **link = &idle;
    while (*link && (*link)->device.real != device)
        link = &(*link)->next_idle;
    struct queue_alias *alias = *link;
    if (alias)
        *link = alias->next_idle;
    pthread_mutex_unlock(&idle_lock);
    return alias;
}

void alias_close(struct queue_alias *alias)
{
    if (!alias)
        return;
    pthread_mutex_lock(&idle_lock);
    alias->next_idle = idle;
    idle = alias;
    pthread_mutex_unlock(&idle_lock);
}

bool alias_open(clamp_context *ctx, struct queue_alias **alias)
{
    const struct device *device = ctx->device;
    struct queue_alias *taken = take_idle(device->id);
    if (!taken && !(taken = host_alloc(ctx, 1, sizeof *taken)))
        return false;
    *taken = (struct queue_alias){
        {&dispatch, device->queue}, {&dispatch, device->context}, {&dispatch, device->id}};

    /* An implementation that stands in the loader's place refuses the handle, or ignores it. */
    cl_device_type type;
    dispatched = false;
    cl_int status = clGetDeviceInfo(alias_device(taken), CL_DEVICE_TYPE, sizeof type, &type, NULL);
    if (status == CL_SUCCESS && dispatched) {
        *alias = taken;
        return true;
    }
    alias_close(taken);
    return status == CL_INVALID_DEVICE || device_check(ctx, status, "describe the device");
}

cl_command_queue alias_queue(struct queue_alias *alias)
{
    return (cl_command_queue)&alias->queue;
}

cl_device_id alias_device(struct queue_alias *alias)
{
    return (cl_device_id)&alias->device;
}
