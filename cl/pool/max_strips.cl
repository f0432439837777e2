/* Max pooling for the usual case on a CPU: contiguous tensors, and a stride of 2 along
 * rows. A work-item takes `span` whole planes. A row's last vector may run on into the next row, so
 * strips go from right to left, and the leftmost overwrites that. */
#include "conv/strips.h"

#define FOR_VECTORS_LEFTWARDS(x, length, width)                                                    \
    for (int x = ((length)-1) / (width) * (width); x >= 0; x -= (width))

INLINE int plane_size(const struct side *side)
{
    return side->size[1] * side->size[2] * side->size[3];
}

/* Declares the work-item's `planes`, and the `end` of what it writes on one side. */
#define BEGIN_PLANES(side)                                                                         \
    const range planes = {global_id() * w.span,                                                    \
                          min((global_id() + 1) * w.span, w.channels * w.image.size[0])};          \
    const int end = planes.end * plane_size(&side)

#define STORE_STRIP(strip, t, side, x)                                                             \
    store_strip(strip, PARTS(t), row_at(&side, plane *plane_size(&side), z, top) + (x),            \
                side.size[3], rows, end)

kernel void pool_forward_strips(struct windows w, TENSOR(image), TENSOR(out), TENSOR(argmax))
{
    OPEN(image);
    OPEN(out);
    OPEN(argmax);
    BEGIN_PLANES(w.positions);
    FOR_RANGE (plane, planes) {
        const int start = plane * plane_size(&w.image);
        FOR_STRIP_ROWS (w.positions) {
            FOR_VECTORS_LEFTWARDS (x, w.positions.size[3], WIDTH) {
                vec best[STRIP_ROWS], winners[STRIP_ROWS], low[STRIP_ROWS], high[STRIP_ROWS];
                for (int r = 0; r < rows; r++) {
                    best[r] = -INFINITY;
                    winners[r] = -1.0f;
                }
                FOR_SHIFTS (w) {
                    range touched;
                    load_touched(low, &touched, image, &w, start, z, top, rows, 2 * x + dx, dz, dy);
                    load_touched(high, &touched, image, &w, start, z, top, rows, 2 * x + dx + WIDTH,
                                 dz, dy);
                    const ivec inside = inside_row(&w.image, 2 * x + dx, 2);
                    FOR_RANGE (r, touched) {
                        const vec v = (vec)(low[r].even, high[r].even);
                        const ivec wins = inside & ((winners[r] < 0.0f) | (v > best[r]) | (v != v));
                        best[r] = wins ? v : best[r];
                        winners[r] = wins ? (vec)tap : winners[r];
                    }
                }
                STORE_STRIP(best, out, w.positions, x);
                if (present(argmax))
                    STORE_STRIP(winners, argmax, w.positions, x);
            }
        }
    }
}

#define ZIP(a, b) ((vec)(a.s0, b.s0, a.s1, b.s1, a.s2, b.s2, a.s3, b.s3))

kernel void pool_backward_strips(struct windows w, TENSOR(total), TENSOR(grad), TENSOR(argmax))
{
    OPEN(total);
    OPEN(grad);
    OPEN(argmax);
    BEGIN_PLANES(w.image);
    FOR_RANGE (plane, planes) {
        FOR_STRIP_ROWS (w.image) {
            FOR_VECTORS_LEFTWARDS (x, w.image.size[3], 2 * WIDTH) {
                vec sums[2][STRIP_ROWS], terms[STRIP_ROWS],
                    winners[STRIP_ROWS]; /* even, then odd */
                for (int r = 0; r < rows; r++)
                    sums[0][r] = sums[1][r] = 0.0f;
                FOR_SHIFTS (w) {
                    sources found;
                    find_sources(&found, &w, plane * plane_size(&w.positions), z, top, rows, dz,
                                 dy);
                    LOAD_SOURCES(terms, grad, found, (x - dx + 1) >> 1);
                    LOAD_SOURCES(winners, argmax, found, (x - dx + 1) >> 1);
                    for (int r = 0; r < found.count; r++)
                        sums[dx & 1][found.first + r * w.stride[2]] +=
                            winners[r] == (float)tap ? terms[r] : (vec)0.0f;
                }
                for (int r = 0; r < rows; r++) {
                    const vec even = sums[0][r], odd = sums[1][r];
                    sums[0][r] = ZIP(even.lo, odd.lo);
                    sums[1][r] = ZIP(even.hi, odd.hi);
                }
                if (x + WIDTH < w.image.size[3])
                    STORE_STRIP(sums[1], total, w.image, x + WIDTH);
                STORE_STRIP(sums[0], total, w.image, x);
            }
        }
    }
}

/* ---- The commonest case: 2 x 2 windows that tile the planes ----
 *
 * A work-item's planes are then one tall image. Here vectors go from left to right, and what one
 * writes past the end of its row is overwritten with the next row. `argmax` is fp16. */

/* Rows of positions, and where the tensors that are laid out like the image and the positions end.
 */
typedef struct {
    range rows;
    int width, image_end, positions_end;
    bool near_end;
} row_range;

INLINE int elements_left(const row_range *p, int at, int end)
{
    return p->near_end ? clamp(end - at, 0, WIDTH) : WIDTH;
}

/* Calls `function` for the work-item's rows. All but the last few take a fast path, with no
 * bounds check and a constant type. */
#define RUN_2X2(function, large, small)                                                            \
    BEGIN_PLANES(w.positions);                                                                     \
    const int width = w.positions.size[3],                                                         \
              first = planes.first * plane_size(&w.positions) / width;                             \
    const int last = end / width;                                                                  \
    const int plain = large.dtype == small.dtype ? max(first, last - WIDTH / width - 1) : first;   \
    const row_range most = {{first, plain}, width, 4 * end, end, false};                           \
    const row_range rest = {{plain, last}, width, 4 * end, end, true};                             \
    WITH_FLOAT_TYPE(type, large.dtype,                                                             \
                    function(&most, as_type(large, type), as_type(small, type), argmax));          \
    function(&rest, large, small, argmax)

INLINE void update_max(vec *best, vec *winner, vec v, float tap)
{
    const ivec wins = (v > *best) | (v != v);
    *best = wins ? v : *best;
    *winner = wins ? (vec)tap : *winner;
}

INLINE void forward_2x2(const row_range *p, tensor image, tensor out, tensor argmax)
{
    FOR_RANGE (row, p->rows) {
        for (int x = 0; x < p->width; x += WIDTH) {
            vec best = -INFINITY, winner = 0.0f;
#pragma unroll
            for (int down = 0; down < 2; down++) {
                const int at = 2 * ((2 * row + down) * p->width + x);
                const vec low = load(image, at, elements_left(p, at, p->image_end));
                const vec high =
                    load(image, at + WIDTH, elements_left(p, at + WIDTH, p->image_end));
                update_max(&best, &winner, (vec)(low.even, high.even), 2 * down);
                update_max(&best, &winner, (vec)(low.odd, high.odd), 2 * down + 1);
            }
            const int position = row * p->width + x,
                      n = elements_left(p, position, p->positions_end);
            store(out, position, n, best);
            if (present(argmax))
                store(as_type(argmax, F16), position, n, winner);
        }
    }
}

kernel void pool_forward_2x2(struct windows w, TENSOR(image), TENSOR(out), TENSOR(argmax))
{
    OPEN(image);
    OPEN(out);
    OPEN(argmax);
    RUN_2X2(forward_2x2, image, out);
}

INLINE void backward_2x2(const row_range *p, tensor total, tensor grad, tensor argmax)
{
    FOR_RANGE (row, p->rows) {
#pragma unroll
        for (int down = 0; down < 2; down++) {
            for (int x = 0; x < p->width; x += WIDTH) {
                const int position = row * p->width + x,
                          n = elements_left(p, position, p->positions_end);
                const vec term = load(grad, position, n);
                /* By its bits, or LLVM compares in fp16, an element at a time. */
                const uvec winner = as_uvec(load(as_type(argmax, F16), position, n));
                const vec even = winner == as_uint(2.0f * down) ? term : (vec)0.0f;
                const vec odd = winner == as_uint(2.0f * down + 1.0f) ? term : (vec)0.0f;
                const int at = 2 * ((2 * row + down) * p->width + x);
                store(total, at, elements_left(p, at, p->image_end), ZIP(even.lo, odd.lo));
                store(total, at + WIDTH, elements_left(p, at + WIDTH, p->image_end),
                      ZIP(even.hi, odd.hi));
            }
        }
    }
}

kernel void pool_backward_2x2(struct windows w, TENSOR(total), TENSOR(grad), TENSOR(argmax))
{
    OPEN(total);
    OPEN(grad);
    OPEN(argmax);
    RUN_2X2(backward_2x2, total, grad);
}
