/* What attention does between its matrix products. A team takes one query's row.
 *
 * With scores s and dropout factors d:
 *   weights w = softmax(s + mask), and dropped = w * d
 *   ds = w * (h - sum(w * h)), where h = d * the gradient of dropped */
#include "common.h"

#include "attention_types.h"

INLINE tensor row_of_floats(global float *matrix, int start)
{
    const tensor t = {(global uchar *)(matrix + start), F32};
    return t;
}

/* How many keys causality leaves to this row. */
INLINE int visible_keys(const struct score_rows *rows)
{
    return rows->causal ? min(team_index() % rows->queries + 1, rows->keys) : rows->keys;
}

/* Loops run on to the end of a vector, because part of one is slow to load. */
INLINE int loop_end(const struct score_rows *rows, int visible)
{
    return min((visible + WIDTH - 1) / WIDTH * WIDTH, rows->keys);
}

INLINE int mask_offset(const struct mask_rows *layout)
{
    int offset = 0;
    for (int axis = 0, row = team_index(); row > 0 && axis < MASK_ROW_RANK; axis++) {
        offset += row % layout->size[axis] * layout->stride[axis];
        row /= layout->size[axis];
    }
    return offset;
}

/* Overwrites the scores. `dropped` is absent without dropout. */
kernel void attention_weigh(TENSOR(weights), TENSOR(dropped), global float *scores, TENSOR(mask),
                            struct mask_rows mask_rows, struct score_rows rows)
{
    OPEN(weights);
    OPEN(dropped);
    OPEN(mask);
    TEAM_MEMORY;
    const int start = team_index() * rows.keys;
    const int visible = visible_keys(&rows), end = loop_end(&rows, visible);
    const int mask_start = present(mask) ? mask_offset(&mask_rows) : 0;
    const tensor row = row_of_floats(scores, start);

    vec most = -INFINITY;
    FOR_TEAM_VECTORS (i, n, 0, end) {
        vec s = load(row, i, n);
        if (present(mask)) {
            const vec m = load_strided(mask, mask_start + i * mask_rows.step, mask_rows.step, n);
            s = mask.dtype != U8 ? s + m : m != 0.0f ? s : (vec)(-INFINITY);
        }
        s = first_n(s, visible - i, -INFINITY);
        most = MAX_KEEPING_NAN(most, s);
        store(row, i, n, s);
    }
    const float greatest = team_max(TEAM, vec_max(most));
    const float shift = greatest == -INFINITY ? 0.0f : greatest;

    vec exps = 0.0f;
    FOR_TEAM_VECTORS (i, n, 0, end) {
        const vec e = first_n(exp(load(row, i, n) - shift), n, 0.0f);
        exps += e;
        store(row, i, n, e);
    }
    const float sum = team_sum(TEAM, vec_sum(exps)), inverse = sum == 0.0f ? 0.0f : 1.0f / sum;

    FOR_TEAM_VECTORS (i, n, 0, rows.keys) {
        vec w = i < end ? load(row, i, n) * inverse : (vec)0.0f;
        store(weights, start + i, n, w);
        if (present(dropped)) {
            if (i < end)
                w *= dropout_factors(rows.dropout, rows.first + start + i);
            store(dropped, start + i, n, w);
        }
    }
}

/* out = ds, from `grads`, the gradient of the dropped weights, which it overwrites and may be.
 * With dropout, it also makes `dropped` again. */
kernel void attention_backward(TENSOR(out), TENSOR(dropped), global float *grads, TENSOR(weights),
                               struct score_rows rows)
{
    OPEN(out);
    OPEN(dropped);
    OPEN(weights);
    TEAM_MEMORY;
    const int start = team_index() * rows.keys, end = loop_end(&rows, visible_keys(&rows));
    const tensor row = row_of_floats(grads, start);

    vec products = 0.0f, totals = 0.0f;
    FOR_TEAM_VECTORS (i, n, 0, present(dropped) ? rows.keys : end) {
        const vec w = load(weights, start + i, n);
        vec h = load(row, i, n);
        if (present(dropped)) {
            const vec d = dropout_factors(rows.dropout, rows.first + start + i);
            h *= d;
            store(row, i, n, h);
            store(dropped, start + i, n, w * d);
        }
        products += w * h;
        totals += w;
    }
    /* Rounded weights do not quite add up to 1. Dividing by their total keeps what all of h has in
     * common from leaking into ds. */
    const float product = team_sum(TEAM, vec_sum(products)),
                total = team_sum(TEAM, vec_sum(totals));
    const float common = product / total;

    FOR_TEAM_VECTORS (i, n, 0, rows.keys) {
        const bool attends = i < end && total != 0.0f;
        store(out, start + i, n,
              attends ? load(weights, start + i, n) * (load(row, i, n) - common) : (vec)0.0f);
    }
}
