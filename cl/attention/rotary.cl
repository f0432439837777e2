/* Rotary position embeddings. Angles are fp32 whatever the tensors' types. */
#include "lib/common.h"
#include "lib/layout.h"

/* The cosine and sine of position * frequency, each [count][pairs]. Without `frequencies`, that of
 * pair i is base^(-i / pairs). */
kernel void rotary_angles(global float *cosines, global float *sines, TENSOR(positions),
                          TENSOR(frequencies), int count, int pairs, float base)
{
    OPEN(positions);
    OPEN(frequencies);
    const int position = global_id() / pairs, pair = global_id() - position * pairs;
    if (position >= count)
        return;
    const float frequency =
        present(frequencies) ? load1(frequencies, pair) : 1.0f / pow(base, (float)pair / pairs);
    const float angle = load1(positions, position) * frequency;
    cosines[global_id()] = cos(angle);
    sines[global_id()] = sin(angle);
}

/* The layout walks the first element of each pair, and its second lies a gap further on. A
 * `direction` of -1 turns them back. */
kernel void rotary_turn(struct layout layout, TENSOR(out), TENSOR(in), TENSOR(cosines),
                        TENSOR(sines), int out_gap, int in_gap, float direction)
{
    OPEN(out);
    OPEN(in);
    OPEN(cosines);
    OPEN(sines);
    const row_span at = locate_span(&layout, global_id());
    FOR_VECTORS (i, n, at.begin, at.end) {
        const vec a = LOAD_OPERAND(1, in), b = LOAD_OPERAND(1, advance(in, in_gap));
        const vec cosine = LOAD_OPERAND(2, cosines), sine = LOAD_OPERAND(2, sines) * direction;
        STORE_OPERAND(0, out, a * cosine - b * sine);
        STORE_OPERAND(0, advance(out, out_gap), b * cosine + a * sine);
    }
}
