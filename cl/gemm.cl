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

/* Row by row, so that a CPU reads and writes in order. */
INLINE void pack_straight(global float8 *packed, tensor source, const struct pack_source *from,
                          int top, int bottom, int begin, int end)
{
    const struct matrices *layout = &from->layout;
    const int step = layout->column_stride;
    for (int row = top; row < bottom; row++) {
        global float8 *to = packed + row * (from->padded_columns / PACK_TILE);
        const tensor line = advance(source, row < layout->rows ? row * layout->row_stride : 0);
        const int filled = row < layout->rows ? min(layout->columns, end) : 0;
        const int whole = step == 1 ? filled - (PACK_TILE - 1) : 0;
        int i = begin;
        if (source.dtype == F16)
            for (; i < whole; i += PACK_TILE)
                to[i / PACK_TILE] =
                    widen16(LOAD_VECTOR(ushort, 8, ELEMENTS(line, ushort) + i), F16);
        for (; i < whole; i += PACK_TILE)
            to[i / PACK_TILE] = load(line, i, PACK_TILE);
        for (; i < end; i += PACK_TILE) {
            const int n = min(filled - i, PACK_TILE);
            to[i / PACK_TILE] =
                n > 0 ? first_n(load_strided(line, i * step, step, n), n, 0.0f) : 0.0f;
        }
    }
}

/* Down the band first, so that a CPU writes whole cache lines. */
INLINE void pack_transposed(global float8 *packed, tensor source, const struct pack_source *from,
                            int top, int bottom, int begin, int end)
{
    const int pitch = from->padded_rows / PACK_TILE;
    for (int i = begin; i < end; i += PACK_TILE) {
        for (int row = top; row < bottom; row += PACK_TILE) {
            float8 tile[PACK_TILE];
            load_tile(tile, source, &from->layout, row, i);
            transpose_8x8(tile);
#pragma unroll
            for (int k = 0; k < PACK_TILE; k++)
                packed[(i + k) * pitch + row / PACK_TILE] = tile[k];
        }
    }
}

/* Widens one or two operands to fp32 and pads them with zeros. A work-item takes a span of a band
 * of rows. */
kernel void gemm_pack(global float8 *packed_a, TENSOR(a), struct pack_source from_a,
                      global float8 *packed_b, TENSOR(b), struct pack_source from_b)
{
    OPEN(a);
    OPEN(b);
    const bool is_a = item_index() < from_a.items;
    const struct pack_source from = is_a ? from_a : from_b;
    const int item = is_a ? item_index() : item_index() - from_a.items;
    if (item >= from.items)
        return;

    const int bands = (from.padded_rows + from.band - 1) / from.band;
    const int begin = item % from.spans_per_row * SPAN * PACK_TILE;
    const int top = item / from.spans_per_row % bands * from.band;
    const int batch = item / from.spans_per_row / bands;
    const int end = min(begin + SPAN * PACK_TILE, from.padded_columns);
    const int bottom = min(top + from.band, from.padded_rows);
    const tensor source = advance(is_a ? a : b, matrix_offset(&from.layout, batch));
    global float8 *packed =
        (is_a ? packed_a : packed_b) + batch * (from.padded_rows / PACK_TILE) * from.padded_columns;
    if (from.transposed)
        pack_transposed(packed, source, &from, top, bottom, begin, end);
    else
        pack_straight(packed, source, &from, top, bottom, begin, end);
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
