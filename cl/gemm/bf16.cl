/* bf16 products for CPUs with vdpbf16ps, which adds two products to each of 16 fp32 sums.
 *
 * A 32-bit word holds two consecutive terms of a sum. a's words are broadcast from where they lie,
 * if its rows are contiguous. b is packed a chunk at a time, just before it is used, so that
 * weights cross from memory once. */
#include "gemm/bf16_dot.h"

#include "gemm/epilogue.h"
#include "lib/transpose.h"

OUT_OF_LINE void gather_tile(uint *tile, const global ushort *source, int lines, int terms,
                             int line_stride, int term_stride)
{
    for (int i = 0; i < 64; i++)
        tile[i] = 0;
    for (int line = 0; line < min(lines, 8); line++)
        for (int k = 0; k < min(terms, DOT_PACK_K); k++)
            tile[k / 2 * 8 + line] |= (uint)source[line * line_stride + k * term_stride]
                                      << k % 2 * 16;
}

/* Eight lines from `line` and eight pairs from term k, as tile[pair][line]. */
INLINE void load_tile(float8 *tile, const global ushort *source, const struct matrices *from,
                      int line, int k)
{
    const int lines = from->rows - line, terms = from->columns - k;
    const bool whole = lines >= 8 && terms >= DOT_PACK_K;
    if (lines > 0)
        source += line * from->row_stride + k * from->column_stride;
    if (whole && from->column_stride == 1) {
#pragma unroll
        for (int i = 0; i < 8; i++)
            tile[i] = as_float8(LOAD_VECTOR(ushort, 16, source + i * from->row_stride));
        transpose_8x8(tile);
    } else if (whole && from->row_stride == 1) {
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const global ushort *low = source + 2 * i * from->column_stride;
            tile[i] =
                as_float8(convert_uint8(LOAD_VECTOR(ushort, 8, low)) |
                          convert_uint8(LOAD_VECTOR(ushort, 8, low + from->column_stride)) << 16);
        }
    } else {
        uint words[64];
        gather_tile(words, source, lines, terms, from->row_stride, from->column_stride);
#pragma unroll
        for (int i = 0; i < 8; i++)
            tile[i] = as_float8(vload8(i, words));
    }
}

/* Packs DOT_TILE_N rows of `from` as [pair][line], to a multiple of DOT_PACK_K terms. A macro, as
 * the panel is global or private. */
#define PACK_PANEL(panel, source, from, line, first, terms)                                        \
    for (int k = 0; k < (terms); k += DOT_PACK_K) {                                                \
        for (int part = 0; part < DOT_TILE_N / 8; part++) {                                        \
            float8 tile[8];                                                                        \
            load_tile(tile, source, from, (line) + 8 * part, (first) + k);                         \
            _Pragma("unroll") for (int pair = 0; pair < 8; pair++)                                 \
                panel[(k / 2 + pair) * (DOT_TILE_N / 8) + part] = tile[pair];                      \
        }                                                                                          \
    }

/* For an `a` that cannot be read in place. A work-item packs DOT_TILE_N rows. */
kernel void dot_pack(global float8 *panels, TENSOR(source), struct matrices from, int batches)
{
    OPEN(source);
    const int panel_count = (from.rows + DOT_TILE_N - 1) / DOT_TILE_N;
    const int batch = global_id() / panel_count, line = global_id() % panel_count * DOT_TILE_N;
    const int terms = (from.columns + DOT_PACK_K - 1) / DOT_PACK_K * DOT_PACK_K;
    if (batch >= batches)
        return;
    const global ushort *matrix = ELEMENTS(source, ushort) + matrix_offset(&from, batch);
    panels += (size_t)global_id() * terms * (DOT_TILE_N / 16);
    PACK_PANEL(panels, matrix, &from, line, 0, terms);
}

/* So many terms of a panel stay in the L1 cache while a block's rows pass. */
#define CHUNK 384

OUT_OF_LINE void pack_chunk(float8 *panel, const global ushort *b, const struct matrices *from,
                            int line, int first, int terms)
{
    PACK_PANEL(panel, b, from, line, first, terms);
}

/* Asks for one of `shares` of the cache lines that pack_chunk will read. */
INLINE void prefetch_chunk(tensor b, const struct matrices *from, int line, int first, int share,
                           int shares)
{
    enum { PER_LINE = 32 }; /* elements */
    const int count = min(CHUNK, from->columns - first), each = (count + shares - 1) / shares;
    const long start = (long)line * from->row_stride + (long)first * from->column_stride;
    for (int i = share * each; i < min(share * each + each, count); i++)
        prefetch_element(
            b, start + (from->column_stride == 1
                            ? i % PER_LINE * (long)from->row_stride + i / PER_LINE * PER_LINE
                            : i * (long)from->column_stride));
}

INLINE uint word_at(const global ushort *at)
{
    return as_uint(LOAD_VECTOR(ushort, 2, at));
}

/* A tile's rows begin at `starts`, and their words are `step` elements apart. */
OUT_OF_LINE void multiply_tile(vec *totals, bool adds, const global ushort *const *starts, int step,
                               const uvec *panel, int pairs)
{
    vec sums[2 * DOT_TILE_M];
#pragma unroll
    for (int i = 0; i < 2 * DOT_TILE_M; i++)
        sums[i] = 0.0f;
    const global ushort *rows[DOT_TILE_M]; /* in registers */
#pragma unroll
    for (int i = 0; i < DOT_TILE_M; i++)
        rows[i] = starts[i];
    long at = 0;
#pragma unroll 1
    for (const uvec *end = panel + 2 * pairs; panel < end; panel += 2, at += step) {
#pragma unroll
        for (int i = 0; i < 2 * DOT_TILE_M; i++)
            sums[i] = add_dot(sums[i], (uvec)word_at(rows[i / 2] + at), panel[i % 2]);
    }
    if (adds) {
#pragma unroll
        for (int i = 0; i < 2 * DOT_TILE_M; i++)
            sums[i] += totals[i];
    }
#pragma unroll
    for (int i = 0; i < 2 * DOT_TILE_M; i++)
        totals[i] = sums[i];
}

/* For a whole tile with contiguous rows, and a bias that is the same in each. */
INLINE void store_rows(const output_matrix *to, tensor out, int row, int column, const vec *tile)
{
    for (int side = 0; side < 2; side++, column += WIDTH) {
        const vec bias = load_bias(to->bias, column * to->bias_column, to->bias_column, WIDTH);
#pragma unroll 2
        for (int i = 0; i < DOT_TILE_M; i++)
            store_epilogue(to->epilogue, tile[2 * i + side], bias, out,
                           (row + i) * to->out_row + column, 1, WIDTH);
    }
}

INLINE void store_tile(const output_matrix *to, int row, int column, const vec *tile)
{
    const bool plain = row + DOT_TILE_M <= to->m && column + DOT_TILE_N <= to->n &&
                       to->out_column == 1 && to->bias_row == 0;
    if (plain && to->out.dtype == BF16) {
        store_rows(to, as_type(to->out, BF16), row, column, tile);
    } else if (plain && to->out.dtype == F32) {
        store_rows(to, as_type(to->out, F32), row, column, tile);
    } else {
#pragma unroll 1
        for (int i = 0; i < 2 * min(DOT_TILE_M, to->m - row); i++)
            store_sums(to, row + i / 2, column + i % 2 * WIDTH, tile[i]);
    }
}

/* A work-item makes one block of the result. The rows of `b_lines` are b's columns. */
kernel void dot_multiply(OUTPUT_PARAMETERS, TENSOR(a), struct matrices a_rows, TENSOR(b),
                         struct matrices b_lines, struct dot_blocks blocks, int batches)
{
    const int m = output.out.rows, n = output.out.columns, k = b_lines.columns;
    const int blocks_m = (m + blocks.rows - 1) / blocks.rows;
    const int blocks_n = (n + blocks.columns - 1) / blocks.columns;
    const int top = global_id() % blocks_m * blocks.rows, height = min(blocks.rows, m - top);
    const int left = global_id() / blocks_m % blocks_n * blocks.columns;
    const int right = min(left + blocks.columns, n), batch = global_id() / blocks_m / blocks_n;
    if (batch >= batches)
        return;
    OPEN(a);
    OPEN(b);
    OPEN_OUTPUT(to, batch);
    const tensor b_matrix = advance(as_type(b, BF16), matrix_offset(&b_lines, batch));
    const global ushort *a_matrix = ELEMENTS(a, ushort) + matrix_offset(&a_rows, batch);
    const int tiles = (height + DOT_TILE_M - 1) / DOT_TILE_M;

    vec totals[DOT_BLOCK_M * DOT_BLOCK_N / WIDTH];
    for (int first = 0; first < k; first += CHUNK) {
        const int terms = min(CHUNK, k - first);
        const global ushort *rows[DOT_BLOCK_M];
        for (int i = 0; i < tiles * DOT_TILE_M; i++) {
            const int row = min(top + i, m - 1);
            rows[i] = a_matrix + row / DOT_TILE_N * blocks.a_panel_stride +
                      row % DOT_TILE_N * blocks.a_row_stride + first / 2 * blocks.a_pair_stride;
        }
        vec *tile = totals;
        for (int x = left; x < right; x += DOT_TILE_N) {
            uvec panel[CHUNK];
            pack_chunk((float8 *)panel, ELEMENTS(b_matrix, ushort), &b_lines, x, first, terms);
            const bool wraps = x + DOT_TILE_N >= right && first + CHUNK < k;
            const int next_x = wraps ? left : x + DOT_TILE_N;
            const int next_first = wraps ? first + CHUNK : next_x < right ? first : 0;
            for (int t = 0; t < tiles; t++) {
                prefetch_chunk(b_matrix, &b_lines, next_x, next_first, t, tiles);
                multiply_tile(tile, first > 0, rows + t * DOT_TILE_M, blocks.a_pair_stride, panel,
                              (terms + 1) / 2);
                if (first + CHUNK >= k)
                    store_tile(&to, top + t * DOT_TILE_M, x, tile);
                tile += k > CHUNK ? 2 * DOT_TILE_M : 0;
            }
        }
    }
}
