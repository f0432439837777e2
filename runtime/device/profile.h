/* CLAMP_PROFILE=1: device time per op and kernel, logged when the context closes. */
#ifndef DEVICE_PROFILE_H
#define DEVICE_PROFILE_H

#include "device/device.h"

bool profile_open(clamp_context *ctx);
void profile_close(clamp_context *ctx);

/* Waits for the kernel's event, and charges its time to the op that is running. */
void profile_add(clamp_context *ctx, const char *kernel, cl_event event);

#endif
