/* What the window kernels for CPUs build on. They need rows that are contiguous.
 *
 * A strip is one vector from each of some consecutive rows. Where a tap leads, and which elements
 * it misses, is worked out once for a strip, which leaves short loops with no branches. */
#ifndef CL_CONV_STRIPS_H
#define CL_CONV_STRIPS_H

#include "conv/types.h"
#define WIDTH WINDOW_CPU_WIDTH
#include "lib/common.h"

#define STRIP_ROWS 32
#define FOR_RANGE(i, range) for (int i = (range).first; i < (range).end; i++)

typedef struct {
    int first, end;
} range;

/* The i below `count` for which 0 <= start + i * step < limit. */
INLINE void find_range(range *found, long start, int step, int count, int limit)
{
    const long first = max(-start, 0L) + step - 1, end = max(limit - start, 0L) + step - 1;
    found->end = min(step == 1 ? end : step == 2 ? end >> 1 : end / step, (long)count);
    found->first = min(step == 1 ? first : step == 2 ? first >> 1 : first / step, (long)found->end);
}

/* Declares z, `top` and `rows` for each layer of strips of a plane. */
#define FOR_STRIP_ROWS(side)                                                                       \
    for (int z = 0; z < (side).size[1]; z++)                                                       \
        for (int top = 0, rows; (rows = min(STRIP_ROWS, (side).size[2] - top)) > 0; top += rows)

/* For a row that is a vector long or more. Its last vector overlaps the one before, by next - x. */
#define FOR_ROW_VECTORS(x, length)                                                                 \
    for (int next = 0, x; x = min(next, (length)-WIDTH), next < (length); next += WIDTH)

/* Declares the number of each tap, and how far it leads along each axis. */
#define FOR_SHIFTS(w)                                                                              \
    for (int i = 0, tap = 0, dz = -w.padding[1]; i < w.taps[1]; i++, dz += w.dilation[1])          \
        for (int j = 0, dy = -w.padding[2]; j < w.taps[2]; j++, dy += w.dilation[2])               \
            for (int k = 0, dx = -w.padding[3]; k < w.taps[3]; k++, tap++, dx += w.dilation[3])

INLINE ivec inside_row(const struct side *side, int x, uint step)
{
    return as_uvec(IOTA) * step + (uint)x < (uint)side->size[3];
}

/* Whether whole vectors can be read at `count` offsets from `at` on. */
INLINE bool within_reach(const struct side *side, long at, long step, int count)
{
    return at >= 0 && at + (count - 1) * step + WIDTH <= side->reach;
}

/* strip[r] = the elements from x on of the row at `row + r * step`, and zeros beyond its ends. */
OUT_OF_LINE void load_strip(vec *strip, global uchar *data, int dtype, const struct side *side,
                            long row, long step, int count, int x)
{
    const tensor t = {data, dtype};
    const ivec inside = inside_row(side, x, 1);
    long at = row + x;
    if (within_reach(side, at, step, count)) {
        if (dtype == F32)
            for (int r = 0; r < count; r++, at += step)
                strip[r] = inside ? LOAD_VECTOR(float, WIDTH, ELEMENTS(t, float) + at) : 0.0f;
        else
            for (int r = 0; r < count; r++, at += step)
                strip[r] =
                    inside ? widen16(LOAD_VECTOR(ushort, WIDTH, ELEMENTS(t, ushort) + at), dtype)
                           : 0.0f;
        return;
    }
    for (int r = 0; r < count; r++, at += step) {
        if (within_reach(side, at, 0, 1)) {
            strip[r] = inside ? load(t, at, WIDTH) : 0.0f;
            continue;
        }
#pragma unroll 1
        for (int k = 0; k < WIDTH; k++)
            ((float *)&strip[r])[k] = (uint)x + k < (uint)side->size[3] ? load1(t, at + k) : 0.0f;
    }
}

/* Stores whole vectors, `step` apart, but nothing from `end` on. */
OUT_OF_LINE void store_strip(const vec *strip, TENSOR_PARTS, long at, long step, int count, int end)
{
    const tensor t = FROM_PARTS;
    int r = 0;
    if (dtype == F32)
        for (; r < count && at + WIDTH <= end; r++, at += step)
            STORE_VECTOR(float, WIDTH, ELEMENTS(t, float) + at, strip[r]);
    for (; r < count && at + WIDTH <= end; r++, at += step) {
        note_overflow(t, strip[r], WIDTH);
        STORE_VECTOR(ushort, WIDTH, ELEMENTS(t, ushort) + at, narrow16(strip[r], dtype));
    }
    for (; r < count && at < end; r++, at += step)
        scatter(PARTS(advance(t, at)), 1, end - at, (const float *)&strip[r]);
}

INLINE tensor channel_of(tensor t, const struct windows *w, const struct side *side, int channel)
{
    return advance(t, channel / w->channels_per_group * side->group_stride +
                          channel % w->channels_per_group * side->channel_stride);
}

INLINE long row_at(const struct side *side, long plane, long z, long y)
{
    return plane + z * side->stride[1] + y * side->stride[2];
}

/* The rows of a strip of positions from which a tap touches the image. Gives where the image's row
 * for the first of them starts. */
INLINE long find_touched(range *touched, const struct windows *w, long plane, int z, int top,
                         int rows, int dz, int dy)
{
    const long from_z = (long)z * w->stride[1] + dz, from_y = (long)top * w->stride[2] + dy;
    const bool in_depth = from_z >= 0 && from_z < w->image.size[1];
    find_range(touched, from_y, w->stride[2], in_depth ? rows : 0, w->image.size[2]);
    return row_at(&w->image, plane, from_z, from_y + (long)touched->first * w->stride[2]);
}

INLINE long touched_row_step(const struct windows *w)
{
    return (long)w->stride[2] * w->image.stride[2];
}

/* What a tap touches from a strip of positions: sets strip[r] for r in `touched`. */
INLINE void load_touched(vec *strip, range *touched, tensor image, const struct windows *w,
                         long plane, int z, int top, int rows, int x, int dz, int dy)
{
    const long row = find_touched(touched, w, plane, z, top, rows, dz, dy);
    load_strip(strip + touched->first, image.data, image.dtype, &w->image, row, touched_row_step(w),
               touched->end - touched->first, x);
}

INLINE void zero_untouched(vec *strip, range touched, int rows)
{
    for (int r = 0; r < touched.first; r++)
        strip[r] = 0.0f;
    for (int r = touched.end; r < rows; r++)
        strip[r] = 0.0f;
}

/* The rows of positions from which a tap touches a strip of the image. */
typedef struct {
    long row;  /* where the first starts */
    int count; /* may be 0 */
    int first; /* the strip's row that it touches; the others follow at the window's stride */
} sources;

INLINE void find_sources(sources *found, const struct windows *w, long plane, int z, int top,
                         int rows, int dz, int dy)
{
    range layer, y;
    find_range(&layer, (long)dz - z, w->stride[1], w->positions.size[1], 1);
    find_range(&y, (long)dy - top, w->stride[2], layer.first < layer.end ? w->positions.size[2] : 0,
               rows);
    found->row = row_at(&w->positions, plane, layer.first, y.first);
    found->count = y.end - y.first;
    found->first = (long)y.first * w->stride[2] + dy - top;
}

#define LOAD_SOURCES(strip, t, found, x)                                                           \
    load_strip(strip, t.data, t.dtype, &w.positions, found.row, w.positions.stride[2],             \
               found.count, x)

#endif
