/* Device memory that probes write their small results to, so that a whole pass takes one read. */
#ifndef PROBE_READBACK_H
#define PROBE_READBACK_H

#include "tensor/tensor.h"

/* Start from {ctx}. Slots and sizes count 32-bit words. */
struct readback {
    clamp_context *ctx;
    clamp_tensor *words; /* counted; NULL until a slot is taken */
    int64_t used;
    uint32_t *host; /* as of the last read */
    int64_t read;
};

void readback_free(struct readback *readback);

/* A zeroed slot. */
int64_t readback_take(struct readback *readback, int64_t size);

/* For a kernel to write to, before the next slot is taken. It belongs to the current scope. */
clamp_tensor *readback_view(const struct readback *readback, int64_t slot, int64_t size);

/* Waits for the device, and reads all slots that were taken since the last read. */
bool readback_read(struct readback *readback);

/* Copies a slot as it was read. False after an error. */
bool readback_get(const struct readback *readback, int64_t slot, void *to, size_t bytes);

#endif
