/* Where a sliding window's taps fall, for the references of convolution and pooling. */
#ifndef OPS_WINDOW_REFERENCE_H
#define OPS_WINDOW_REFERENCE_H

#include "support/harness.h"

struct geometry {
    int rank;
    clamp_dims kernel, stride, padding, dilation;
    bool ceil_mode;
};

static inline int64_t along(clamp_dims setting, int axis, int64_t otherwise)
{
    return setting.count == 0 ? otherwise : setting.values[setting.count == 1 ? 0 : axis];
}

static inline int64_t tap_count(const struct geometry *g)
{
    int64_t taps = 1;
    for (int axis = 0; axis < g->rank; axis++)
        taps *= along(g->kernel, axis, 1);
    return taps;
}

static inline int64_t plane_count(const struct geometry *g, const struct array *array)
{
    int64_t count = 1;
    for (int axis = array->rank - g->rank; axis < array->rank; axis++)
        count *= array->dims[axis];
    return count;
}

/* Zeros with x's batch, and an element for each place of the window. */
static inline struct array array_of_places(const struct geometry *g, struct array x,
                                           int64_t channels)
{
    x.dims[x.rank - g->rank - 1] = channels;
    for (int axis = 0; axis < g->rank; axis++) {
        int64_t *size = &x.dims[x.rank - g->rank + axis], places = 0;
        int64_t stride = along(g->stride, axis, 1), padding = along(g->padding, axis, 0);
        int64_t reach = (along(g->kernel, axis, 1) - 1) * along(g->dilation, axis, 1);
        int64_t end = *size + padding + (g->ceil_mode ? stride - 1 : 0);
        for (int64_t at = -padding; at + reach < end && !(g->ceil_mode && at >= *size);
             at += stride)
            places++;
        *size = places;
    }
    return array_new(x.rank, x.dims);
}

enum { IN_PADDING = -1, PAST_PADDING = -2 };

/* The index within a plane of x, or one of the above. */
static inline int64_t touched(const struct geometry *g, const struct array *x,
                              const struct array *out, int64_t place, int64_t tap)
{
    int64_t index = 0, scale = 1, outside = 0;
    for (int axis = g->rank - 1; axis >= 0; axis--) {
        int own = x->rank - g->rank + axis;
        int64_t kernel = along(g->kernel, axis, 1), padding = along(g->padding, axis, 0);
        int64_t at = place % out->dims[own] * along(g->stride, axis, 1) - padding +
                     tap % kernel * along(g->dilation, axis, 1);
        if (outside != PAST_PADDING && (at < 0 || at >= x->dims[own]))
            outside = at >= x->dims[own] + padding ? PAST_PADDING : IN_PADDING;
        index += at * scale;
        scale *= x->dims[own];
        place /= out->dims[own];
        tap /= kernel;
    }
    return outside ? outside : index;
}

#endif
