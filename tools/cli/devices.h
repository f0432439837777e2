/* Describing devices, for `clamp devices` and the head of a self-test. */
#ifndef CLI_DEVICES_H
#define CLI_DEVICES_H

#include "console.h"

/* For the chosen device it also has the kernel shape and the matmul paths, or why they are not
 * known. A child process finds those, since that runs kernels. */
json_t *device_report(const clamp_device_info *info, bool chosen);
void device_print(const json_t *report);

/* Why a GPU is not in the list, and the cure. NULL if none seems to be missing. */
const char *missing_gpu(const clamp_device_list *list);

#endif
