/* Convolutions in which each channel is a group of its own. As matrix products these would be
 * nearly all padding. Weights are fp32 [channels][taps]. */
#include "conv/window.h"

INLINE int tap_count(const struct windows *w)
{
    return w->taps[1] * w->taps[2] * w->taps[3];
}

/* Forward gathers from the image to the positions. Backward it is the other way round. */
kernel void depthwise_gather(struct windows w, TENSOR(out), TENSOR(in), TENSOR(weight),
                             TENSOR(bias), int backward, int accumulate)
{
    OPEN(out);
    OPEN(in);
    OPEN(weight);
    OPEN(bias);
    BEGIN_SHARE(backward);
    const struct side source = backward ? w.positions : w.image;
    const global float *weights = ELEMENTS(weight, float) + mine.first_channel * tap_count(&w);

    FOR_POINTS (mine, w) {
        const anchor origin = anchor_on(&source, &mine, backward ? 0 : w.stride);
        const spots own = backward ? own_elements(&w, &mine) : own_positions(&w, &mine);
        vec sums[WIDTH], terms[WIDTH];
        start_sums(sums, out, &to, &own, accumulate);
        FOR_TAPS (taps) {
            const spots touched = spots_at(&source, &origin, TAP_SHIFT(taps));
            const global float *of_tap = weights + TAP_NUMBER(w, taps);
            const ivec counts = backward ? touched.inside : (ivec)-1; /* padding is a real zero */
            load_block(terms, in, &from, &touched);
            FOR_COUNT (c, mine.channels)
                sums[c] += counts ? terms[c] * of_tap[c * tap_count(&w)] : 0.0f;
        }
        if (present(bias))
            FOR_COUNT (c, mine.channels)
                sums[c] += load1(bias, mine.first_channel + c);
        store_block(sums, out, &to, &own);
    }
}

/* parts is [spans][channels][taps]: each span's share of the weights' gradient. */
kernel void depthwise_weight_parts(struct windows w, global float *parts, TENSOR(image),
                                   TENSOR(grad))
{
    OPEN(image);
    OPEN(grad);
    BEGIN_SHARE(false);
    const share all = mine;
    parts += (global_id() % w.spans * w.channels + all.first_channel) * tap_count(&w);

    FOR_TAPS (taps) {
        mine = all;
        vec sums[WIDTH], values[WIDTH], grads[WIDTH];
        FOR_ELEMENTS (c)
            sums[c] = 0.0f;
        FOR_POINTS (mine, w) {
            const anchor corner = anchor_on(&w.image, &mine, w.stride);
            const spots touched = spots_at(&w.image, &corner, TAP_SHIFT(taps));
            const spots positions = own_positions(&w, &mine);
            load_block(values, image, &from, &touched);
            load_block(grads, grad, &to, &positions);
            FOR_COUNT (c, mine.channels)
                sums[c] += values[c] * grads[c];
        }
        FOR_COUNT (c, mine.channels)
            parts[c * tap_count(&w) + TAP_NUMBER(w, taps)] = vec_sum(sums[c]);
    }
}
