/* Attention for CPUs, a tile of keys at a time (FlashAttention, Dao et al., 2022). Scores never
 * leave the cache and are not saved, and a causal head does only half the products. ROWS, from the
 * host, is how many rows of sums fit the registers.
 *
 * Forward keeps each query's running maximum and sum of exponentials, and rescales its result when
 * the maximum grows. Backward makes the weights w again from those two. With dropout factors d, the
 * result o and its gradient g:
 *
 *   dv = (w * d)^T @ g
 *   ds = w * (d * (g @ v^T) - sum(g * o))
 *   dq = ds @ k * scale, and dk = ds^T @ q * scale */
#include "attention/rows.h"
#include "lib/transpose.h"

#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)
#define VECTOR_AT(floats) (*(global vec *)(floats))

/* Scratch matrices are fp32, and aligned to a vector. */
INLINE global float *take(global float **scratch, int count)
{
    *scratch += count;
    return *scratch - count;
}

/* to[rows][pitch] = alpha * one head's rows from `first` on, padded with zeros. */
OUT_OF_LINE void widen(global float *to, int rows, int pitch, global uchar *data, int dtype,
                       const struct matrices *layout, int head, int first, float alpha)
{
    const tensor from = open_tensor(data, matrix_offset(layout, head), dtype);
    const int step = layout->column_stride;
    for (int r = 0; r < rows; r++) {
        for (int i = 0; i < pitch; i += WIDTH) {
            const int n = first + r < layout->rows ? min(layout->columns - i, WIDTH) : 0;
            vec v = 0.0f;
            prefetch_element(from, (first + r + 8L) * layout->row_stride + (long)i * step);
            if (n > 0)
                v = load_strided(from, (first + r) * layout->row_stride + i * step, step, n);
            *(global vec *)(to + r * pitch + i) = first_n(v * alpha, n, 0.0f);
        }
    }
}

/* The reverse, for at most `rows` rows. */
OUT_OF_LINE void narrow(const global float *from, int rows, int pitch, TENSOR_PARTS,
                        const struct matrices *layout, int head, int first, float alpha)
{
    const tensor all = FROM_PARTS, to = advance(all, matrix_offset(layout, head));
    const int step = layout->column_stride;
    for (int r = 0; r < min(rows, layout->rows - first); r++)
        FOR_VECTORS (i, n, 0, layout->columns)
            store_strided(to, (first + r) * layout->row_stride + i * step, step, n,
                          *(const global vec *)(from + r * pitch + i) * alpha);
}

#define WIDEN(to, rows, pitch, name, first, alpha)                                                 \
    widen(to, rows, pitch, name.data, name.dtype, &h.name, head, first, alpha)
#define NARROW(from, rows, pitch, name, first, alpha)                                              \
    narrow(from, rows, pitch, PARTS(name), &h.name, head, first, alpha)

/* to[columns][pitch] = the transpose of from[rows][columns]. */
OUT_OF_LINE void transpose(global float *to, int pitch, const global float *from, int rows,
                           int columns)
{
    for (int r = 0; r < rows; r += 8) {
        for (int c = 0; c < columns; c += 8) {
            float8 tile[8];
#pragma unroll
            for (int k = 0; k < 8; k++)
                tile[k] = *(const global float8 *)(from + (r + k) * columns + c);
            transpose_8x8(tile);
#pragma unroll
            for (int k = 0; k < 8; k++)
                *(global float8 *)(to + (c + k) * pitch + r) = tile[k];
        }
    }
}

/* c [m][n] = a [m][k] @ b [k][n], plus what it held if accumulating. That is added last, so a long
 * sum is one of short ones. m and n are rounded up to whole tiles. */
OUT_OF_LINE void multiply(global float *c, long ldc, const global float *a, long a_row_stride,
                          long a_column_stride, const global float *b, long ldb, int m, int n,
                          int k, bool accumulate)
{
    for (int left = 0; left < n; left += WIDTH) {
        for (int top = 0; top < m; top += ROWS) {
            global float *tile = c + top * ldc + left;
            const global float *a_column = a + top * a_row_stride, *b_row = b + left;
            vec sums[ROWS] = {0.0f};
            for (int i = 0; i < k; i++, a_column += a_column_stride, b_row += ldb)
                UNROLLED (r, ROWS)
                    sums[r] += a_column[r * a_row_stride] * *(const global vec *)b_row;
            if (accumulate)
                UNROLLED (r, ROWS)
                    sums[r] += VECTOR_AT(tile + r * ldc);
            UNROLLED (r, ROWS)
                VECTOR_AT(tile + r * ldc) = sums[r];
        }
    }
}

INLINE void scale_row(global float *row, int length, float factor)
{
    for (int i = 0; i < length; i += WIDTH)
        VECTOR_AT(row + i) *= factor;
}

INLINE void fill_zeros(global float *values, int count)
{
    for (int i = 0; i < count; i += WIDTH)
        VECTOR_AT(values + i) = 0.0f;
}

/* How many keys of the tile that starts at `key` a query sees. It may be negative. */
INLINE int seen_in_tile(const struct heads *h, int query, int key)
{
    return min(visible_keys(&h->rows, query) - key, h->tile);
}

/* Applies the mask and causality to one query's `count` scores, from `key` on, and hides the rest
 * of the last vector. Gives their maximum. */
OUT_OF_LINE float mask_scores(global float *scores, int count, global uchar *data, int dtype,
                              const struct heads *h, int head, int query, int key)
{
    const tensor mask = {data, dtype};
    const int step = h->mask.column_stride, seen = seen_in_tile(h, query, key);
    const int start =
        present(mask) ? matrix_offset(&h->mask, head) + query * h->mask.row_stride + key * step : 0;
    vec maxima = -INFINITY;
    for (int i = 0; i < count; i += WIDTH) {
        vec s = VECTOR_AT(scores + i);
        if (present(mask))
            s = with_mask(s, mask, start + i * step, step, min(count - i, WIDTH));
        s = first_n(s, seen - i, -INFINITY);
        maxima = s > maxima ? s : maxima; /* a NaN shows in the exponentials */
        VECTOR_AT(scores + i) = s;
    }
    return vec_max(maxima);
}

/* What is taken from the scores before exp. A query that has seen nothing must not make a NaN. */
INLINE float shift_for(float maximum)
{
    return maximum == -INFINITY ? 0.0f : maximum;
}

/* A job is QUERY_SPAN queries of one head. If backward is to follow, `full_out` may get the result
 * in fp32, and `softmaxes` gets each query's shift and the inverse of its sum. */
kernel void attention_heads(TENSOR(out), TENSOR(full_out), TENSOR(softmaxes), TENSOR(query),
                            TENSOR(key), TENSOR(value), TENSOR(mask), global float *scratch,
                            struct heads h)
{
    OPEN(out);
    OPEN(full_out);
    OPEN(softmaxes);
    OPEN(query);
    OPEN(key);
    OPEN(value);
    OPEN(mask);
    scratch += (size_t)global_id() * h.scratch_size;
    global float *k = take(&scratch, h.tile * h.size), *v = take(&scratch, h.tile * h.value_size);
    global float *k_transposed = take(&scratch, h.size * h.pitch);
    global float *q = take(&scratch, h.span * h.size), *o = take(&scratch, h.span * h.value_size);
    global float *s = take(&scratch, HEAD_BLOCK * h.pitch);

    for (int job = global_id(); job < h.count * h.parts; job += get_global_size(0)) {
        /* Causal spans grow longer, and the longest should start first. */
        const int head = job % h.count, first = (h.parts - 1 - job / h.count) * h.span;
        const int queries = min(h.span, h.rows.queries - first);
        const int first_row = head * h.rows.queries + first;
        float maxima[QUERY_SPAN], sums[QUERY_SPAN];
        for (int r = 0; r < queries; r++)
            maxima[r] = -INFINITY, sums[r] = 0.0f;
        WIDEN(q, h.span, h.size, query, first, h.scale);
        fill_zeros(o, h.span * h.value_size);

        for (int left = 0; left < visible_keys(&h.rows, first + queries - 1); left += h.tile) {
            WIDEN(k, h.tile, h.size, key, left, 1.0f);
            transpose(k_transposed, h.pitch, k, h.tile, h.size);
            WIDEN(v, h.tile, h.value_size, value, left, 1.0f);
            for (int top = 0; top < queries; top += HEAD_BLOCK) {
                const int rows = min(HEAD_BLOCK, queries - top);
                const int seen = seen_in_tile(&h, first + top + rows - 1, left);
                if (seen <= 0)
                    continue;
                multiply(s, h.pitch, q + top * h.size, h.size, 1, k_transposed, h.pitch, rows, seen,
                         h.key.columns, false);
                for (int r = top; r < top + rows; r++) {
                    global float *scores = s + (r - top) * h.pitch;
                    const float maximum =
                        mask_scores(scores, seen, mask.data, mask.dtype, &h, head, first + r, left);
                    if (maximum > maxima[r] && left > 0) {
                        const float shrink = vec_exp((vec)(maxima[r] - maximum)).s0;
                        scale_row(o + r * h.value_size, h.value_size, shrink);
                        sums[r] *= shrink;
                    }
                    maxima[r] = maximum > maxima[r] ? maximum : maxima[r];
                    const float shift = shift_for(maxima[r]);
                    vec exps = 0.0f;
                    for (int i = 0; i < seen; i += WIDTH) {
                        const vec e = vec_exp(VECTOR_AT(scores + i) - shift);
                        exps += e;
                        VECTOR_AT(scores + i) = after_dropout(e, &h.rows, first_row + r, left + i);
                    }
                    sums[r] += vec_sum(exps);
                }
                multiply(o + top * h.value_size, h.value_size, s, h.pitch, 1, v, h.value_size, rows,
                         h.value_size, seen, true);
            }
        }

        for (int r = 0; r < queries; r++) {
            const float inverse = sums[r] == 0.0f ? 0.0f : 1.0f / sums[r];
            scale_row(o + r * h.value_size, h.value_size, inverse);
            if (present(softmaxes))
                ELEMENTS(softmaxes, float2)
            [first_row + r] = (float2)(shift_for(maxima[r]), inverse);
        }
        NARROW(o, queries, h.value_size, out, first, 1.0f);
        if (present(full_out))
            NARROW(o, queries, h.value_size, full_out, first, 1.0f);
    }
}

INLINE float dot_rows(global float *a, global float *b, int length)
{
    vec products = 0.0f;
    for (int i = 0; i < length; i += WIDTH)
        products += VECTOR_AT(a + i) * VECTOR_AT(b + i);
    return vec_sum(products);
}

/* A job is every `parts`-th tile of one head's keys, so it alone writes their gradients. It adds
 * its share of the query's gradient to `query_sums`, [parts][heads][padded queries][padded size].
 * `score_grads` is [heads][queries][keys]. Both start as zeros, and any of the four may be absent.
 * `out` is the result's gradient. The mean of the weights' gradients comes from `full_out`, or from
 * the tile itself if it has all keys. */
kernel void attention_heads_backward(TENSOR(query_sums), TENSOR(key_grad), TENSOR(value_grad),
                                     TENSOR(score_grads), TENSOR(out), TENSOR(full_out),
                                     const global float2 *softmaxes, TENSOR(query), TENSOR(key),
                                     TENSOR(value), TENSOR(mask), global float *scratch,
                                     struct heads h)
{
    OPEN(query_sums);
    OPEN(key_grad);
    OPEN(value_grad);
    OPEN(score_grads);
    OPEN(out);
    OPEN(full_out);
    OPEN(query);
    OPEN(key);
    OPEN(value);
    OPEN(mask);
    scratch += (size_t)global_id() * h.scratch_size;
    global float *k = take(&scratch, h.tile * h.size), *dk = take(&scratch, h.tile * h.size);
    global float *dv = take(&scratch, h.tile * h.value_size);
    global float *k_transposed = take(&scratch, h.size * h.pitch);
    global float *v_transposed = take(&scratch, h.value_size * h.pitch);
    global float *q = take(&scratch, HEAD_BLOCK * h.size);
    global float *g = take(&scratch, HEAD_BLOCK * h.value_size);
    global float *o = take(&scratch, HEAD_BLOCK * h.value_size);
    global float *w = take(&scratch, HEAD_BLOCK * h.pitch);
    global float *ds = take(&scratch, HEAD_BLOCK * h.pitch);

    for (int job = global_id(); job < h.count * h.parts; job += get_global_size(0)) {
        const int head = job % h.count;
        for (int left = job / h.count * h.tile; left < h.rows.keys; left += h.parts * h.tile) {
            WIDEN(k, h.tile, h.size, key, left, 1.0f);
            transpose(k_transposed, h.pitch, k, h.tile, h.size);
            scale_row(k, h.tile * h.size, h.scale);
            WIDEN(dv, h.tile, h.value_size, value, left, 1.0f);
            transpose(v_transposed, h.pitch, dv, h.tile, h.value_size);
            fill_zeros(dk, h.tile * (h.size + h.value_size)); /* and dv */

            for (int top = 0; top < h.rows.queries; top += HEAD_BLOCK) {
                const int rows = min(HEAD_BLOCK, h.rows.queries - top);
                const int seen = seen_in_tile(&h, top + rows - 1, left);
                if (seen <= 0)
                    continue;
                WIDEN(q, HEAD_BLOCK, h.size, query, top, h.scale);
                WIDEN(g, HEAD_BLOCK, h.value_size, out, top, 1.0f);
                if (present(full_out))
                    WIDEN(o, rows, h.value_size, full_out, top, 1.0f);
                multiply(w, h.pitch, q, h.size, 1, k_transposed, h.pitch, rows, seen, h.key.columns,
                         false);
                multiply(ds, h.pitch, g, h.value_size, 1, v_transposed, h.pitch, rows, seen,
                         h.value.columns, false);
                for (int r = 0; r < rows; r++) {
                    const int row = head * h.rows.queries + top + r;
                    const float2 softmax = softmaxes[row];
                    global float *weights = w + r * h.pitch, *grads = ds + r * h.pitch;
                    mask_scores(weights, seen, mask.data, mask.dtype, &h, head, top + r, left);
                    vec terms = 0.0f;
                    for (int i = 0; i < seen; i += WIDTH) {
                        const vec weight = vec_exp(VECTOR_AT(weights + i) - softmax.x) * softmax.y;
                        VECTOR_AT(weights + i) = weight;
                        if (!present(full_out))
                            terms += after_dropout(weight, &h.rows, row, left + i) *
                                     VECTOR_AT(grads + i);
                    }
                    const float common =
                        present(full_out)
                            ? dot_rows(g + r * h.value_size, o + r * h.value_size, h.value_size)
                            : vec_sum(terms);
                    for (int i = 0; i < seen; i += WIDTH) {
                        const vec weight = VECTOR_AT(weights + i);
                        const vec kept = after_dropout(1.0f, &h.rows, row, left + i);
                        VECTOR_AT(weights + i) = weight * kept;
                        VECTOR_AT(grads + i) = weight * (kept * VECTOR_AT(grads + i) - common);
                    }
                    if (present(score_grads))
                        FOR_VECTORS (i, n, 0, seen)
                            store(as_type(score_grads, F32), row * h.rows.keys + left + i, n,
                                  VECTOR_AT(grads + i));
                }
                if (present(value_grad))
                    multiply(dv, h.value_size, w, 1, h.pitch, g, h.value_size, seen, h.value_size,
                             rows, true);
                if (present(key_grad))
                    multiply(dk, h.size, ds, 1, h.pitch, q, h.size, seen, h.size, rows, true);
                if (present(query_sums))
                    multiply(ELEMENTS(query_sums, float) + (job * h.queries + top) * h.size, h.size,
                             ds, h.pitch, 1, k, h.size, rows, h.size, seen, true);
            }
            if (present(key_grad))
                NARROW(dk, h.tile, h.size, key_grad, left, 1.0f);
            if (present(value_grad))
                NARROW(dv, h.tile, h.value_size, value_grad, left, 1.0f);
        }
    }
}
