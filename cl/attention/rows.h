/* What attention does between its matrix products. A work-group takes one query's row, and each
 * tensor here starts at that row.
 *
 * With scores s and dropout factors d:
 *   weights w = softmax(s + mask), and dropped = w * d
 *   ds = w * (h - sum(w * h)), where h = d * the gradient of dropped */
#ifndef CL_ATTENTION_ROWS_H
#define CL_ATTENTION_ROWS_H

#include "lib/common.h"

#include "attention/types.h"
#include "lib/exponentials.h"

INLINE tensor as_tensor(global float *values)
{
    const tensor t = {(global uchar *)values, F32};
    return t;
}

/* How many keys causality leaves to a query. */
INLINE int visible_keys(const struct score_rows *rows, int query)
{
    return rows->causal ? min(rows->first_query + query + 1, rows->keys) : rows->keys;
}

/* Loops run on to the end of a vector, because part of one is slow to load. */
INLINE int loop_end(const struct score_rows *rows, int visible)
{
    return min((visible + WIDTH - 1) / WIDTH * WIDTH, rows->keys);
}

INLINE vec after_dropout(vec v, const struct score_rows *rows, int row, int i)
{
    if (rows->dropout.p == 0.0f)
        return v;
    return v * dropout_factors(rows->dropout, rows->first + row * rows->keys + i);
}

INLINE vec with_mask(vec scores, tensor mask, int at, int step, int n)
{
    const vec m = load_strided(mask, at, step, n);
    return is_float(mask.dtype) ? scores + m : m != 0.0f ? scores : (vec)(-INFINITY);
}

/* `mask` is the whole mask, not one row. The scores are overwritten. `dropped` may alias them, and
 * it or `weights` may be absent. */
INLINE void softmax_row(local float *memory, tensor weights, tensor dropped, tensor scores,
                        tensor mask, const struct matrices *mask_layout,
                        const struct score_rows *rows, int row)
{
    const int query = row % rows->queries, step = mask_layout->column_stride;
    const int visible = visible_keys(rows, query), end = loop_end(rows, visible);
    const int mask_start = present(mask) ? matrix_offset(mask_layout, row / rows->queries) +
                                               query * mask_layout->row_stride
                                         : 0;
    vec maxima = -INFINITY;
    FOR_GROUP_VECTORS (i, n, 0, end) {
        vec s = load(scores, i, n);
        if (present(mask))
            s = with_mask(s, mask, mask_start + i * step, step, n);
        s = first_n(s, visible - i, -INFINITY);
        maxima = MAX_KEEPING_NAN(maxima, s);
        store(scores, i, n, s);
    }
    const float row_max = group_max(memory, vec_max(maxima));
    const float shift = row_max == -INFINITY ? 0.0f : row_max;

    vec exps = 0.0f;
    FOR_GROUP_VECTORS (i, n, 0, end) {
        const vec e = first_n(vec_exp(load(scores, i, n) - shift), n, 0.0f);
        exps += e;
        store(scores, i, n, e);
    }
    const float sum = group_sum(memory, vec_sum(exps)), inverse = sum == 0.0f ? 0.0f : 1.0f / sum;

    FOR_GROUP_VECTORS (i, n, 0, rows->keys) {
        const vec w = i < end ? load(scores, i, n) * inverse : (vec)0.0f;
        if (present(weights))
            store(weights, i, n, w);
        if (present(dropped))
            store(dropped, i, n, i < end ? after_dropout(w, rows, row, i) : w);
    }
}

/* out = ds. `grads` is the gradient of the dropped weights; it is overwritten, and `out` may alias
 * it. `dropped` is recomputed, unless it is absent. */
INLINE void softmax_row_backward(local float *memory, tensor out, tensor dropped, tensor grads,
                                 tensor weights, const struct score_rows *rows, int row)
{
    const int end = loop_end(rows, visible_keys(rows, row % rows->queries));
    vec products = 0.0f, totals = 0.0f;
    FOR_GROUP_VECTORS (i, n, 0, end) {
        const vec w = load(weights, i, n), d = after_dropout(1.0f, rows, row, i);
        const vec h = load(grads, i, n) * d;
        store(grads, i, n, h);
        if (present(dropped))
            store(dropped, i, n, w * d);
        products += w * h;
        totals += w;
    }
    /* Rounded weights do not quite add up to 1. Dividing by their total keeps what all of h has in
     * common from leaking into ds. */
    const float product = group_sum(memory, vec_sum(products));
    const float total = group_sum(memory, vec_sum(totals)), common = product / total;

    FOR_GROUP_VECTORS (i, n, 0, rows->keys) {
        const bool attends = i < end && total != 0.0f;
        store(out, i, n, attends ? load(weights, i, n) * (load(grads, i, n) - common) : (vec)0.0f);
        if (i >= end && present(dropped))
            store(dropped, i, n, 0.0f);
    }
}

#endif
