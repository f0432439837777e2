/* Where a sliding window's taps fall, for the references of convolution and pooling. */
#ifndef CASES_WINDOW_H
#define CASES_WINDOW_H

#include "cases/array.h"

/* A setting with one value holds for every axis, and one with none is 1, or 0 for padding. */
struct geometry {
    int rank;
    clamp_dims kernel, stride, padding, dilation;
    bool ceil_mode;
};

/* A setting's value for one axis. */
int64_t along(clamp_dims setting, int axis, int64_t otherwise);

enum { IN_PADDING = -1, PAST_PADDING = -2 };

struct windows {
    struct array out; /* zeros, with x's batch and an element for each output position */
    int64_t plane;    /* the number of elements in one channel of x */
    int64_t positions, taps;
    int32_t *sources; /* [positions, taps]: an index within a plane, or one of the above */
};

/* `channels` is that of the result. */
struct windows windows_over(const struct geometry *geometry, const struct array *x,
                            int64_t channels);

#endif
