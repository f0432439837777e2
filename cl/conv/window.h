/* What kernels with sliding windows build on.
 *
 * A vector holds consecutive points of a grid, across the ends of rows and images, so short rows
 * waste nothing. Where its elements lie is worked out once for a block of channels.
 *
 * Forward, the points are the windows' positions. Backward, they are the image's elements of one
 * phase, which is their position modulo the stride: the same taps reach all of them, from
 * consecutive positions. So a gradient is a gather, with its terms in a fixed order.
 *
 * Coordinates and offsets are unsigned. Outside a tensor they may wrap, and are masked. */
#ifndef CL_CONV_WINDOW_H
#define CL_CONV_WINDOW_H

#include "conv/types.h"
#if FOR_CPU
#define WIDTH WINDOW_CPU_WIDTH
#else
#define WIDTH WINDOW_GPU_WIDTH
#endif
#include "lib/common.h"

#define BOTH(a, b) ((a) & (b))
#define UNROLLED _Pragma("unroll")
#define FOR_AXES(axis)                                                                             \
    UNROLLED                                                                                       \
        for (int axis = WINDOW_AXES - 1; axis >= 0; axis--)
#define FOR_ELEMENTS(k)                                                                            \
    UNROLLED                                                                                       \
        for (int k = 0; k < WIDTH; k++)
#define FOR_COUNT(i, count) _Pragma("unroll 1") for (int i = 0; i < (count); i++)

/* ---- A work-item's share ---- */

typedef struct {
    int first_channel, channels;
    int points; /* that are left */
    int phase[WINDOW_AXES];
    uvec at[WINDOW_AXES];
    uint step[WINDOW_AXES]; /* WIDTH points, as coordinates */
} share;

/* False if there is nothing to do. */
INLINE bool find_share(share *mine, const struct windows *w)
{
    uint item = global_id();
    FOR_AXES (axis) {
        mine->phase[axis] = item % w->phases[axis];
        item /= w->phases[axis];
    }
    const uint block = item / w->spans, first = item % w->spans * w->span;
    if (block > (w->channels - 1) / WIDTH)
        return false;
    mine->first_channel = block * WIDTH;
    mine->channels = min(WIDTH, w->channels - mine->first_channel);
    mine->points = min(w->span, w->points - (int)first);

    uvec point = first + as_uvec(IOTA);
    uint step = WIDTH;
    FOR_AXES (axis) {
        const uint size = w->grid[axis];
        mine->at[axis] = axis > 0 ? point % size : point;
        mine->step[axis] = axis > 0 ? step % size : step;
        point /= size;
        step /= size;
    }
    return true;
}

/* The carry is a sign bit, because Oclgrind miscounts when a comparison of vectors is added. */
INLINE void next_points(share *mine, const struct windows *w)
{
    uvec carry = 0;
    FOR_AXES (axis) {
        const uint size = w->grid[axis];
        mine->at[axis] += mine->step[axis] + carry;
        carry = axis > 0 ? (size - 1 - mine->at[axis]) >> 31 : 0;
        mine->at[axis] -= -carry & size;
    }
    mine->points -= WIDTH;
}

#define FOR_POINTS(mine, w) for (; mine.points > 0; next_points(&mine, &w))

/* Where the share's channels start. */
typedef struct {
    int count, at[WIDTH];
    bool adjacent; /* a whole block, side by side in memory */
} block;

/* Not a return value: inlining that leaves an intrinsic behind that Oclgrind lacks. */
INLINE void find_block(block *channels, const share *mine, const struct windows *w,
                       const struct side *side)
{
    channels->count = mine->channels;
    int group = mine->first_channel / w->channels_per_group;
    int channel = mine->first_channel % w->channels_per_group;
    channels->adjacent = side->channel_stride == 1 && channel + WIDTH <= w->channels_per_group;
    FOR_COUNT (c, channels->count) {
        channels->at[c] = group * side->group_stride + channel * side->channel_stride;
        if (++channel == w->channels_per_group) {
            channel = 0;
            group++;
        }
    }
}

/* ---- Taps ---- */

/* Along one axis: the taps from `first`, `step` apart, and how far each leads from a point. */
typedef struct {
    int first, step, count;
    uint shift, shift_step;
} tap_range;

/* Keeps the taps for which phase + padding - tap * dilation is a multiple of the stride. */
INLINE void keep_phase(tap_range *taps, const struct windows *w, int axis, int phase)
{
    const int stride = w->stride[axis], dilation = w->dilation[axis];
    int divisor = stride; /* becomes their greatest common one */
    for (int rest = dilation, next; rest > 0; divisor = rest, rest = next)
        next = divisor % rest;

    const int from = phase + w->padding[axis], step = stride / divisor;
    const int end = min(step, w->taps[axis]);
    int first = dilation == 1 && from >= 0 ? from % stride : 0;
    while (first < end && (from - first * dilation) % stride != 0)
        first++;
    taps->first = first;
    taps->step = step;
    taps->count = first < end ? (taps->count - 1 - first) / step + 1 : 0;
    taps->shift = first < end ? (from - first * dilation) / stride : 0;
    taps->shift_step = -(dilation / divisor);
}

/* A range for each spatial axis: all taps, or backward those of the share's phase. */
INLINE void find_taps(tap_range *taps, const share *mine, const struct windows *w, bool backward)
{
#pragma unroll
    for (int axis = 1; axis < WINDOW_AXES; axis++) {
        const tap_range all = {0, 1, w->taps[axis], -w->padding[axis], w->dilation[axis]};
        taps[axis - 1] = all;
        if (backward)
            keep_phase(&taps[axis - 1], w, axis, mine->phase[axis]);
    }
}

/* Starts a kernel whose parameter is named `w`. Returns if there is nothing to do, else declares
 * the share `mine`, its `taps`, and the blocks that it reads `from` and writes `to`. */
#define BEGIN_SHARE(backward)                                                                      \
    share mine;                                                                                    \
    block from, to;                                                                                \
    tap_range taps[WINDOW_AXES - 1];                                                               \
    if (!find_share(&mine, &w))                                                                    \
        return;                                                                                    \
    find_block(&from, &mine, &w, backward ? &w.positions : &w.image);                              \
    find_block(&to, &mine, &w, backward ? &w.image : &w.positions);                                \
    find_taps(taps, &mine, &w, backward)

/* Within FOR_TAPS, TAP_NUMBER counts through the whole window in row-major order. */
#define FOR_TAPS(taps)                                                                             \
    FOR_COUNT (z, taps[0].count)                                                                   \
        FOR_COUNT (y, taps[1].count)                                                               \
            FOR_COUNT (x, taps[2].count)
#define TAP_(range, i) (range.first + i * range.step)
#define SHIFT_(range, i) (range.shift + i * range.shift_step)
#define TAP_NUMBER(w, taps)                                                                        \
    ((TAP_(taps[0], z) * w.taps[2] + TAP_(taps[1], y)) * w.taps[3] + TAP_(taps[2], x))
#define TAP_SHIFT(taps) ((uint4)(0, SHIFT_(taps[0], z), SHIFT_(taps[1], y), SHIFT_(taps[2], x)))

/* ---- From points to elements ---- */

typedef struct {
    uvec at[WINDOW_AXES], offset;
    bool consecutive;
} anchor;

/* The share's points on one side, `stride` apart unless that is NULL. */
INLINE anchor anchor_on(const struct side *side, const share *mine, const int *stride)
{
    anchor a;
    a.offset = 0;
    FOR_AXES (axis) {
        a.at[axis] = stride ? mine->at[axis] * (uint)stride[axis] : mine->at[axis];
        a.offset += a.at[axis] * (uint)side->stride[axis];
    }
    const ivec in_line = a.offset - as_uvec(IOTA) == a.offset.s0;
    a.consecutive = REDUCE(BOTH, in_line);
    return a;
}

typedef struct {
    uvec offset;
    ivec inside;
    bool as_vector; /* a whole vector at the first offset holds them, and is safe to read */
} spots;

INLINE spots spots_at(const struct side *side, const anchor *a, uint4 shift)
{
    spots s;
    s.offset = a->offset + (shift.s1 * side->stride[1] + shift.s2 * side->stride[2] +
                            shift.s3 * side->stride[3]);
    s.inside = (a->at[0] < (uint)side->size[0]) & (a->at[1] + shift.s1 < (uint)side->size[1]) &
               (a->at[2] + shift.s2 < (uint)side->size[2]) &
               (a->at[3] + shift.s3 < (uint)side->size[3]);
    s.as_vector = a->consecutive && s.offset.s0 < (uint)max(side->reach - (WIDTH - 1), 0);
    return s;
}

INLINE spots own_positions(const struct windows *w, const share *mine)
{
    const anchor a = anchor_on(&w->positions, mine, 0);
    return spots_at(&w->positions, &a, 0);
}

INLINE spots own_elements(const struct windows *w, const share *mine)
{
    const anchor a = anchor_on(&w->image, mine, w->stride);
    return spots_at(&w->image, &a, (uint4)(0, mine->phase[1], mine->phase[2], mine->phase[3]));
}

/* ---- A vector for each channel of a block, from and to a float tensor ---- */

/* Planes are often too short for a CPU's own prefetching, so this asks for the same spots in the
 * next image. */
INLINE void fetch_ahead(tensor t, const struct side *side, const block *channels, const spots *s)
{
    FOR_COUNT (c, channels->count)
        prefetch_element(t, s->offset.s0 + side->stride[0] + channels->at[c]);
}

#define AS_IT_IS(v, dtype) (v)

#define LOAD_BLOCK(type, widen)                                                                    \
    if (s->as_vector) {                                                                            \
        const global type *from = ELEMENTS(t, type) + s->offset.s0;                                \
        FOR_COUNT (c, channels->count)                                                             \
            values[c] = s->inside                                                                  \
                            ? widen(LOAD_VECTOR(type, WIDTH, from + channels->at[c]), t.dtype)     \
                            : 0.0f;                                                                \
    } else {                                                                                       \
        uint offsets[WIDTH];                                                                       \
        WIDE(vstore)(s->offset & as_uvec(s->inside), 0, offsets);                                  \
        FOR_COUNT (c, channels->count) {                                                           \
            const global type *from = ELEMENTS(t, type) + channels->at[c];                         \
            type elements[WIDTH];                                                                  \
            FOR_ELEMENTS (k)                                                                       \
                elements[k] = from[offsets[k]];                                                    \
            values[c] = s->inside ? widen(WIDE(vload)(0, elements), t.dtype) : 0.0f;               \
        }                                                                                          \
    }

/* Spots outside the tensor give zero. */
INLINE void load_block(vec *values, tensor t, const block *channels, const spots *s)
{
    if (t.dtype == F32) {
        LOAD_BLOCK(float, AS_IT_IS)
    } else {
        LOAD_BLOCK(ushort, widen16)
    }
}

#define STORE_BLOCK(type, narrow)                                                                  \
    if (whole && s->as_vector) {                                                                   \
        global type *to = ELEMENTS(t, type) + s->offset.s0;                                        \
        FOR_COUNT (c, channels->count)                                                             \
            STORE_VECTOR(type, WIDTH, to + channels->at[c], narrow(values[c], t.dtype));           \
    } else {                                                                                       \
        int offsets[WIDTH];                                                                        \
        WIDE(vstore)(as_ivec(s->offset) | ~s->inside, 0, offsets);                                 \
        FOR_COUNT (c, channels->count) {                                                           \
            global type *to = ELEMENTS(t, type) + channels->at[c];                                 \
            type elements[WIDTH];                                                                  \
            WIDE(vstore)(narrow(values[c], t.dtype), 0, elements);                                 \
            FOR_ELEMENTS (k)                                                                       \
                if (whole || offsets[k] >= 0)                                                      \
                    to[offsets[k]] = elements[k];                                                  \
        }                                                                                          \
    }

/* Spots outside the tensor are left out. */
INLINE void store_block(const vec *values, tensor t, const block *channels, const spots *s)
{
    const bool whole = REDUCE(BOTH, s->inside);
    if (t.dtype == F32) {
        STORE_BLOCK(float, AS_IT_IS)
    } else {
        FOR_COUNT (c, channels->count)
            note_overflow(t, s->inside ? values[c] : 0.0f, WIDTH);
        STORE_BLOCK(ushort, narrow16)
    }
}

/* Starts a block of sums from what `t` holds if accumulating, else from zero. Unlike load_block it
 * reads no element but its own, since other work-items are writing theirs. */
INLINE void start_sums(vec *sums, tensor t, const block *channels, const spots *s, bool accumulate)
{
    FOR_ELEMENTS (c)
        sums[c] = 0.0f;
    if (!accumulate)
        return;
    const ivec marked = as_ivec(s->offset) | ~s->inside;
    const int any_inside = REDUCE(max, marked);
    const spots own = {as_uvec(s->inside ? marked : any_inside), (ivec)-1,
                       s->as_vector && REDUCE(BOTH, s->inside)};
    if (any_inside >= 0)
        load_block(sums, t, channels, &own);
}

#endif
