/* Max and average pooling. `argmax` is laid out as the result is, and holds the number of the tap
 * that gave each maximum. */
#include "conv/window.h"
#include "pool/types.h"

/* What the sums of the windows at these positions are divided by. The limits are vectors because
 * Oclgrind's unsigned min and max go wrong with a scalar. */
INLINE vec window_sizes(const struct windows *w, const anchor *positions, uint4 shift, int kind)
{
    const uint shifts[] = {0, shift.s1, shift.s2, shift.s3};
    vec size = 1.0f;
#pragma unroll
    for (int axis = 1; axis < WINDOW_AXES; axis++) {
        const uint padding = w->padding[axis], left_out = kind == POOL_AVERAGE_INSIDE ? padding : 0;
        const uvec begin = (positions->at[axis] + shifts[axis]) * (uint)w->stride[axis];
        const uvec end =
            min(begin + (uint)w->taps[axis], (uvec)(w->image.size[axis] + 2 * padding - left_out));
        size *= convert_vec(as_ivec(end - max(begin, (uvec)left_out)));
    }
    return size;
}

kernel void pool_forward(struct windows w, TENSOR(image), TENSOR(out), TENSOR(argmax), int kind)
{
    OPEN(image);
    OPEN(out);
    OPEN(argmax);
    BEGIN_SHARE(false);

    FOR_POINTS (mine, w) {
        const anchor corner = anchor_on(&w.image, &mine, w.stride);
        vec results[WIDTH], winners[WIDTH], values[WIDTH];
        FOR_ELEMENTS (c) {
            results[c] = kind == POOL_MAX ? -INFINITY : 0.0f;
            winners[c] = -1.0f;
        }
        ivec untouched = -1;
        FOR_TAPS (taps) {
            const spots touched = spots_at(&w.image, &corner, TAP_SHIFT(taps));
            if (x == 0)
                fetch_ahead(image, &w.image, &from, &touched);
            load_block(values, image, &from, &touched);
            if (kind != POOL_MAX) {
                FOR_COUNT (c, mine.channels)
                    results[c] += values[c];
                continue;
            }
            const float tap = TAP_NUMBER(w, taps);
            FOR_COUNT (c, mine.channels) {
                const vec v = values[c];
                const ivec wins = touched.inside & (untouched | (v > results[c]) | (v != v));
                results[c] = wins ? v : results[c];
                winners[c] = wins ? tap : winners[c];
            }
            untouched &= ~touched.inside;
        }

        const anchor own = anchor_on(&w.positions, &mine, 0);
        const spots positions = spots_at(&w.positions, &own, 0);
        if (kind != POOL_MAX) {
            const vec sizes = window_sizes(&w, &own, 0, kind);
            FOR_COUNT (c, mine.channels)
                results[c] /= sizes;
        }
        store_block(results, out, &to, &positions);
        if (present(argmax))
            store_block(winners, argmax, &to, &positions);
    }
}

kernel void pool_backward(struct windows w, TENSOR(total), TENSOR(grad), TENSOR(argmax), int kind,
                          int accumulate)
{
    OPEN(total);
    OPEN(grad);
    OPEN(argmax);
    BEGIN_SHARE(true);

    FOR_POINTS (mine, w) {
        const anchor nearest = anchor_on(&w.positions, &mine, 0);
        const spots elements = own_elements(&w, &mine);
        vec sums[WIDTH], terms[WIDTH], winners[WIDTH];
        fetch_ahead(total, &w.image, &to, &elements);
        start_sums(sums, total, &to, &elements, accumulate);
        FOR_TAPS (taps) {
            const spots positions = spots_at(&w.positions, &nearest, TAP_SHIFT(taps));
            fetch_ahead(grad, &w.positions, &from, &positions);
            load_block(terms, grad, &from, &positions);
            if (kind == POOL_MAX) {
                const float tap = TAP_NUMBER(w, taps);
                load_block(winners, argmax, &from, &positions);
                FOR_COUNT (c, mine.channels)
                    sums[c] += winners[c] == tap ? terms[c] : 0.0f;
            } else {
                const vec sizes =
                    positions.inside ? window_sizes(&w, &nearest, TAP_SHIFT(taps), kind) : 1.0f;
                FOR_COUNT (c, mine.channels)
                    sums[c] += terms[c] / sizes;
            }
        }
        store_block(sums, total, &to, &elements);
    }
}
