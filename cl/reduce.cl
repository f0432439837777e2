/* Folds along one axis, in a fixed order. Long axes take more than one pass. */
#include "common.h"

enum { FOLD_SUM, FOLD_MAX, FOLD_MIN }; /* enum fold_kind */

/* A minimum is the negated maximum of the negated values. */
INLINE vec fold_in(int kind, vec total, vec v)
{
    if (kind == FOLD_SUM)
        return total + v;
    v = kind == FOLD_MIN ? -v : v;
    return MAX_KEEPING_NAN(total, v);
}

INLINE float neutral(int kind)
{
    return kind == FOLD_SUM ? 0.0f : -INFINITY;
}

INLINE float sign_of(int kind)
{
    return kind == FOLD_MIN ? -1.0f : 1.0f;
}

/* in [rows][length] to out [rows][parts]; a team folds one part. */
kernel void fold_rows(TENSOR(out), TENSOR(in), int length, int part_length, int parts, int kind,
                      float divisor)
{
    OPEN(out);
    OPEN(in);
    TEAM_MEMORY;
    const tensor row = advance(in, team_index() / parts * length);
    const int begin = team_index() % parts * part_length;

    vec total = neutral(kind);
    FOR_TEAM_VECTORS (i, n, begin, min(begin + part_length, length))
        total = fold_in(kind, total, first_n(load(row, i, n), n, sign_of(kind) * neutral(kind)));
    const float sum = team_sum(TEAM, vec_sum(total)), most = team_max(TEAM, vec_max(total));
    if (lane_index() == 0)
        store1(out, team_index(), sign_of(kind) * (kind == FOLD_SUM ? sum : most) / divisor);
}

/* in [blocks][length][width] to out [blocks][parts][width]; a work-item folds one vector's worth of
 * columns in one part. */
kernel void fold_columns(TENSOR(out), TENSOR(in), int length, int part_length, int parts, int kind,
                         float divisor, int blocks, int width)
{
    OPEN(out);
    OPEN(in);
    const int vectors = (width + WIDTH - 1) / WIDTH;
    const int column = item_index() % vectors * WIDTH, n = min(WIDTH, width - column);
    const int out_row = item_index() / vectors, block = out_row / parts;
    if (block >= blocks)
        return;

    const int begin = out_row % parts * part_length, end = min(begin + part_length, length);
    vec total = neutral(kind);
    for (int row = begin; row < end; row++)
        total = fold_in(kind, total, load(in, (block * length + row) * width + column, n));
    store(out, out_row * width + column, n, sign_of(kind) * total / divisor);
}
