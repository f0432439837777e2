/* Kernels, compiled on first use. */
#ifndef DEVICE_PROGRAM_H
#define DEVICE_PROGRAM_H

#include "device/device.h"

/* Each distinct (file, prelude) is one program, and costs about a second to compile: keep them
 * few, and pass what varies as arguments. */
struct kernel_id {
    const char *file;    /* in cl/; NULL if the prelude is a user's whole program */
    const char *name;    /* of the kernel function */
    const char *prelude; /* source that goes before the file, or NULL */
    const char *user_op; /* the name of the user's op that the prelude is from, or NULL */
};

struct kernel {
    const char *name;
    cl_kernel handle;
    cl_uint arg_count;
    clamp_status misuse; /* whose fault a wrong argument is */
};

bool programs_open(clamp_context *ctx);
void programs_close(clamp_context *ctx);

/* Builds the program now, and not at its first launch. */
bool program_build(clamp_context *ctx, struct kernel_id id);

/* Valid until the next call. NULL on failure. */
const struct kernel *program_kernel(clamp_context *ctx, struct kernel_id id);

/* The name of each kernel that has been used, in turn; NULL past the end. */
const char *program_kernel_name(const clamp_context *ctx, size_t index);

#endif
