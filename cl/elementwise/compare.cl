/* Comparisons, which give masks. */
#include "lib/common.h"
#include "lib/layout.h"

enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };
#define ORDER(a, b) ((a) < (b) ? LESS : (a) == (b) ? EQUAL : (a) > (b) ? GREATER : UNORDERED)

/* A float, because Oclgrind 21.10 gets the vector form of ORDER wrong. */
#define VERDICT(order) ((vec)(accepted & (order) ? 1.0f : 0.0f))

/* Element i, which is `value` in fp32, where integers past 2^24 cannot be told apart. */
INLINE long exact_integer(tensor t, int i, float value)
{
    return t.dtype == I32 ? ELEMENTS(t, int)[i] : (long)value;
}

/* out = whether the order of a and b is among `accepted`. `out` is contiguous. */
kernel void compare(struct layout layout, TENSOR(out), TENSOR(a), TENSOR(b), int accepted)
{
    OPEN(out);
    OPEN(a);
    OPEN(b);
    const row_span at = locate_span(&layout, global_id());
    if (a.dtype != I32 && b.dtype != I32) {
        FOR_VECTORS (i, n, at.begin, at.end) {
            const vec x = LOAD_OPERAND(1, a), y = LOAD_OPERAND(2, b);
            const vec holds = x < y    ? VERDICT(LESS)
                              : x == y ? VERDICT(EQUAL)
                              : x > y  ? VERDICT(GREATER)
                                       : VERDICT(UNORDERED);
            if (n == WIDTH)
                STORE_VECTOR(uchar, WIDTH, out.data + at.row[0] + i, WIDE(convert_uchar)(holds));
            else
                STORE_OPERAND(0, out, holds);
        }
        return;
    }

    for (int i = at.begin; i < at.end; i++) {
        const int in_a = at.row[1] + i * layout.step[1], in_b = at.row[2] + i * layout.step[2];
        const float x = load1(a, in_a), y = load1(b, in_b);
        int order = ORDER(x, y);
        if (order == EQUAL)
            order = ORDER(exact_integer(a, in_a, x), exact_integer(b, in_b, y));
        out.data[at.row[0] + i * layout.step[0]] = (order & accepted) != 0;
    }
}
