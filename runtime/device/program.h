/* Programs, built on first use and cached on disk. */
#ifndef DEVICE_PROGRAM_H
#define DEVICE_PROGRAM_H

#include "device/device.h"

/* Source that goes before a kernel's file. It is known by its address, so make one only with
 * PRELUDE, from a literal, or with prelude_copy, which keeps the text until the context closes. */
struct prelude {
    const char *text; /* NULL for none */
};

#define PRELUDE(literal) ((struct prelude){"" literal})
struct prelude prelude_copy(clamp_context *ctx, const char *text);

/* Each distinct (file, prelude, work-group size) is one program, and costs about a second to
 * compile: keep them few, and pass what varies as arguments. `file` and `name` are known by their
 * addresses too, so each is a literal or comes from name_string. */
struct kernel_id {
    const char *file; /* in cl/; NULL if the prelude is a user's whole program */
    const char *name; /* of the kernel function */
    struct prelude prelude;
    const char *user_op; /* the name of the user's op that the prelude is from, or NULL */

    /* The kernel's LOCAL_SIZE, and the size of its work-groups. 0 is the device's, halved until it
     * is within this kernel's CL_KERNEL_WORK_GROUP_SIZE. Any other is exact: see kernel_fits. */
    int local_size;
};

bool programs_open(clamp_context *ctx);
void programs_close(clamp_context *ctx);

/* The program of a kernel, which the context owns. NULL on failure. */
cl_program program_build(clamp_context *ctx, struct kernel_id id);

#endif
