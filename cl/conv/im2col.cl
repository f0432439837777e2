/* Either side of a convolution's products: images to columns, and columns back to images. The
 * columns have an element for each channel, tap and position; their taps lie `tap_stride` apart. */
#include "conv/window.h"

/* Stores each point's channels as one vector. Dealing a block's elements into evens and odds once
 * for each bit of an index transposes it. */
INLINE void store_transposed(const vec *values, global float *to, const spots *s)
{
    vec rows[WIDTH], dealt[WIDTH];
    FOR_ELEMENTS (k)
        rows[k] = values[k];
#pragma unroll
    for (int bit = 1; bit < WIDTH; bit *= 2) {
        FOR_ELEMENTS (k) {
            const vec a = rows[2 * k % WIDTH], b = rows[2 * k % WIDTH + 1];
            dealt[k] = k < WIDTH / 2 ? (vec)(a.even, b.even) : (vec)(a.odd, b.odd);
        }
        FOR_ELEMENTS (k)
            rows[k] = dealt[k];
    }
    int offsets[WIDTH];
    WIDE(vstore)(as_ivec(s->offset) | ~s->inside, 0, offsets);
    FOR_ELEMENTS (k)
        if (offsets[k] >= 0)
            STORE_VECTOR(float, WIDTH, to + offsets[k], rows[k]);
}

kernel void im2col(struct windows w, TENSOR(image), TENSOR(columns), int tap_stride)
{
    OPEN(image);
    OPEN(columns);
    BEGIN_SHARE(false);

    FOR_POINTS (mine, w) {
        const anchor corner = anchor_on(&w.image, &mine, w.stride);
        const spots positions = own_positions(&w, &mine);
        FOR_TAPS (taps) {
            const spots touched = spots_at(&w.image, &corner, TAP_SHIFT(taps));
            const tensor row = advance(columns, TAP_NUMBER(w, taps) * tap_stride);
            vec values[WIDTH];
            if (x == 0)
                fetch_ahead(image, &w.image, &from, &touched);
            load_block(values, image, &from, &touched);
            if (to.adjacent && row.dtype == F32)
                store_transposed(values, ELEMENTS(row, float) + to.at[0], &positions);
            else
                store_block(values, row, &to, &positions);
        }
    }
}

/* Each element of the image is the sum of the columns' elements that touch it, plus
 * what it held if accumulating, rounded once. */
kernel void col2im(struct windows w, TENSOR(image), TENSOR(columns), int tap_stride, int accumulate)
{
    OPEN(image);
    OPEN(columns);
    BEGIN_SHARE(true);

    FOR_POINTS (mine, w) {
        const anchor nearest = anchor_on(&w.positions, &mine, 0);
        const spots elements = own_elements(&w, &mine);
        vec sums[WIDTH], terms[WIDTH];
        fetch_ahead(image, &w.image, &to, &elements);
        start_sums(sums, image, &to, &elements, accumulate);
        FOR_TAPS (taps) {
            const spots positions = spots_at(&w.positions, &nearest, TAP_SHIFT(taps));
            load_block(terms, advance(columns, TAP_NUMBER(w, taps) * tap_stride), &from,
                       &positions);
            FOR_COUNT (c, mine.channels)
                sums[c] += terms[c];
        }
        store_block(sums, image, &to, &elements);
    }
}
