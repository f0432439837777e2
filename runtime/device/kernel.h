/* Kernels, created on first use and from then on found in constant time. */
#ifndef DEVICE_KERNEL_H
#define DEVICE_KERNEL_H

#include "device/program.h"

struct kernel {
    const char *name;
    cl_kernel handle;
    cl_uint arg_count;
    int local_size;        /* that it was compiled for */
    size_t max_local_size; /* its CL_KERNEL_WORK_GROUP_SIZE */
    clamp_status misuse;   /* whose fault a wrong argument is */
};

bool kernels_open(clamp_context *ctx);
void kernels_close(clamp_context *ctx);

/* Valid until the next call. NULL on failure. */
const struct kernel *kernel_find(clamp_context *ctx, struct kernel_id id);

/* Whether the device can run the kernel in work-groups of id.local_size. It builds the kernel. */
bool kernel_fits(clamp_context *ctx, struct kernel_id id);

/* For a kernel that gives a work-group each row of `length` elements. On a GPU a short row gets one
 * warp, which leaves few work-items idle and makes barriers cheap. */
struct kernel_id kernel_for_rows(clamp_context *ctx, struct kernel_id id, int64_t length);

/* The name of each kernel that has been used, in turn; NULL past the end. */
const char *kernel_name_at(const clamp_context *ctx, size_t index);

#endif
