/* bf16 products for CPUs with vdpbf16ps, which adds two products to each of 16 fp32 sums.
 *
 * A 32-bit word holds two consecutive terms of a sum. Operands are packed as
 * [batch][panel][pair of terms][line of the panel], so the inner loop reads both in order. */
#define WIDTH 16
#include "gemm/bf16_types.h"
#include "lib/common.h"

#include "gemm/epilogue.h"
#include "lib/transpose.h"

#ifdef HAS_INSTRUCTION
INLINE vec add_dot(vec sums, uvec a, uvec b)
{
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
}
#else
INLINE vec flushed(vec v)
{
    return (as_uvec(v) & 0x7f800000u) == 0 ? (vec)0.0f : v;
}

/* As the manual has it: the high terms first, with every subnormal taken as zero. */
INLINE vec add_dot(vec sums, uvec a, uvec b)
{
    sums = flushed(fma(flushed(as_vec(a & 0xffff0000u)), flushed(as_vec(b & 0xffff0000u)), sums));
    return flushed(fma(flushed(as_vec(a << 16)), flushed(as_vec(b << 16)), sums));
}
#endif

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

/* A work-item packs one panel of `width` lines, which are the rows of `from`. */
kernel void dot_pack(global float8 *panels, TENSOR(source), struct matrices from, int width,
                     int batches)
{
    OPEN(source);
    const int panel_count = (from.rows + width - 1) / width, pitch = width / 8;
    const int batch = global_id() / panel_count, first = global_id() % panel_count * width;
    const int tiles = (from.columns + DOT_PACK_K - 1) / DOT_PACK_K;
    if (batch >= batches)
        return;
    const global ushort *matrix = ELEMENTS(source, ushort) + matrix_offset(&from, batch);
    panels += (size_t)global_id() * tiles * width;
    for (int t = 0; t < tiles; t++) {
        for (int part = 0; part < pitch; part++) {
            float8 tile[8];
            load_tile(tile, matrix, &from, first + 8 * part, t * DOT_PACK_K);
#pragma unroll
            for (int pair = 0; pair < 8; pair++)
                panels[(t * 8 + pair) * pitch + part] = tile[pair];
        }
    }
}

INLINE void multiply_tile(vec *result, const global uint *a, const global uvec *b, int pairs)
{
    vec sums[2 * DOT_TILE_M];
#pragma unroll
    for (int i = 0; i < 2 * DOT_TILE_M; i++)
        sums[i] = 0.0f;
    for (int pair = 0; pair < pairs; pair++, a += DOT_TILE_M, b += 2) {
#pragma unroll
        for (int i = 0; i < 2 * DOT_TILE_M; i++)
            sums[i] = add_dot(sums[i], (uvec)a[i / 2], b[i % 2]);
    }
#pragma unroll
    for (int i = 0; i < 2 * DOT_TILE_M; i++)
        result[i] = sums[i];
}

/* A work-item makes one block of the result, from packed a and b. */
kernel void dot_multiply(OUTPUT_PARAMETERS, const global uint *a, const global uvec *b, int pairs,
                         int batches)
{
    const int m = output.out.rows, n = output.out.columns;
    const int blocks_m = (m + DOT_BLOCK_M - 1) / DOT_BLOCK_M;
    const int blocks_n = (n + DOT_BLOCK_N - 1) / DOT_BLOCK_N;
    const int top = global_id() % blocks_m * DOT_BLOCK_M;
    const int left = global_id() / blocks_m % blocks_n * DOT_BLOCK_N;
    const int batch = global_id() / blocks_m / blocks_n;
    if (batch >= batches)
        return;
    OPEN_OUTPUT(to, batch);
    a += (size_t)batch * ((m + DOT_TILE_M - 1) / DOT_TILE_M) * DOT_TILE_M * pairs;
    b += (size_t)batch * ((n + DOT_TILE_N - 1) / DOT_TILE_N) * 2 * pairs;

    for (int x = left; x < min(left + DOT_BLOCK_N, n); x += DOT_TILE_N) {
        for (int y = top; y < min(top + DOT_BLOCK_M, m); y += DOT_TILE_M) {
            vec tile[2 * DOT_TILE_M];
            multiply_tile(tile, a + (size_t)y * pairs, b + (size_t)(x / WIDTH) * pairs, pairs);
#pragma unroll 1
            for (int i = 0; i < 2 * min(DOT_TILE_M, m - y); i++)
                store_sums(&to, y + i / 2, x + i % 2 * WIDTH, tile[i]);
        }
    }
}
