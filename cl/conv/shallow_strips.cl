/* Convolutions on a CPU in which each output has only a few terms, as in a network's first layer.
 * As matrix products these would be mostly padding and copying. A work-item takes a band of rows of
 * one image and group, for all outputs. Weights are fp32 [groups][outputs][inputs, taps]. */
#include "conv/strips.h"

#define FOR_FOUR(r) _Pragma("unroll") for (int r = 0; r < 4; r++)

typedef struct {
    int image, group, z, top, rows, terms;
    long first_place; /* where its first row starts, within a channel */
} band;

INLINE void locate_band(band *mine, const struct windows *w)
{
    const int groups = w->channels / w->channels_per_group;
    const int bands = (w->positions.size[2] + SHALLOW_ROWS - 1) / SHALLOW_ROWS;
    const int layer = global_id() / groups / bands;
    mine->group = global_id() % groups;
    mine->top = global_id() / groups % bands * SHALLOW_ROWS;
    mine->rows = min(SHALLOW_ROWS, w->positions.size[2] - mine->top);
    mine->z = layer % w->positions.size[1];
    mine->image = layer / w->positions.size[1];
    mine->terms = w->channels_per_group * w->taps[1] * w->taps[2] * w->taps[3];
    mine->first_place =
        row_at(&w->positions, mine->image * w->positions.stride[0], mine->z, mine->top);
}

INLINE tensor output_of(tensor t, const struct windows *w, const band *mine, int output)
{
    return advance(t,
                   mine->group * w->positions.group_stride + output * w->positions.channel_stride);
}

/* terms[input, tap] = what that tap touches from the strip at x, and zeros in all other rows. */
INLINE void load_terms(vec *terms, tensor image, const struct windows *w, const band *mine, int x)
{
    for (int input = 0; input < w->channels_per_group; input++) {
        const tensor from =
            channel_of(image, w, &w->image, mine->group * w->channels_per_group + input);
        FOR_SHIFTS ((*w)) {
            range touched;
            load_touched(terms, &touched, from, w, mine->image * w->image.stride[0], mine->z,
                         mine->top, mine->rows, x + dx, dz, dy);
            zero_untouched(terms, touched, SHALLOW_ROWS);
            terms += SHALLOW_ROWS;
        }
    }
}

kernel void conv_shallow_forward(struct windows w, TENSOR(out), TENSOR(image), int outputs,
                                 global const float *weights, TENSOR(bias))
{
    OPEN(out);
    OPEN(image);
    OPEN(bias);
    band mine;
    locate_band(&mine, &w);
    FOR_ROW_VECTORS (x, w.positions.size[3]) {
        vec terms[SHALLOW_TERMS * SHALLOW_ROWS], results[2][SHALLOW_ROWS];
        load_terms(terms, image, &w, &mine, x);

        /* Two outputs by four rows keep the multipliers busy. */
        for (int output = 0; output < outputs; output += 2) {
            const int pair = min(2, outputs - output), first = mine.group * outputs + output;
            const global float *of_first = weights + first * mine.terms;
            const global float *of_second = of_first + (pair - 1) * mine.terms;
            const float first_bias = present(bias) ? load1(bias, first) : 0.0f;
            const float second_bias = present(bias) ? load1(bias, first + pair - 1) : 0.0f;
            for (int top = 0; top < mine.rows; top += 4) {
                vec sums[2][4];
                FOR_FOUR (r)
                    sums[0][r] = sums[1][r] = 0.0f;
                for (int term = 0; term < mine.terms; term++) {
                    FOR_FOUR (r) {
                        sums[0][r] += terms[term * SHALLOW_ROWS + top + r] * of_first[term];
                        sums[1][r] += terms[term * SHALLOW_ROWS + top + r] * of_second[term];
                    }
                }
                FOR_FOUR (r) {
                    results[0][top + r] = sums[0][r] + first_bias;
                    results[1][top + r] = sums[1][r] + second_bias;
                }
            }
            for (int k = 0; k < pair; k++)
                store_strip(results[k], PARTS(output_of(out, &w, &mine, output + k)),
                            mine.first_place + x, w.positions.stride[2], mine.rows, INT_MAX);
        }
    }
}

/* parts is [bands][groups][outputs][inputs, taps]: each band's share of the weights' gradient. */
kernel void conv_shallow_weight_parts(struct windows w, TENSOR(grad), TENSOR(image), int outputs,
                                      global float *parts)
{
    OPEN(grad);
    OPEN(image);
    band mine;
    locate_band(&mine, &w);
    parts += global_id() * outputs * mine.terms;
    FOR_ROW_VECTORS (x, w.positions.size[3]) {
        vec terms[SHALLOW_TERMS * SHALLOW_ROWS], grads[SHALLOW_ROWS];
        load_terms(terms, image, &w, &mine, x);
        zero_untouched(grads, (range){0, mine.rows}, SHALLOW_ROWS);
        const ivec counted = IOTA < next - x; /* with the vector before, where they overlap */

        for (int output = 0; output < outputs; output++) {
            load_strip(grads, output_of(grad, &w, &mine, output).data, grad.dtype, &w.positions,
                       mine.first_place, w.positions.stride[2], mine.rows, x);
            for (int term = 0; term < mine.terms; term++) {
                vec sums[4] = {0.0f, 0.0f, 0.0f, 0.0f};
#pragma unroll
                for (int r = 0; r < SHALLOW_ROWS; r++)
                    sums[r % 4] += grads[r] * terms[term * SHALLOW_ROWS + r];
                const float sum =
                    vec_sum(counted ? 0.0f : (sums[0] + sums[1]) + (sums[2] + sums[3]));
                global float *part = parts + output * mine.terms + term;
                *part = next == 0 ? sum : *part + sum;
            }
        }
    }
}
