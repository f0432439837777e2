/* Comparisons, which give masks. */
#include "common.h"
#include "layout.h"

enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };
#define ORDER(a, b) ((a) < (b) ? LESS : (a) == (b) ? EQUAL : (a) > (b) ? GREATER : UNORDERED)

/* out = whether the order of a and b is among `accepted`. */
kernel void compare(struct layout layout, TENSOR(out), TENSOR(a), TENSOR(b), int accepted)
{
    OPEN(out);
    OPEN(a);
    OPEN(b);
    const stretch at = locate_stretch(&layout, item_index());
    for (int i = at.begin; i < at.end; i++) {
        const int in_a = at.row[1] + i * layout.step[1], in_b = at.row[2] + i * layout.step[2];
        /* fp32 cannot tell large integers apart. */
        const int order = a.dtype == I32 && b.dtype == I32
                              ? ORDER(ELEMENTS(a, int)[in_a], ELEMENTS(b, int)[in_b])
                              : ORDER(load1(a, in_a), load1(b, in_b));
        out.data[at.row[0] + i * layout.step[0]] = (order & accepted) != 0;
    }
}
