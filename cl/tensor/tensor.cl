/* Copying, converting and filling. */
#include "lib/common.h"
#include "lib/layout.h"
#include "lib/random.h"

/* out = in, or out += in. With a factor, `in` is multiplied and then clipped first. */
kernel void tensor_convert(struct layout layout, TENSOR(out), TENSOR(in), TENSOR(factor),
                           float limit, int accumulate)
{
    OPEN(out);
    OPEN(in);
    OPEN(factor);
    const row_span at = locate_span(&layout, global_id());
    FOR_VECTORS (i, n, at.begin, at.end) {
        vec v = LOAD_OPERAND(1, in);
        if (present(factor))
            v = clip_magnitude(v * ELEMENTS(factor, float)[0], limit);
        if (accumulate)
            v += LOAD_OPERAND(0, out);
        STORE_OPERAND(0, out, v);
    }
}

/* Between tensors of one type, bit for bit: fp32 cannot hold every i32. */
kernel void tensor_move(struct layout layout, TENSOR(out), TENSOR(in))
{
    OPEN(out);
    OPEN(in);
    const row_span at = locate_span(&layout, global_id());
    const int size = clamp_element_size(in.dtype);
    FOR_VECTORS (i, n, at.begin, at.end) {
        int to = at.row[0] + i * layout.step[0], from = at.row[1] + i * layout.step[1];
        const bool whole = n == WIDTH && layout.step[0] == 1 && layout.step[1] == 1;
        if (whole && size == 4) {
            STORE_VECTOR(uint, WIDTH, ELEMENTS(out, uint) + to,
                         LOAD_VECTOR(uint, WIDTH, ELEMENTS(in, uint) + from));
        } else if (whole && size == 2) {
            STORE_VECTOR(ushort, WIDTH, ELEMENTS(out, ushort) + to,
                         LOAD_VECTOR(ushort, WIDTH, ELEMENTS(in, ushort) + from));
        } else {
#pragma unroll 1
            for (int k = 0; k < n; k++, to += layout.step[0], from += layout.step[1]) {
                if (size == 4)
                    ELEMENTS(out, uint)[to] = ELEMENTS(in, uint)[from];
                else if (size == 2)
                    ELEMENTS(out, ushort)[to] = ELEMENTS(in, ushort)[from];
                else
                    out.data[to] = in.data[from];
            }
        }
    }
}

kernel void tensor_fill(struct layout layout, TENSOR(out), float value, int exact_integer)
{
    OPEN(out);
    const row_span at = locate_span(&layout, global_id());
    if (out.dtype == I32) {
        for (int i = at.begin; i < at.end; i++)
            ELEMENTS(out, int)[at.row[0] + i * layout.step[0]] = exact_integer;
        return;
    }
    FOR_VECTORS (i, n, at.begin, at.end)
        STORE_OPERAND(0, out, (vec)value);
}

/* out = offset + spread * (a number that is uniform in [0, 1), or standard normal). */
kernel void tensor_random(TENSOR(out), int count, struct draw draw, int normal, float offset,
                          float spread)
{
    OPEN(out);
    FOR_VECTORS (i, n, SPAN_BEGIN, SPAN_END(count)) {
        const random_words words = random_at(draw, i);
        vec v = unit_interval(words.first);
        if (normal) /* Box and Muller */
            v = sqrt(-2.0f * log(1.0f - v)) * cos(2.0f * M_PI_F * unit_interval(words.second));
        store(out, i, n, offset + spread * v);
    }
}
