/* Running a kernel that a user wrote. OpenCL takes an int for a float in silence, and answers a
 * wrong launch with a status that would end the context, so everything is checked first. */
#ifndef DEVICE_USER_KERNEL_H
#define DEVICE_USER_KERNEL_H

#include "device/launch.h"

/* See clamp_op_launch. */
bool user_kernel_launch(clamp_context *ctx, struct kernel_id id, int64_t items, int group_size,
                        const struct arg *args, size_t arg_count);

#endif
