/* conv.cl's kernels for the usual case on a CPU: rows that are contiguous on both sides, a vector
 * long or more, and a stride of 1 along them. Each row of the columns is then written or read from
 * end to end, which the CPU's prefetching follows. A row's last vector overlaps the one before. */
#include "conv_types.h"
#define WIDTH WINDOW_CPU_WIDTH
#include "common.h"

#define FOR_ROW_VECTORS(x, length)                                                                 \
    for (int next = 0, x; x = min(next, (length)-WIDTH), next < (length); next += WIDTH)

/* A work-item takes one channel of `w->span` images. */
typedef struct {
    int channel, first_image, end_image;
} planes;

INLINE planes my_planes(const struct windows *w)
{
    const int channel = item_index() / w->spans, first = item_index() % w->spans * w->span;
    const planes mine = {channel, first, min(first + w->span, w->image.size[0])};
    return mine;
}

INLINE int channel_offset(const struct windows *w, const struct side *side, int channel)
{
    return channel / w->channels_per_group * side->group_stride +
           channel % w->channels_per_group * side->channel_stride;
}

static __attribute__((noinline)) void gather_inside(global uchar *data, int dtype, int row, int x,
                                                    int length, float *values)
{
    const tensor t = {data, dtype};
    for (int k = 0; k < WIDTH; k++)
        values[k] = (uint)x + k < (uint)length ? load1(t, row + x + k) : 0.0f;
}

/* Elements x on of the row that starts at `row`, with zeros beyond its ends. */
INLINE vec load_inside(tensor t, const struct side *side, int row, int x)
{
    const uint at = (uint)row + x;
    if (at <= (uint)(side->reach - WIDTH))
        return as_uvec(IOTA) + (uint)x < (uint)side->size[3] ? load(t, at, WIDTH) : (vec)0.0f;
    vec values;
    gather_inside(t.data, t.dtype, row, x, side->size[3], (float *)&values);
    return values;
}

INLINE void unfold_plane(global float *to, tensor from, const struct windows *w, int start,
                         int3 shift)
{
    const struct side *image = &w->image, *places = &w->places;
    for (int z = 0; z < places->size[1]; z++) {
        const uint from_z = z * w->stride[1] + shift.s0;
        FOR_ROW_VECTORS (x, places->size[3]) {
            global float *at = to + z * places->stride[1] + x;
            uint from_y = shift.s1;
            for (int y = places->size[2]; y > 0;
                 y--, from_y += w->stride[2], at += places->stride[2]) {
                vec v = 0.0f;
                if (from_z < image->size[1] && from_y < image->size[2])
                    v = load_inside(from, image,
                                    start + from_z * image->stride[1] + from_y * image->stride[2],
                                    x + shift.s2);
                STORE_VECTOR(float, WIDTH, at, v);
            }
        }
    }
}

kernel void conv_unfold_rows(struct windows w, TENSOR(image), TENSOR(columns), int tap_stride)
{
    OPEN(image);
    OPEN(columns);
    const planes mine = my_planes(&w);
    const tensor from = advance(image, channel_offset(&w, &w.image, mine.channel));
    global float *to = ELEMENTS(columns, float) + channel_offset(&w, &w.places, mine.channel);
    for (int tap = 0; tap < w.taps[1] * w.taps[2] * w.taps[3]; tap++, to += tap_stride) {
        const int3 at =
            (int3)(tap / w.taps[3] / w.taps[2], tap / w.taps[3] % w.taps[2], tap % w.taps[3]);
        const int3 shift = at * (int3)(w.dilation[1], w.dilation[2], w.dilation[3]) -
                           (int3)(w.padding[1], w.padding[2], w.padding[3]);
        for (int i = mine.first_image; i < mine.end_image; i++)
            unfold_plane(to + i * w.places.stride[0], from, &w, i * w.image.stride[0], shift);
    }
}

/* The place along an axis from which a tap touches `element`, or a number that is no place. */
INLINE uint place_of(const struct windows *w, int axis, int element, int tap)
{
    const int distance = element + w->padding[axis] - tap * w->dilation[axis];
    if (w->stride[axis] == 1)
        return distance;
    return distance % w->stride[axis] == 0 ? distance / w->stride[axis] : -1;
}

INLINE vec sum_taps(global float *columns, int tap_stride, const struct windows *w, int start,
                    int z, int y, int x)
{
    const struct side *places = &w->places;
    vec sum = 0.0f;
    for (int i = 0; i < w->taps[1]; i++) {
        const uint from_z = place_of(w, 1, z, i);
        for (int j = 0; j < w->taps[2] && from_z < places->size[1]; j++) {
            const uint from_y = place_of(w, 2, y, j);
            if (from_y >= places->size[2])
                continue;
            const int row = start + from_z * places->stride[1] + from_y * places->stride[2];
            global float *first = columns + (i * w->taps[2] + j) * w->taps[3] * tap_stride;
            for (int k = 0; k < w->taps[3]; k++) {
                const tensor from = {(global uchar *)(first + k * tap_stride), F32};
                sum += load_inside(from, places, row, x + w->padding[3] - k * w->dilation[3]);
            }
        }
    }
    return sum;
}

kernel void conv_fold_rows(struct windows w, TENSOR(image), TENSOR(columns), int tap_stride,
                           TENSOR(bias), int accumulate)
{
    OPEN(image);
    OPEN(columns);
    OPEN(bias);
    const planes mine = my_planes(&w);
    const tensor to = advance(image, channel_offset(&w, &w.image, mine.channel));
    global float *from = ELEMENTS(columns, float) + channel_offset(&w, &w.places, mine.channel);
    const float added = present(bias) ? load1(bias, mine.channel) : 0.0f;
    for (int i = mine.first_image; i < mine.end_image; i++) {
        for (int z = 0; z < w.image.size[1]; z++) {
            for (int y = 0; y < w.image.size[2]; y++) {
                const int row =
                    i * w.image.stride[0] + z * w.image.stride[1] + y * w.image.stride[2];
                FOR_ROW_VECTORS (x, w.image.size[3]) {
                    vec v = sum_taps(from, tap_stride, &w, i * w.places.stride[0], z, y, x) + added;
                    if (accumulate) /* but not twice where vectors overlap */
                        v = load(to, row + x, WIDTH) + (IOTA < next - x ? (vec)0.0f : v);
                    store(to, row + x, WIDTH, v);
                }
            }
        }
    }
}
