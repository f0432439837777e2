/* What the tensor-core kernels share: the instructions, and tiles of 16-bit elements in local
 * memory. Only for the GPU shape.
 *
 * The host defines FORM to get the real instructions. Without it they are emulated, and the form is
 * an argument, so that one program serves all.
 *
 * The kernels have no reqd_work_group_size: given one, ptxas spills registers to fit more groups.
 */
#ifndef CL_GEMM_MMA_TILES_H
#define CL_GEMM_MMA_TILES_H

#include "lib/common.h"

#include "gemm/mma_types.h"

#ifdef FORM
#include "gemm/mma_ptx.h"
#define FORM_OR(argument) FORM
#else
#include "gemm/mma_emulated.h"
#define FORM_OR(argument) (argument)
#endif

/* For a loop with no instruction in it, whose count is known only once it is inlined. Clang would
 * unroll that in part beforehand, and leave its fragments on the stack. */
#define FOR_FIRST(i, count, most)                                                                  \
    FOR_FRAGMENTS (i, most)                                                                        \
        if (i < (count))

/* Of a known range, which lets the compiler fold much of the arithmetic on it. */
INLINE uint item_id(void)
{
    return local_id() % (uint)MMA_LOCAL_SIZE;
}

/* Where a tile whose rows have `width` chunks keeps one. Each row is permuted, so that no bank is
 * used twice by eight chunks above each other, which is how they are read, or by eight in one row
 * or four in each of two, which is how they are written. */
INLINE int swizzled(uint row, uint chunk, uint width)
{
    return row * width + (chunk ^ (row / 2 % 4) ^ (width > 4 ? row % 2 * 4 : 0));
}

typedef struct {
    const local uint4 *chunks;
    uint width;
    bool transposed; /* it is [k][line] */
} tile;

/* The 8 x 8 matrix at (line, k) of a tile. Each eight lanes name a matrix of their own. */
INLINE uint4 load_fragments(machine *m, const tile *from, uint line, uint k)
{
    const uint row = (from->transposed ? k : line) + item_id() % 8;
    const uint chunk = (from->transposed ? line : k) / MMA_CHUNK;
    return load_matrices(m, from->chunks, swizzled(row, chunk, from->width), from->transposed);
}

/* 16 lines of 16 terms, as the a of multiply_add. */
INLINE uint4 load_a(machine *m, const tile *from, uint line, uint k)
{
    return load_fragments(m, from, line + item_id() / 8 % 2 * 8, k + item_id() / 16 % 2 * 8);
}

/* The same as two b, for multiply_pair. */
INLINE uint4 load_b(machine *m, const tile *from, uint line, uint k)
{
    return load_fragments(m, from, line + item_id() / 16 % 2 * 8, k + item_id() / 8 % 2 * 8);
}

/* Adds 16 x 16 results to two fragments. */
INLINE void multiply_pair(machine *m, float4 *sums, uint4 a, uint4 b, int dtype)
{
    FOR_FRAGMENTS (i, 2)
        sums[i] = multiply_add(m, a, i ? b.hi : b.lo, sums[i], dtype);
}

/* Results pass through local memory, so that they leave in whole rows. Rows are padded by this
 * much, which puts four rows of a fragment in different banks. */
#define RESULT_PADDING 8

/* Writes 16 rows of `count` fragments, which are at most 16. */
INLINE void lay_out_results(local float *results, int pitch, const float4 *fragments, int count)
{
    results += item_id() % 32 / 4 * pitch + item_id() % 4 * 2;
    FOR_FIRST (j, count, 16) {
        *(local float2 *)(results + 8 * j) = fragments[j].lo;
        *(local float2 *)(results + 8 * j + 8 * pitch) = fragments[j].hi;
    }
}

#endif
