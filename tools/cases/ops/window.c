#include "window.h"

int64_t along(clamp_dims setting, int axis, int64_t otherwise)
{
    return setting.count == 0 ? otherwise : setting.values[setting.count == 1 ? 0 : axis];
}

/* Counted by sliding the window, not by the library's formula. */
static int64_t positions_along(const struct geometry *g, int axis, int64_t size)
{
    int64_t stride = along(g->stride, axis, 1), padding = along(g->padding, axis, 0), count = 0;
    int64_t reach = (along(g->kernel, axis, 1) - 1) * along(g->dilation, axis, 1);
    int64_t end = size + padding + (g->ceil_mode ? stride - 1 : 0);
    for (int64_t at = -padding; at + reach < end && !(g->ceil_mode && at >= size); at += stride)
        count++;
    return count;
}

static int32_t source_of(const struct geometry *g, const struct array *x, const struct array *out,
                         int64_t position, int64_t tap)
{
    int64_t index = 0, scale = 1, outside = 0;
    for (int axis = g->rank - 1; axis >= 0; axis--) {
        int own = x->rank - g->rank + axis;
        int64_t kernel = along(g->kernel, axis, 1), padding = along(g->padding, axis, 0);
        int64_t at = position % out->dims[own] * along(g->stride, axis, 1) - padding +
                     tap % kernel * along(g->dilation, axis, 1);
        if (outside != PAST_PADDING && (at < 0 || at >= x->dims[own]))
            outside = at >= x->dims[own] + padding ? PAST_PADDING : IN_PADDING;
        index += at * scale;
        scale *= x->dims[own];
        position /= out->dims[own];
        tap /= kernel;
    }
    return (int32_t)(outside ? outside : index);
}

struct windows windows_over(const struct geometry *geometry, const struct array *x,
                            int64_t channels)
{
    int first = x->rank - geometry->rank;
    struct array shape = *x;
    struct windows windows = {.plane = array_count_from(x, first), .taps = 1};
    shape.dims[first - 1] = channels;
    for (int axis = 0; axis < geometry->rank; axis++) {
        shape.dims[first + axis] = positions_along(geometry, axis, x->dims[first + axis]);
        windows.taps *= along(geometry->kernel, axis, 1);
    }
    windows.out = array_new(shape.rank, shape.dims);
    windows.positions = array_count_from(&shape, first);
    int32_t *source = windows.sources =
        scratch_new(windows.positions * windows.taps, sizeof *source);
    for (int64_t position = 0; position < windows.positions; position++)
        for (int64_t tap = 0; tap < windows.taps; tap++)
            *source++ = source_of(geometry, x, &shape, position, tap);
    return windows;
}
