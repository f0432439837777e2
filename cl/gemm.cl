/* Either side of CLBlast's kernel: operands into its layout, and the product out of it. */
#define WIDTH 8
#include "common.h"
#include "gemm_types.h"
#include "layout.h"

/* The perfect shuffle of the first or second halves of two vectors. */
#define ZIP_LOW(a, b) ((float8)(a.s0, b.s0, a.s1, b.s1, a.s2, b.s2, a.s3, b.s3))
#define ZIP_HIGH(a, b) ((float8)(a.s4, b.s4, a.s5, b.s5, a.s6, b.s6, a.s7, b.s7))

/* Three rounds of perfect shuffles transpose an 8 x 8 tile. */
INLINE void transpose_tile(float8 *tile)
{
#pragma unroll
    for (int round = 0; round < 3; round++) {
        float8 zipped[PACK_TILE];
#pragma unroll
        for (int k = 0; k < PACK_TILE / 2; k++) {
            zipped[2 * k] = ZIP_LOW(tile[k], tile[k + 4]);
            zipped[2 * k + 1] = ZIP_HIGH(tile[k], tile[k + 4]);
        }
#pragma unroll
        for (int k = 0; k < PACK_TILE; k++)
            tile[k] = zipped[k];
    }
}

INLINE void load_tile(float8 *tile, tensor t, const struct pack_source *from, int line, int i)
{
    const int at = line * from->line_stride + i * from->step;
    const int n = clamp(from->length - i, 0, PACK_TILE);
    if (line + PACK_TILE <= from->lines && n == PACK_TILE && from->step == 1) {
#pragma unroll
        for (int k = 0; k < PACK_TILE; k++)
            tile[k] = load(t, at + k * from->line_stride, PACK_TILE);
        return;
    }
#pragma unroll
    for (int k = 0; k < PACK_TILE; k++) {
        tile[k] = 0.0f;
        if (line + k < from->lines && n > 0)
            tile[k] = first_n(load_strided(t, at + k * from->line_stride, from->step, n), n, 0.0f);
    }
}

/* Widens to fp32 and pads with zeros. packed is [batches][padded_lines][padded_length], or
 * [batches][padded_length][padded_lines] if transposed. A work-item takes 8 lines. */
kernel void gemm_pack(global float8 *packed, TENSOR(source), struct pack_source from,
                      int transposed)
{
    OPEN(source);
    const int bands = from.padded_lines / PACK_TILE;
    const int begin = item_index() % from.spans_per_line * SPAN * PACK_TILE;
    const int line = item_index() / from.spans_per_line % bands * PACK_TILE;
    int batch = item_index() / from.spans_per_line / bands;
    if (batch >= from.batches)
        return;

    packed += batch * bands * from.padded_length;
    int offset = 0;
    for (int axis = 0; batch > 0 && axis < PACK_BATCH_RANK; axis++) {
        offset += batch % from.batch_size[axis] * from.batch_stride[axis];
        batch /= from.batch_size[axis];
    }

    const int end = min(begin + SPAN * PACK_TILE, from.padded_length);
    const int pitch = transposed ? bands : from.padded_length / PACK_TILE;
    for (int i = begin; i < end; i += PACK_TILE) {
        float8 tile[PACK_TILE];
        load_tile(tile, advance(source, offset), &from, line, i);
        if (transposed)
            transpose_tile(tile);
        const int at = transposed ? i * pitch + line / PACK_TILE : line * pitch + i / PACK_TILE;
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
