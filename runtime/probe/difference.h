/* How far a tensor is from its reference, measured on the device. */
#ifndef PROBE_DIFFERENCE_H
#define PROBE_DIFFERENCE_H

#include "probe/readback.h"

/* Of a tensor a and its reference b: sums of a * a, a * b, b * b and (a - b)^2, and max |a|. */
struct difference {
    double aa, ab, bb, error, largest;
};

void difference_add(struct difference *total, struct difference part);

struct pending_difference {
    int64_t slot, chunks;
};

/* Of a / scale and b, which are contiguous and alike. NULL is zeros. It does not wait. */
struct pending_difference difference_start(struct readback *readback, const clamp_tensor *a,
                                           double scale, const clamp_tensor *b);

/* After readback_read. */
struct difference difference_finish(const struct readback *readback,
                                    struct pending_difference pending);

#endif
