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
                        float divisor, int accumulate, int term, TENSOR(in_a), TENSOR(in_b),
                        float p)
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
    const float result = DIVIDED(kind == REDUCE_SUM ? sum : sign_of(kind) * most, divisor);
    if (local_id() == 0)
        store1(out, group_id(), accumulate ? load1(out, group_id()) + result : result);
}

#define RUN (SPAN < MAX_COLUMN_RUN ? SPAN : MAX_COLUMN_RUN)

/* The plain sum of `count` aligned vectors, `step` vectors apart. It has no branch between its
 * loads, so that a GPU waits for several at once. */
INLINE vec sum_vectors(tensor in, int step, int count)
{
    vec sum = 0.0f;
#pragma unroll 8
    for (int i = 0; i < count; i++)
        sum += in.dtype == F32 ? ELEMENTS(in, vec)[i * step]
                               : widen16(ELEMENTS(in, vec16)[i * step], in.dtype);
    return sum;
}

/* Gives the first sharer of a column the total of them all. */
INLINE vec merge_sharers(local vec *totals, int kind, vec total, int sharers)
{
    totals[local_id()] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    const int side = LOCAL_SIZE / sharers;
    for (int other = local_id() + side; local_id() < side && other < LOCAL_SIZE; other += side)
        total = reduce_step(kind == REDUCE_SUM ? REDUCE_SUM : REDUCE_MAX, total, totals[other]);
    return total;
}

/* in [blocks][length][width] to out [blocks][parts][width]; a work-item reduces RUN vectors' worth
 * of columns in one part. On a GPU, where RUN is 1, `sharers` of a group take the part's rows in
 * turns. a and b are [blocks][width], or absent. */
kernel void reduce_columns(TENSOR(out), TENSOR(in), int length, int part_length, int parts,
                           int kind, float divisor, int accumulate, int term, TENSOR(in_a),
                           TENSOR(in_b), float p, int blocks, int width, int sharers)
{
    OPEN(out);
    OPEN(in);
    OPEN(in_a);
    OPEN(in_b);
    const int runs = (width + RUN * WIDTH - 1) / (RUN * WIDTH);
    const int side = LOCAL_SIZE / sharers, sharer = local_id() / side;
    const int item = group_id() * side + local_id() % side, out_row = item / runs;
    const int first = item % runs * RUN * WIDTH, block = min(out_row / parts, blocks - 1);
    const int columns = out_row / parts < blocks ? min(RUN * WIDTH, width - first) : 0;

    vec a[RUN], b[RUN], total[RUN];
    total[0] = 0.0f;
    FOR_VECTORS (i, n, 0, columns) {
        a[i / WIDTH] = present(in_a) ? load(in_a, block * width + first + i, n) : 0.0f;
        b[i / WIDTH] = present(in_b) ? load(in_b, block * width + first + i, n) : 0.0f;
        total[i / WIDTH] = neutral(kind);
    }
    const int begin = out_row % parts * part_length, end = min(begin + part_length, length);
    int row = begin + sharer;
#if !FOR_CPU
    const tensor start = advance(in, (block * length + min(row, end - 1)) * width + first);
    if (kind == REDUCE_SUM && term == TERM_PLAIN && !present(in_a) && is_float(in.dtype) &&
        columns > 0 && row < end && width % WIDTH == 0 &&
        (size_t)start.data % (WIDTH * clamp_element_size(in.dtype)) == 0) {
        WITH_FLOAT_TYPE(type, in.dtype,
                        total[0] = sum_vectors(as_type(start, type), sharers * (width / WIDTH),
                                               (end - row - 1) / sharers + 1));
        row = end;
    }
#endif
    for (; row < end; row += sharers) {
        FOR_VECTORS (i, n, 0, columns) {
            const int k = i / WIDTH;
            const vec x = load(in, (block * length + row) * width + first + i, n);
            total[k] = reduce_step(kind, total[k], term_of(term, x, a[k], b[k], p, row));
        }
    }
#if !FOR_CPU
    local vec totals[LOCAL_SIZE];
    total[0] = merge_sharers(totals, kind, total[0], sharers);
#endif
    FOR_VECTORS (i, n, 0, sharer == 0 ? columns : 0) {
        const int at = out_row * width + first + i;
        const vec result = DIVIDED(sign_of(kind) * total[i / WIDTH], divisor);
        store(out, at, n, accumulate ? load(out, at, n) + result : result);
    }
}
