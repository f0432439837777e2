/* Second handles for a context's queue and device, for a library that keeps process-wide state by
 * handle. They are objects of the ICD loader (cl_khr_icd) that pass each call on to the real ones.
 * They answer the calls that CLBlast makes, and the few that a tracer adds, but no others. */
#ifndef DEVICE_ALIAS_H
#define DEVICE_ALIAS_H

#include "device/device.h"

struct queue_alias;

/* False on failure. *alias stays NULL where no ICD loader dispatches calls, as under Oclgrind. */
bool alias_open(clamp_context *ctx, struct queue_alias **alias);

/* Programs that were made through it must have been released. Accepts NULL. */
void alias_close(struct queue_alias *alias);

cl_command_queue alias_queue(struct queue_alias *alias);

/* The queue's device. No other open alias has this id, and no real device ever will. */
cl_device_id alias_device(struct queue_alias *alias);

#endif
