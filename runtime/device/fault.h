/* Indices that a kernel finds out of range. The kernel asks index_in_range (cl/lib/fault.h), and
 * for a bad one leaves memory alone and gives NaN, so that the step is skipped. The host reports
 * the first such fault when it next hears from the device. */
#ifndef DEVICE_FAULT_H
#define DEVICE_FAULT_H

#include "device/launch.h"

#include "lib/fault_record.h"

bool faults_open(clamp_context *ctx);
void faults_close(clamp_context *ctx);

/* The kernel's FAULT_SINK argument. `noun` names the index in the message, such as "label". */
struct arg arg_fault_sink(clamp_context *ctx, const char *noun);

/* Fails if a fault was raised. The queue must be empty. */
bool faults_check(clamp_context *ctx);

/* The same without waiting: start a look now, and judge it after a later ticket is done. */
struct fault_look {
    struct fault_record record;
    uint64_t reported_before;
};
uint64_t faults_look_later(clamp_context *ctx, struct fault_look *look);
bool faults_judge(clamp_context *ctx, const struct fault_look *look);

#endif
