/* conv.cl's kernels for the usual case on a CPU: a stride of 1 along rows that are a vector long or
 * more. A work-item takes one channel of `span` images. A row's last vector overlaps the one
 * before.
 */
#include "strips.h"

#define FOR_ROW_VECTORS(x, length)                                                                 \
    for (int next = 0, x; x = min(next, (length)-WIDTH), next < (length); next += WIDTH)

/* Declares the work-item's `channel` and `images`. */
#define BEGIN_PLANES                                                                               \
    const int channel = item_index() / w.spans, first_image = item_index() % w.spans * w.span;     \
    const range images = {first_image, min(first_image + w.span, w.image.size[0])}

INLINE tensor channel_of(tensor t, const struct windows *w, const struct side *side, int channel)
{
    return advance(t, channel / w->channels_per_group * side->group_stride +
                          channel % w->channels_per_group * side->channel_stride);
}

kernel void conv_unfold_strips(struct windows w, TENSOR(image), TENSOR(columns), int tap_stride)
{
    OPEN(image);
    OPEN(columns);
    BEGIN_PLANES;
    const tensor from = channel_of(image, &w, &w.image, channel);
    const tensor to = channel_of(columns, &w, &w.places, channel);
    FOR_SHIFTS (w) {
        FOR_RANGE (n, images) {
            FOR_STRIP_ROWS (w.places) {
                const long row =
                    row_at(&w.places, n * w.places.stride[0], z, top) + tap * tap_stride;
                FOR_ROW_VECTORS (x, w.places.size[3]) {
                    vec strip[STRIP_ROWS];
                    range touched;
                    load_touched(strip, &touched, from, &w, n * w.image.stride[0], z, top, rows,
                                 x + dx, dz, dy);
                    for (int r = 0; r < touched.first; r++)
                        strip[r] = 0.0f;
                    for (int r = touched.end; r < rows; r++)
                        strip[r] = 0.0f;
                    store_strip(strip, to.data, to.dtype, row + x, w.places.stride[2], rows,
                                INT_MAX);
                }
            }
        }
    }
}

kernel void conv_fold_strips(struct windows w, TENSOR(image), TENSOR(columns), int tap_stride,
                             int accumulate)
{
    OPEN(image);
    OPEN(columns);
    BEGIN_PLANES;
    const tensor to = channel_of(image, &w, &w.image, channel);
    const tensor first_tap = channel_of(columns, &w, &w.places, channel);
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
                    find_sources(&found, &w, n * w.places.stride[0], z, top, rows, dz, dy);
                    LOAD_SOURCES(terms, from, found, x - dx);
                    for (int r = 0; r < found.count; r++)
                        sums[found.first + r * w.stride[2]] += terms[r];
                }
                if (accumulate) { /* but not twice where vectors overlap */
                    load_strip(terms, to.data, to.dtype, &w.image, row, w.image.stride[2], rows, x);
                    for (int r = 0; r < rows; r++)
                        sums[r] = IOTA < next - x ? terms[r] : terms[r] + sums[r];
                }
                store_strip(sums, to.data, to.dtype, row + x, w.image.stride[2], rows, INT_MAX);
            }
        }
    }
}
