/* Attention for CPUs: a work-item takes whole heads, so scores never leave its cache, and a causal
 * head does only half the products. ROWS, from the host, is how many rows of sums fit the
 * registers. */
#include "attention/rows.h"
#include "lib/transpose.h"

#define UNROLLED_ROWS(r) _Pragma("unroll") for (int r = 0; r < ROWS; r++)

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

/* c [m][n] = a [m][k] @ b [k][n], plus what it held if accumulating. m and n are rounded up to
 * whole tiles. */
OUT_OF_LINE void multiply(global float *c, long ldc, const global float *a, long a_row_stride,
                          long a_column_stride, const global float *b, long ldb, int m, int n,
                          int k, bool accumulate)
{
    for (int left = 0; left < n; left += WIDTH) {
        for (int top = 0; top < m; top += ROWS) {
            global float *tile = c + top * ldc + left;
            const global float *a_column = a + top * a_row_stride, *b_row = b + left;
            vec sums[ROWS];
            UNROLLED_ROWS (r)
                sums[r] = accumulate ? *(global vec *)(tile + r * ldc) : (vec)0.0f;
            for (int i = 0; i < k; i++, a_column += a_column_stride, b_row += ldb)
                UNROLLED_ROWS (r)
                    sums[r] += a_column[r * a_row_stride] * *(const global vec *)b_row;
            UNROLLED_ROWS (r)
                *(global vec *)(tile + r * ldc) = sums[r];
        }
    }
}

/* `weights` may be absent. */
kernel void attention_heads(TENSOR(out), TENSOR(weights), TENSOR(query), TENSOR(key), TENSOR(value),
                            TENSOR(mask), global float *scratch, struct heads h)
{
    OPEN(out);
    OPEN(weights);
    OPEN(query);
    OPEN(key);
    OPEN(value);
    OPEN(mask);
    scratch += (size_t)global_id() * h.scratch_size;
    global float *k = take(&scratch, h.keys * h.size),
                 *k_transposed = take(&scratch, h.size * h.pitch);
    global float *v = take(&scratch, h.keys * h.value_size);
    global float *q = take(&scratch, HEAD_BLOCK * h.size),
                 *s = take(&scratch, HEAD_BLOCK * h.pitch);
    global float *o = take(&scratch, HEAD_BLOCK * h.value_size);

    for (int head = global_id(); head < h.count; head += get_global_size(0)) {
        WIDEN(k, h.keys, h.size, key, 0, 1.0f);
        transpose(k_transposed, h.pitch, k, h.keys, h.size);
        WIDEN(v, h.keys, h.value_size, value, 0, 1.0f);
        for (int first = 0; first < h.rows.queries; first += HEAD_BLOCK) {
            const int rows = min(HEAD_BLOCK, h.rows.queries - first);
            const int seen = visible_keys(&h.rows, first + rows - 1);
            WIDEN(q, HEAD_BLOCK, h.size, query, first, h.scale);
            multiply(s, h.pitch, q, h.size, 1, k_transposed, h.pitch, rows, seen, h.key.columns,
                     false);
            for (int r = 0; r < rows; r++) {
                const int row = head * h.rows.queries + first + r;
                const tensor scores = as_tensor(s + r * h.pitch);
                softmax_row(0, advance(weights, row * h.rows.keys), scores, scores, mask, &h.mask,
                            &h.rows, row);
            }
            multiply(o, h.value_size, s, h.pitch, 1, v, h.value_size, rows, h.value_size, seen,
                     false);
            NARROW(o, rows, h.value_size, out, first, 1.0f);
        }
    }
}

/* `out` is the result's gradient. The others may be absent, and so may the inputs that only they
 * need. */
kernel void attention_heads_backward(TENSOR(query_grad), TENSOR(key_grad), TENSOR(value_grad),
                                     TENSOR(out), TENSOR(weights), TENSOR(query), TENSOR(key),
                                     TENSOR(value), global float *scratch, struct heads h)
{
    OPEN(query_grad);
    OPEN(key_grad);
    OPEN(value_grad);
    OPEN(out);
    OPEN(weights);
    OPEN(query);
    OPEN(key);
    OPEN(value);
    scratch += (size_t)global_id() * h.scratch_size;
    global float *k = take(&scratch, h.keys * h.size), *dk = take(&scratch, h.keys * h.size);
    global float *dv = take(&scratch, h.keys * h.value_size);
    global float *v_transposed = take(&scratch, h.value_size * h.pitch);
    global float *q = take(&scratch, HEAD_BLOCK * h.size),
                 *ds = take(&scratch, HEAD_BLOCK * h.pitch);
    global float *g = take(&scratch, HEAD_BLOCK * h.value_size);
    global float *w = take(&scratch, HEAD_BLOCK * h.pitch);

    for (int head = global_id(); head < h.count; head += get_global_size(0)) {
        WIDEN(dv, h.keys, h.value_size, value, 0, 1.0f);
        transpose(v_transposed, h.pitch, dv, h.keys, h.value_size);
        if (present(query_grad))
            WIDEN(k, h.keys, h.size, key, 0, 1.0f);
        for (int i = 0; i < h.keys * (h.size + h.value_size); i += WIDTH)
            *(global vec *)(dk + i) = 0.0f; /* and dv */

        for (int first = 0; first < h.rows.queries; first += HEAD_BLOCK) {
            const int rows = min(HEAD_BLOCK, h.rows.queries - first);
            const int seen = visible_keys(&h.rows, first + rows - 1);
            WIDEN(g, HEAD_BLOCK, h.value_size, out, first, 1.0f);
            multiply(ds, h.pitch, g, h.value_size, 1, v_transposed, h.pitch, rows, seen,
                     h.value.columns, false);
            for (int r = 0; r < rows; r++) {
                const int row = head * h.rows.queries + first + r;
                const tensor grads = as_tensor(ds + r * h.pitch);
                softmax_row_backward(0, grads, as_tensor(w + r * h.pitch), grads,
                                     advance(weights, row * h.rows.keys), &h.rows, row);
            }
            if (present(value_grad))
                multiply(dv, h.value_size, w, 1, h.pitch, g, h.value_size, seen, h.value_size, rows,
                         true);
            if (present(key_grad)) {
                WIDEN(q, rows, h.size, query, first, h.scale);
                multiply(dk, h.size, ds, 1, h.pitch, q, h.size, seen, h.size, rows, true);
            }
            if (present(query_grad)) {
                multiply(q, h.size, ds, h.pitch, 1, k, h.size, rows, h.size, seen, false);
                NARROW(q, rows, h.size, query_grad, first, h.scale);
            }
        }
        if (present(key_grad))
            NARROW(dk, h.keys, h.size, key_grad, 0, 1.0f);
        if (present(value_grad))
            NARROW(dv, h.keys, h.value_size, value_grad, 0, 1.0f);
    }
}
