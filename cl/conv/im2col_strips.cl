/* im2col.cl's kernels for the usual case on a CPU: a stride of 1 along rows that are a vector long
 * or more, and for im2col also a stride of 2. A work-item takes one channel of `span` images. */
#include "conv/strips.h"

/* Declares the work-item's `channel` and `images`. */
#define BEGIN_PLANES                                                                               \
    const int channel = global_id() / w.spans, first_image = global_id() % w.spans * w.span;       \
    const range images = {first_image, min(first_image + w.span, w.image.size[0])}

/* Straight to fp32 columns, for a constant type of the image. */
INLINE void copy_strip(global float *to, int to_step, int rows, range touched, tensor from,
                       long from_step, ivec inside)
{
    for (int r = 0; r < rows; r++, to += to_step) {
        uvec bits = 0;
        if (r >= touched.first && r < touched.end)
            bits = as_uvec(load(from, (r - touched.first) * from_step, WIDTH)) & as_uvec(inside);
        STORE_VECTOR(float, WIDTH, to, as_vec(bits));
    }
}

/* The same between tensors of one 16-bit type. */
INLINE void copy_strip16(global ushort *to, int to_step, int rows, range touched,
                         const global ushort *from, long from_step, ivec inside)
{
    const vec16 mask = WIDE(convert_ushort)(as_uvec(inside));
    for (int r = 0; r < rows; r++, to += to_step) {
        vec16 bits = 0;
        if (r >= touched.first && r < touched.end)
            bits = LOAD_VECTOR(ushort, WIDTH, from + (r - touched.first) * from_step) & mask;
        STORE_VECTOR(ushort, WIDTH, to, bits);
    }
}

/* strip[r] = every second element from x on of the row at `row + r * step`, and zeros beyond its
 * ends. */
INLINE void load_even(vec *strip, tensor t, const struct side *side, long row, long step, int count,
                      int x)
{
    const ivec inside = inside_row(side, x, 2);
    long at = row + x;
    for (int r = 0; r < count; r++, at += step) {
        if (at >= 0 && at + 2 * WIDTH <= side->reach) {
            strip[r] =
                inside ? (vec)(load(t, at, WIDTH).even, load(t, at + WIDTH, WIDTH).even) : 0.0f;
            continue;
        }
#pragma unroll 1
        for (int k = 0; k < WIDTH; k++)
            ((float *)&strip[r])[k] =
                (uint)x + 2 * k < (uint)side->size[3] ? load1(t, at + 2 * k) : 0.0f;
    }
}

kernel void im2col_strips(struct windows w, TENSOR(image), TENSOR(columns), int tap_stride)
{
    OPEN(image);
    OPEN(columns);
    BEGIN_PLANES;
    const tensor from = channel_of(image, &w, &w.image, channel);
    const tensor to = channel_of(columns, &w, &w.positions, channel);
    FOR_SHIFTS (w) {
        FOR_RANGE (n, images) {
            FOR_STRIP_ROWS (w.positions) {
                const long row =
                    row_at(&w.positions, n * w.positions.stride[0], z, top) + tap * tap_stride;
                range touched;
                const long source =
                    find_touched(&touched, &w, n * w.image.stride[0], z, top, rows, dz, dy);
                const long step = touched_row_step(&w);
                const int count = touched.end - touched.first;
                FOR_ROW_VECTORS (x, w.positions.size[3]) {
                    const bool whole =
                        w.stride[3] == 1 && within_reach(&w.image, source + x + dx, step, count);
                    if (whole && to.dtype == F32) {
                        WITH_FLOAT_TYPE(type, from.dtype,
                                        copy_strip(ELEMENTS(to, float) + row + x,
                                                   w.positions.stride[2], rows, touched,
                                                   advance(as_type(from, type), source + x + dx),
                                                   step, inside_row(&w.image, x + dx, 1)));
                        continue;
                    }
                    if (whole && to.dtype == from.dtype) {
                        copy_strip16(ELEMENTS(to, ushort) + row + x, w.positions.stride[2], rows,
                                     touched, ELEMENTS(from, ushort) + source + x + dx, step,
                                     inside_row(&w.image, x + dx, 1));
                        continue;
                    }
                    vec strip[STRIP_ROWS];
                    if (w.stride[3] == 1)
                        load_strip(strip + touched.first, from.data, from.dtype, &w.image, source,
                                   step, count, x + dx);
                    else
                        WITH_FLOAT_TYPE(type, from.dtype,
                                        load_even(strip + touched.first, as_type(from, type),
                                                  &w.image, source, step, count, 2 * x + dx));
                    zero_untouched(strip, touched, rows);
                    store_strip(strip, PARTS(to), row + x, w.positions.stride[2], rows, INT_MAX);
                }
            }
        }
    }
}

kernel void col2im_strips(struct windows w, TENSOR(image), TENSOR(columns), int tap_stride,
                          int accumulate)
{
    OPEN(image);
    OPEN(columns);
    BEGIN_PLANES;
    const tensor to = channel_of(image, &w, &w.image, channel);
    const tensor first_tap = channel_of(columns, &w, &w.positions, channel);
    FOR_RANGE (n, images) {
        FOR_STRIP_ROWS (w.image) {
            const long row = row_at(&w.image, n * w.image.stride[0], z, top);
            FOR_ROW_VECTORS (x, w.image.size[3]) {
                vec sums[STRIP_ROWS], terms[STRIP_ROWS];
                for (int r = 0; r < rows; r++)
                    sums[r] = 0.0f;
                FOR_SHIFTS (w) {
                    sources found;
                    const tensor from = advance(first_tap, tap * tap_stride);
                    find_sources(&found, &w, n * w.positions.stride[0], z, top, rows, dz, dy);
                    LOAD_SOURCES(terms, from, found, x - dx);
                    for (int r = 0; r < found.count; r++)
                        sums[found.first + r * w.stride[2]] += terms[r];
                }
                if (accumulate) { /* but not twice where vectors overlap */
                    load_strip(terms, to.data, to.dtype, &w.image, row, w.image.stride[2], rows, x);
                    for (int r = 0; r < rows; r++)
                        sums[r] = IOTA < next - x ? terms[r] : terms[r] + sums[r];
                }
                store_strip(sums, PARTS(to), row + x, w.image.stride[2], rows, INT_MAX);
            }
        }
    }
}
