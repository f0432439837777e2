/* Reduces along one axis, in a fixed order. Long axes take more than one pass. */
#include "lib/common.h"
#include "reduce/terms.h"

enum { REDUCE_SUM, REDUCE_MAX, REDUCE_MIN }; /* enum reduce_kind */

/* A minimum is the negated maximum of the negated values. */
INLINE vec reduce_step(int kind, vec total, vec v)
{
    if (kind == REDUCE_SUM)
        return total + v;
    v = kind == REDUCE_MIN ? -v : v;
    return MAX_KEEPING_NAN(total, v);
}

INLINE float neutral(int kind)
{
    return kind == REDUCE_SUM ? 0.0f : -INFINITY;
}

INLINE float sign_of(int kind)
{
    return kind == REDUCE_MIN ? -1.0f : 1.0f;
}

/* A device's division may be inexact, even by 1. */
#define DIVIDED(x, divisor) (divisor == 1.0f ? (x) : (x) / divisor)

/* in [rows][length] to out [rows][parts]; a work-group reduces one part. a and b are [rows], or
 * absent. */
kernel void reduce_rows(TENSOR(out), TENSOR(in), int length, int part_length, int parts, int kind,
                        float divisor, int term, TENSOR(in_a), TENSOR(in_b), float p)
{
    OPEN(out);
    OPEN(in);
    OPEN(in_a);
    OPEN(in_b);
    GROUP_SCRATCH;
    const int row = group_id() / parts, begin = group_id() % parts * part_length;
    const vec a = present(in_a) ? ELEMENTS(in_a, float)[row] : 0.0f;
    const vec b = present(in_b) ? ELEMENTS(in_b, float)[row] : 0.0f;

    vec total = neutral(kind);
    FOR_GROUP_VECTORS (i, n, begin, min(begin + part_length, length)) {
        const vec v = term_of(term, load(in, row * length + i, n), a, b, p, IOTA + i);
        total = reduce_step(kind, total, first_n(v, n, sign_of(kind) * neutral(kind)));
    }
    const float sum = group_sum(SCRATCH, vec_sum(total)), most = group_max(SCRATCH, vec_max(total));
    if (local_id() == 0)
        store1(out, group_id(), DIVIDED(kind == REDUCE_SUM ? sum : sign_of(kind) * most, divisor));
}

#define RUN (SPAN < MAX_COLUMN_RUN ? SPAN : MAX_COLUMN_RUN)

/* in [blocks][length][width] to out [blocks][parts][width]; a work-item reduces RUN vectors' worth
 * of columns in one part. a and b are [blocks][width], or absent. */
kernel void reduce_columns(TENSOR(out), TENSOR(in), int length, int part_length, int parts,
                           int kind, float divisor, int term, TENSOR(in_a), TENSOR(in_b), float p,
                           int blocks, int width)
{
    OPEN(out);
    OPEN(in);
    OPEN(in_a);
    OPEN(in_b);
    const int runs = (width + RUN * WIDTH - 1) / (RUN * WIDTH);
    const int first = global_id() % runs * RUN * WIDTH, columns = min(RUN * WIDTH, width - first);
    const int out_row = global_id() / runs, block = out_row / parts;
    if (block >= blocks)
        return;

    vec a[RUN], b[RUN], total[RUN];
    FOR_VECTORS (i, n, 0, columns) {
        a[i / WIDTH] = present(in_a) ? load(in_a, block * width + first + i, n) : 0.0f;
        b[i / WIDTH] = present(in_b) ? load(in_b, block * width + first + i, n) : 0.0f;
        total[i / WIDTH] = neutral(kind);
    }
    const int begin = out_row % parts * part_length, end = min(begin + part_length, length);
    for (int row = begin; row < end; row++) {
        FOR_VECTORS (i, n, 0, columns) {
            const int k = i / WIDTH;
            const vec x = load(in, (block * length + row) * width + first + i, n);
            total[k] = reduce_step(kind, total[k], term_of(term, x, a[k], b[k], p, row));
        }
    }
    FOR_VECTORS (i, n, 0, columns)
        store(out, out_row * width + first + i, n,
              DIVIDED(sign_of(kind) * total[i / WIDTH], divisor));
}
