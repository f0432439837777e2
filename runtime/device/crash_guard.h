/* Remembering that this card's driver has crashed on a test, so that it does so only once.
 *
 * While a test runs, a locked file stands in the cache. One that is left unlocked tells of a crash,
 * and holds for that card, driver and version of the library. A process that is told to stop, by
 * SIGHUP, SIGINT or SIGTERM, removes its file first: a timeout says nothing about the driver. */
#ifndef DEVICE_CRASH_GUARD_H
#define DEVICE_CRASH_GUARD_H

#include "device/device.h"

/* One thread of the process is between these at a time, and they do not nest. The file also stays
 * if the test has lost the context. */
void crash_guard_begin(clamp_context *ctx);
void crash_guard_end(clamp_context *ctx);

bool crash_is_recorded(const struct device *device);
void crash_forget(const struct device *device);

#endif
