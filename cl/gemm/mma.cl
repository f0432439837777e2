/* fp16 and bf16 products on NVIDIA's tensor cores, with fp32 sums. Only for the GPU shape.
 *
 * A work-group makes 128 x 128 results, and each of its 2 x 4 warps 64 x 32 of them, as 4 x 4
 * fragments. Local memory holds two stages, each a tile of a and a tile of b: one is multiplied
 * while the next is on its way. A tile lies as its operand does, and ldmatrix transposes it where
 * it must.
 *
 * The host defines FORM to get the real instructions. Without it they are emulated, and the form is
 * an argument, so that one program serves all. */
#include "gemm/mma_types.h"
#include "lib/common.h"

#include "gemm/epilogue.h"

#ifdef FORM
#include "gemm/mma_ptx.h"
#else
#include "gemm/mma_emulated.h"
#endif

#define TILE_CHUNKS (MMA_SIDE * MMA_STEP / MMA_CHUNK)
#define STAGE_CHUNKS (2 * TILE_CHUNKS)
#define WARP_M 64
#define WARP_N 32
#define BAND 8

/* One matrix as it lies in memory, and the work-group's first line of it. */
typedef struct {
    const global ushort *data;
    int rows, columns, pitch, first_line;
    bool transposed;
} operand;

INLINE operand open_operand(tensor t, const struct matrices *layout, int batch, int first_line,
                            bool transposed)
{
    const operand x = {ELEMENTS(t, ushort) + matrix_offset(layout, batch),
                       layout->rows,
                       layout->columns,
                       layout->row_stride,
                       first_line,
                       transposed};
    return x;
}

INLINE uint chunks_per_row(bool transposed)
{
    return (transposed ? MMA_SIDE : MMA_STEP) / MMA_CHUNK;
}

/* Where a tile keeps a chunk. Each row is permuted, so that no bank is used twice by eight chunks
 * in order, which is how they are written, or by eight above each other, which is how they are
 * read. */
INLINE int swizzled(uint row, uint chunk, bool transposed)
{
    return row * chunks_per_row(transposed) + (chunk ^ (transposed ? row % 8 : row / 2 % 4));
}

/* Starts to copy the tile from term k on to chunks[tile], with zeros past the operand's edges. */
INLINE void fetch_tile(machine *m, local uint4 *chunks, int tile, operand x, int k)
{
#pragma unroll
    for (int first = 0; first < TILE_CHUNKS; first += MMA_LOCAL_SIZE) {
        const uint index = first + local_id() % (uint)MMA_LOCAL_SIZE;
        const int row = index / chunks_per_row(x.transposed),
                  chunk = index % chunks_per_row(x.transposed);
        const int from_row = (x.transposed ? k : x.first_line) + row;
        const int from_column = (x.transposed ? x.first_line : k) + chunk * MMA_CHUNK;
        const int count = from_row < x.rows ? clamp(x.columns - from_column, 0, MMA_CHUNK) : 0;
        copy_async(m, chunks, tile + swizzled(row, chunk, x.transposed),
                   x.data + (count > 0 ? from_row * x.pitch + from_column : 0), count);
    }
}

INLINE void fetch_stage(machine *m, local uint4 *chunks, int step, operand a, operand b)
{
    fetch_tile(m, chunks, step % 2 * STAGE_CHUNKS, a, step * MMA_STEP);
    fetch_tile(m, chunks, step % 2 * STAGE_CHUNKS + TILE_CHUNKS, b, step * MMA_STEP);
}

/* The 8 x 8 matrix at (line, k) of a tile. Each eight lanes name a matrix of their own. */
INLINE uint4 load_fragments(machine *m, const local uint4 *tile, uint line, uint k, bool transposed)
{
    const uint row = (transposed ? k : line) + local_id() % 8u;
    return load_matrices(m, tile, swizzled(row, (transposed ? line : k) / MMA_CHUNK, transposed),
                         transposed);
}

INLINE void multiply_stage(machine *m, float4 *sums, const local uint4 *stage, int form)
{
    const uint lane = local_id(), warp = lane / 32;
    const uint top = warp / 4 * WARP_M, left = warp % 4 * WARP_N;
    const uint odd = lane / 8 % 2 * 8, late = lane / 16 % 2 * 8; /* for this lane's matrix */
    OVER_FRAGMENTS
    for (int k = 0; k < MMA_STEP; k += 16) {
        uint2 b[4];
        OVER_FRAGMENTS
        for (int j = 0; j < 4; j += 2) {
            const uint4 two = load_fragments(m, stage + TILE_CHUNKS, left + 8 * j + late, k + odd,
                                             form & MMA_B_TRANSPOSED);
            b[j] = two.lo;
            b[j + 1] = two.hi;
        }
        OVER_FRAGMENTS
        for (int i = 0; i < 4; i++) {
            const uint4 a =
                load_fragments(m, stage, top + 16 * i + odd, k + late, form & MMA_A_TRANSPOSED);
            OVER_FRAGMENTS
            for (int j = 0; j < 4; j++)
                sums[4 * i + j] =
                    multiply_add(m, a, b[j], sums[4 * i + j], form & MMA_BF16 ? BF16 : F16);
        }
    }
}

/* Results pass through local memory, so that they leave in whole rows: 16 rows from each warp at a
 * time. The padding puts four rows of a fragment in different banks. */
#define RESULT_PITCH (MMA_SIDE + 8)

INLINE void lay_out_results(local float *results, const float4 *fragments)
{
    const uint lane = local_id(), warp = lane / 32;
    results += (warp / 4 * 16 + lane % 32 / 4) * RESULT_PITCH + warp % 4 * WARP_N + lane % 4 * 2;
#pragma unroll
    for (int j = 0; j < 4; j++) {
        *(local float2 *)(results + 8 * j) = fragments[j].lo;
        *(local float2 *)(results + 8 * j + 8 * RESULT_PITCH) = fragments[j].hi;
    }
}

INLINE void store_results(const local float *results, const output_matrix *to, int top, int left)
{
    const int column = local_id() % 32 * WIDTH;
#pragma unroll 1
    for (int row = local_id() / 32; row < 32; row += MMA_LOCAL_SIZE / 32)
        store_sums(to, top + row / 16 * WARP_M + row % 16, left + column,
                   *(const local vec *)(results + row * RESULT_PITCH + column));
}

/* The work-group's (top, left, batch). Work-groups go down a band of rows before they go right, so
 * that those that run together share their operands in the cache. */
INLINE int3 find_tile(int rows, int columns)
{
    const int down = (rows + MMA_SIDE - 1) / MMA_SIDE, wide = (columns + MMA_SIDE - 1) / MMA_SIDE;
    const int tile = group_id() % (down * wide), band = tile / wide / BAND * BAND;
    const int height = min(BAND, down - band), within = tile - band * wide;
    return (int3)((band + within % height) * MMA_SIDE, within / height * MMA_SIDE,
                  group_id() / (down * wide));
}

/* The layouts give the operands as they lie in memory; every row of them starts at a multiple of
 * MMA_CHUNK. */
/* clang-format off */
__attribute__((reqd_work_group_size(MMA_LOCAL_SIZE, 1, 1)))
kernel void mma_multiply(OUTPUT_PARAMETERS, TENSOR(stored_a), struct matrices a_layout,
                         TENSOR(stored_b), struct matrices b_layout, int k, int form,
                         global uint *scratch)
/* clang-format on */
{
    local uint4 chunks[2 * STAGE_CHUNKS];
    OPEN(stored_a);
    OPEN(stored_b);
#ifdef FORM
    form = FORM;
#endif
    machine m;
    machine_start(&m, scratch);
    const int3 tile = find_tile(output.out.rows, output.out.columns);
    const operand a = open_operand(stored_a, &a_layout, tile.z, tile.x, form & MMA_A_TRANSPOSED);
    const operand b = open_operand(stored_b, &b_layout, tile.z, tile.y, form & MMA_B_TRANSPOSED);
    float4 sums[16];
#pragma unroll
    for (int i = 0; i < 16; i++)
        sums[i] = 0.0f;

    const int steps = (k + MMA_STEP - 1) / MMA_STEP;
    fetch_stage(&m, chunks, 0, a, b);
#pragma unroll 1
    for (int step = 0; step < steps; step++) {
        wait_for_copies(&m, chunks);
        barrier(CLK_LOCAL_MEM_FENCE); /* this stage is whole, and nobody still reads the other */
        if (step + 1 < steps)
            fetch_stage(&m, chunks, step + 1, a, b);
        multiply_stage(&m, sums, chunks + step % 2 * STAGE_CHUNKS, form);
    }

    OPEN_OUTPUT(to, tile.z);
    OVER_FRAGMENTS
    for (int i = 0; i < 4; i++) {
        barrier(CLK_LOCAL_MEM_FENCE);
        lay_out_results((local float *)chunks, sums + 4 * i);
        barrier(CLK_LOCAL_MEM_FENCE);
        store_results((const local float *)chunks, &to, tile.x + 16 * i, tile.y);
    }
}
