/* The open device. Only this folder calls OpenCL; blas/ hands the queue to CLBlast. */
#ifndef DEVICE_DEVICE_H
#define DEVICE_DEVICE_H

#include "core/context.h"

#include <clamp/opencl.h>

/* How kernels divide their work. Either shape gives right results on any device. */
struct kernel_shape {
    bool for_cpu;
    int width;      /* elements in a vector */
    int local_size; /* work-items in a work-group, unless a kernel has its own */
    int span;       /* consecutive vectors that one work-item streams through */

    int busy_items;     /* work-items that keep the device busy */
    int rows_per_group; /* that a work-group sums alone; more leave fewer partial sums, and groups
                         */
    int tile_elements;  /* of a temporary that is made in tiles. On a CPU they stay in the cache */
};

/* What a method may need of a device (method.h). */
enum capability {
    CAP_CPU_KERNELS = 1 << 0, /* kernels have the CPU's shape */
    CAP_GPU_KERNELS = 1 << 1,
    CAP_TENSOR_CORES = 1 << 2, /* NVIDIA's, of compute capability 8.0 or more */
};

/* While there is a buffer, a kernel that rounds a finite value to infinity writes `site` to the int
 * at index `flag` of it, unless that is set already. */
struct overflow_watch {
    const struct buffer *buffer;
    int flag, site;
};

struct device {
    clamp_device_list *list; /* owns `info` */
    const clamp_device_info *info;
    cl_device_id id;
    cl_context context;
    cl_command_queue queue;

    struct kernel_shape shape;
    unsigned capabilities;
    int native_float_width;
    bool exact_division;
    bool program_cache;

    struct overflow_watch watch;

    struct pool *pool;
    struct programs *programs;
    struct kernels *kernels;
    struct fences *fences;
    struct faults *faults;
    struct profile *profile; /* NULL unless profiling */
};

static inline bool device_has(const struct device *device, unsigned capabilities)
{
    return (device->capabilities & capabilities) == capabilities;
}

/* On the program's queue, unless `queue` is NULL. On failure ctx->device stays NULL. */
bool device_open(clamp_context *ctx, const clamp_open_opts *opts, const cl_command_queue *queue);
void device_close(clamp_context *ctx);

/* Turns a failed OpenCL status into an error that says "OpenCL could not <action>". */
bool device_check(clamp_context *ctx, cl_int status, const char *action);

/* The same for the status of commands that were queued earlier. Their results are missing and later
 * work has built on them, so not even a lack of memory can be recovered from. */
bool device_check_queued(clamp_context *ctx, cl_int status, const char *action);

/* Whether the status means that memory ran out. */
bool device_out_of_memory(cl_int status);

cl_device_id device_list_id(const clamp_device_list *list, int index);

/* A device that no platform lists, such as a sub-device, is added with the index -1. NULL on
 * failure, with a message on the list. */
const clamp_device_info *device_list_find(clamp_device_list *list, cl_device_id id);

#endif
