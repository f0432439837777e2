/* Around CLBlast's kernel: packing its operands, and the epilogue of its sums. */
#define WIDTH 8
#include "gemm/pack_types.h"
#include "lib/common.h"

#include "gemm/epilogue.h"
#include "lib/layout.h"
#include "lib/transpose.h"

/* A store waits for its cache line, which another core often has. */
INLINE void prefetch_packed(global float8 *packed, long index)
{
    prefetch_element(open_tensor((global uchar *)packed, 0, F32), index * PACK_TILE);
}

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

/* Whole tiles of one contiguous row, for a constant type. Gives the first column that is left. */
INLINE int widen_plainly(global float8 *to, tensor line, int row_stride, int i, int end)
{
    for (; i < end; i += PACK_TILE) {
        prefetch_packed(to, i / PACK_TILE + 64);
        prefetch_element(line, i + 2L * row_stride);
        to[i / PACK_TILE] = load(line, i, PACK_TILE);
    }
    return i;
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
        WITH_FLOAT_TYPE(type, source.dtype,
                        i = widen_plainly(to, as_type(line, type), layout->row_stride, i, whole));
        for (; i < end; i += PACK_TILE) {
            const int n = min(filled - i, PACK_TILE);
            to[i / PACK_TILE] =
                n > 0 ? first_n(load_strided(line, i * step, step, n), n, 0.0f) : 0.0f;
        }
    }
}

/* A whole band of contiguous rows, for a constant type. Gives the first column that is left. */
INLINE int transpose_plainly(global float8 *packed, int pitch, tensor source, int row_stride, int i,
                             int end)
{
    source = advance(source, i);
    packed += i * pitch;
    for (uint step = 0; i + PACK_TILE <= end; i += PACK_TILE, step++) {
#pragma unroll
        for (int k = 0; k < PACK_TILE; k++)
            prefetch_packed(packed, (2L * PACK_TILE + k) * pitch);

            /* The next band, a quarter of its rows at a time: a cache line lasts four steps. */
#pragma unroll
        for (int k = 0; k < 4; k++)
            prefetch_element(source, (2L * PACK_TILE + step % 4 * 4 + k) * row_stride);
#pragma unroll
        for (int half_band = 0; half_band < 2; half_band++) {
            float8 tile[PACK_TILE];
#pragma unroll
            for (int k = 0; k < PACK_TILE; k++)
                tile[k] = load(source, (half_band * PACK_TILE + k) * row_stride, PACK_TILE);
            transpose_8x8(tile);
#pragma unroll
            for (int k = 0; k < PACK_TILE; k++)
                packed[k * pitch + half_band] = tile[k];
        }
        source = advance(source, PACK_TILE);
        packed += PACK_TILE * pitch;
    }
    return i;
}

/* Down the band first, so that a CPU writes whole cache lines. */
INLINE void pack_transposed(global float8 *packed, tensor source, const struct pack_source *from,
                            int top, int bottom, int begin, int end)
{
    const int pitch = from->padded_rows / PACK_TILE;
    if (top + 2 * PACK_TILE <= from->layout.rows && from->layout.column_stride == 1)
        WITH_FLOAT_TYPE(type, source.dtype,
                        begin = transpose_plainly(
                            packed + top / PACK_TILE, pitch,
                            advance(as_type(source, type), top * from->layout.row_stride),
                            from->layout.row_stride, begin, min(end, from->layout.columns)));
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

/* A GPU transposes a square at a time through local memory, so that neighbouring work-items both
 * read and write neighbouring addresses. The odd pitch spreads a column over the memory's banks. */
#define SQUARE 64
#define SQUARE_PITCH (SQUARE + 1)

INLINE int squares_along(int length)
{
    return (length + SQUARE - 1) / SQUARE;
}

/* Of all batches; none if the operand is not transposed. */
INLINE int square_count(const struct pack_source *from)
{
    if (!from->transposed)
        return 0;
    const int batches = from->items / from->spans_per_row / (from->padded_rows / from->band);
    return batches * squares_along(from->padded_rows) * squares_along(from->padded_columns);
}

INLINE void read_square(local float *square, tensor source, const struct matrices *layout, int top,
                        int left)
{
    const int step = layout->column_stride;
    for (int at = local_id() * WIDTH; at < SQUARE * SQUARE; at += LOCAL_SIZE * WIDTH) {
        const int row = top + at / SQUARE, i = left + at % SQUARE;
        const int n = row < layout->rows ? min(layout->columns - i, WIDTH) : 0;
        vec v = 0.0f;
        if (n > 0)
            v = first_n(load_strided(source, row * layout->row_stride + i * step, step, n), n,
                        0.0f);
        WIDE(vstore)(v, 0, square + at / SQUARE * SQUARE_PITCH + at % SQUARE);
    }
}

INLINE void write_square(global float4 *packed, const local float *square,
                         const struct pack_source *from, int top, int left)
{
    for (int at = local_id() * 4; at < SQUARE * SQUARE; at += LOCAL_SIZE * 4) {
        const int row = top + at % SQUARE, i = left + at / SQUARE;
        const local float *down = square + at % SQUARE * SQUARE_PITCH + at / SQUARE;
        if (row < from->padded_rows && i < from->padded_columns)
            packed[(i * from->padded_rows + row) / 4] =
                (float4)(down[0], down[SQUARE_PITCH], down[2 * SQUARE_PITCH],
                         down[3 * SQUARE_PITCH]);
    }
}

/* Every work-item of the work-group must reach this. */
INLINE void pack_square(global float4 *packed, local float *square, tensor source,
                        const struct pack_source *from, int index)
{
    const int across = squares_along(from->padded_columns), down = squares_along(from->padded_rows);
    const int left = index % across * SQUARE, top = index / across % down * SQUARE;
    const int batch = index / across / down;
    read_square(square, advance(source, matrix_offset(&from->layout, batch)), &from->layout, top,
                left);
    barrier(CLK_LOCAL_MEM_FENCE);
    write_square(packed + batch * (from->padded_rows / 4) * from->padded_columns, square, from, top,
                 left);
    barrier(CLK_LOCAL_MEM_FENCE);
}

/* Widens one or two operands to fp32 and pads them with zeros. A work-item takes a span of a band
 * of rows, except that a GPU deals the squares of transposed operands out among all work-groups. */
kernel void gemm_pack(global float8 *packed_a, TENSOR(a), struct pack_source from_a,
                      global float8 *packed_b, TENSOR(b), struct pack_source from_b)
{
    OPEN(a);
    OPEN(b);
#if !FOR_CPU
    local float square[SQUARE * SQUARE_PITCH];
    const int of_a = square_count(&from_a), of_both = of_a + square_count(&from_b);
    for (int index = group_id(); index < of_both; index += get_num_groups(0)) {
        const bool in_a = index < of_a;
        const struct pack_source transposed = in_a ? from_a : from_b;
        pack_square((global float4 *)(in_a ? packed_a : packed_b), square, in_a ? a : b,
                    &transposed, in_a ? index : index - of_a);
    }
#endif
    const bool is_a = global_id() < from_a.items;
    const struct pack_source from = is_a ? from_a : from_b;
    const int item = is_a ? global_id() : global_id() - from_a.items;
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
    if (!from.transposed)
        pack_straight(packed, source, &from, top, bottom, begin, end);
    else if (FOR_CPU)
        pack_transposed(packed, source, &from, top, bottom, begin, end);
}

/* The usual case on a CPU, for a constant type of `out`: rows that are contiguous, and a bias that
 * is absent, one number for the row, or fp32. Gives the first element that is left. */
INLINE int store_plainly(struct epilogue epilogue, const global float *sums, tensor bias,
                         int bias_step, tensor out, long row_stride, int i, int end)
{
    const vec shared_bias = load_bias(bias, 0, 0, 1);
    for (; i + WIDTH <= end; i += WIDTH) {
        prefetch_element(out, i + 2 * row_stride);
        store_epilogue(epilogue, LOAD_VECTOR(float, WIDTH, sums + i),
                       bias_step ? load(as_type(bias, F32), i, WIDTH) : shared_bias, out, i, 1,
                       WIDTH);
    }
    return i;
}

/* The epilogue as a pass of its own. It shares this program, which saves compiling another. */
kernel void gemm_epilogue(struct layout layout, TENSOR(out), TENSOR(sums), TENSOR(bias),
                          struct epilogue epilogue)
{
    OPEN(out);
    OPEN(sums);
    OPEN(bias);
    const row_span at = locate_span(&layout, global_id());
    const int step = layout.step[0], bias_step = layout.step[2];
    int begin = at.begin;
    if (FOR_CPU && step == 1 && layout.step[1] == 1 && begin < at.end &&
        (bias_step == 0 || (bias_step == 1 && bias.dtype == F32)))
        WITH_FLOAT_TYPE(type, out.dtype,
                        begin = store_plainly(epilogue, ELEMENTS(sums, float) + at.row[1],
                                              advance(bias, at.row[2]), bias_step,
                                              advance(as_type(out, type), at.row[0]),
                                              layout.outer_stride[0][0], begin, at.end));
    FOR_VECTORS (i, n, begin, at.end)
        store_epilogue(epilogue, LOAD_OPERAND(1, sums),
                       load_bias(bias, at.row[2] + i * bias_step, bias_step, n), out,
                       at.row[0] + i * step, step, n);
}
