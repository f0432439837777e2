/* Room on the disks that hold compiled kernels. */
#ifndef DEVICE_DISK_H
#define DEVICE_DISK_H

#include "device/device.h"

/* Whether the disk or the user's quota has too little room in `folder` for a compiled program. If
 * so, adds a clause to `why` that names the disk and the folder. */
bool disk_is_full(const char *folder, struct text *why);

/* The same for the folder that the driver's compiler cannot work without, with the cure. */
bool compiler_disk_is_full(const struct device *device, struct text *why);

/* Fails if that is full. Call it before a program is built from source, since PoCL may end the
 * process when a write fails, and again if the build fails, since its log does not say why. */
bool compiler_check_disk(clamp_context *ctx);

#endif
