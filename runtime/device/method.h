/* Choosing among the ways to run an op.
 *
 * An op with more than one way has a struct of its own entry points that starts with a
 * `struct method`, and a table of those, best first. The last takes every problem on every device.
 * A method is one file: it chooses its kernels and their work-group size (struct kernel_id), and
 * what its forward pass saves for its backward pass. */
#ifndef DEVICE_METHOD_H
#define DEVICE_METHOD_H

#include "device/device.h"

struct method {
    unsigned needs; /* enum capability bits */

    /* Whether it takes the op's description of a problem, on a device that has what it needs. NULL
     * if it takes all. A method with a work-group size of its own asks kernel_fits here. */
    bool (*supports)(clamp_context *ctx, const void *problem);
};

bool method_supports(clamp_context *ctx, const struct method *method, const void *problem);

/* The op's struct for the first method that supports the problem; the last if the context has
 * failed. `table` is an array of pointers to the `struct method` of each. */
#define METHOD_FOR(ctx, table, problem) method_choose(ctx, table, COUNT_OF(table), problem)
const void *method_choose(clamp_context *ctx, const struct method *const *table, size_t count,
                          const void *problem);

#endif
