/* Either side of CLBlast's kernel: operands into its layout, and the product out of it. */
#define WIDTH 8
#include "common.h"
#include "gemm_types.h"
#include "layout.h"
#include "transpose.h"

INLINE void load_tile(float8 *tile, tensor t, const struct matrices *from, int row, int i)
{
    const int step = from->column_stride, at = row * from->row_stride + i * step;
    const int n = clamp(from->columns - i, 0, PACK_TILE);
    if (row + PACK_TILE <= from->rows && n == PACK_TILE && step == 1) {
#pragma unroll
        for (int k = 0; k < PACK_TILE; k++)
            tile[k] = load(t, at + k * from->row_stride, PACK_TILE);
        return;
    }
#pragma unroll
    for (int k = 0; k < PACK_TILE; k++) {
        tile[k] = 0.0f;
        if (row + k < from->rows && n > 0)
            tile[k] = first_n(load_strided(t, at + k * from->row_stride, step, n), n, 0.0f);
    }
}

/* Widens to fp32 and pads with zeros. packed is [batches][padded_rows][padded_columns], or
 * [batches][padded_columns][padded_rows] if transposed. A work-item takes 8 rows. */
kernel void gemm_pack(global float8 *packed, TENSOR(source), struct pack_source from,
                      int transposed)
{
    OPEN(source);
    const int bands = from.padded_rows / PACK_TILE;
    const int begin = item_index() % from.spans_per_row * SPAN * PACK_TILE;
    const int row = item_index() / from.spans_per_row % bands * PACK_TILE;
    const int batch = item_index() / from.spans_per_row / bands;
    if (batch >= from.batches)
        return;

    packed += batch * bands * from.padded_columns;
    const tensor matrix = advance(source, matrix_offset(&from.layout, batch));
    const int end = min(begin + SPAN * PACK_TILE, from.padded_columns);
    const int pitch = transposed ? bands : from.padded_columns / PACK_TILE;
    for (int i = begin; i < end; i += PACK_TILE) {
        float8 tile[PACK_TILE];
        load_tile(tile, matrix, &from.layout, row, i);
        if (transposed)
            transpose_8x8(tile);
        const int at = transposed ? i * pitch + row / PACK_TILE : row * pitch + i / PACK_TILE;
#pragma unroll
        for (int k = 0; k < PACK_TILE; k++)
            packed[at + k * pitch] = tile[k];
    }
}

/* out = product * factor + bias, plus out if accumulating, rounded once. */
kernel void gemm_finish(struct layout layout, TENSOR(out), TENSOR(product), TENSOR(bias),
                        float factor, int accumulate)
{
    OPEN(out);
    OPEN(product);
    OPEN(bias);
    const stretch at = locate_stretch(&layout, item_index());
    FOR_VECTORS (i, n, at.begin, at.end) {
        vec v = LOAD_OPERAND(1, product) * factor;
        if (present(bias))
            v += LOAD_OPERAND(2, bias);
        if (accumulate)
            v += LOAD_OPERAND(0, out);
        STORE_OPERAND(0, out, v);
    }
}
