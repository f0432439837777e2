/* fp16 and bf16 products on NVIDIA's tensor cores, with fp32 sums.
 *
 * A work-group makes a tile of results from one split of the terms, and each of its 2 x 2 warps a
 * quarter of that tile. Each operand has a ring of stages in local memory, each of MMA_STEP terms.
 * A stage lies as its operand does, and ldmatrix transposes it where it must. Fragments are loaded
 * half a step ahead, so a stage is refilled while its last terms are still being multiplied.
 *
 * The loop checks no bounds. Lines past an edge repeat the last one, and their results are dropped;
 * the last terms, which may be ragged, are fetched first, before the loop. */
#include "gemm/mma_tiles.h"

/* NVIDIA's driver takes a few bytes of the 48 KiB for itself, so six of the largest stages would
 * not build. b, which may be gathered, gets the fifth. */
#define LOCAL_CHUNKS (5 * 128 * MMA_STEP / MMA_CHUNK)
#define A_STAGES(form) (MMA_HALF_N & (form) ? 4 : MMA_HALF_M & (form) ? 3 : 2)
#define B_STAGES(form) (MMA_HALF_N & (form) ? 4 : 3)

/* A warp's fragments of 16 lines, and a work-item's copies in a stage, are each side / 32. */
#define MAX_SHARE 4

/* A work-item's copies in a stage have the same k, and lines that stay the same in every step. */
typedef struct {
    const global ushort *data;
    const struct mma_gather *gather;
    bool transposed, gathered;
    int pitch, lines, side;
    int first_chunk, stages, stage;
    uint4 *line; /* [MAX_SHARE]: see position_at. Only w counts unless it is gathered */
} operand;

/* The z, y and x of a position's window, and their offset. These may wrap round. */
INLINE uint4 position_at(const struct mma_gather *g, int position)
{
    const uint4 at = coordinates_of(position, &g->positions);
    const uint z = at.s1 * g->stride[0] + g->origin[0], y = at.s2 * g->stride[1] + g->origin[1];
    const uint x = at.s3 * g->stride[2] + g->origin[2];
    return (uint4)(z, y, x,
                   (((at.s0 * g->size[0] + z) * g->size[1] + y) * g->size[2] + x) * g->channels);
}

/* What a term adds to those. */
INLINE uint4 term_at(const struct mma_gather *g, uint term)
{
    const uint4 at = coordinates_of(term / MMA_CHUNK, &g->terms);
    const uint z = at.s0 * g->dilation[0], y = at.s1 * g->dilation[1], x = at.s2 * g->dilation[2];
    return (uint4)(z, y, x,
                   ((z * g->size[1] + y) * g->size[2] + x) * g->channels + at.s3 * MMA_CHUNK);
}

/* For an index along the operand's rows, or within one. */
INLINE uint4 locate(const operand *x, int index, bool is_row)
{
    if (x->gathered)
        return is_row ? position_at(x->gather, index) : term_at(x->gather, index);
    return (uint4)(0, 0, 0, is_row ? (uint)index * x->pitch : index);
}

INLINE void find_lines(operand *x, int first)
{
    FOR_FRAGMENTS (i, x->side / 32) {
        const int within = x->transposed ? item_id() % 4 * MMA_CHUNK : item_id() / 4;
        const int last = x->transposed ? (x->lines - 1) & -MMA_CHUNK : x->lines - 1;
        x->line[i] = locate(x, min(first + within + 32 * i, last), !x->transposed);
    }
}

INLINE int stage_start(const operand *x, int stage)
{
    return x->first_chunk + stage * x->side * (MMA_STEP / MMA_CHUNK);
}

INLINE uint stage_width(const operand *x)
{
    return (x->transposed ? x->side : MMA_STEP) / MMA_CHUNK;
}

/* Starts to copy the terms from k on. Only if they are `ragged` may they pass k_end, or be the last
 * row of a transposed operand, behind which nothing may be read. */
INLINE void fetch(machine *m, local uint4 *chunks, const operand *x, int stage, int k, bool ragged,
                  int k_end)
{
    const uint row = item_id() / 4, chunk = item_id() % 4;
    k += x->transposed ? row : chunk * MMA_CHUNK;
    const uint4 term = locate(x, k, x->transposed);
    FOR_FRAGMENTS (i, x->side / 32) {
        const uint4 at = term + x->line[i];
        bool exists = !ragged || k < k_end;
        int count = MMA_CHUNK;
        if (x->gathered)
            exists &= (at.x < x->gather->size[0]) & (at.y < x->gather->size[1]) &
                      (at.z < x->gather->size[2]);
        else if (ragged)
            count = min(count, x->transposed ? x->lines - (int)x->line[i].w : k_end - k);
        const int to = x->transposed ? swizzled(row, chunk + 4 * i, stage_width(x))
                                     : swizzled(row + 32 * i, chunk, stage_width(x));
        copy_async(m, chunks, stage_start(x, stage) + to, x->data + (exists ? at.w : 0),
                   exists ? count : 0);
    }
}

typedef struct {
    int begin, end, steps;
} k_range;

/* One group of copies, which is empty past the last step. */
INLINE void fetch_step(machine *m, local uint4 *chunks, const operand *x, int stage, k_range k,
                       int step, bool is_first)
{
    if (step < k.steps)
        fetch(m, chunks, x, stage, k.begin + ((is_first ? k.steps : step) - 1) * MMA_STEP, is_first,
              k.end);
    commit_copies(m);
}

/* Refills the stage that `step` has used, and moves on to the next. */
INLINE void turn_ring(machine *m, local uint4 *chunks, operand *x, k_range k, int step)
{
    fetch_step(m, chunks, x, x->stage, k, step + x->stages, false);
    x->stage = x->stage + 1 == x->stages ? 0 : x->stage + 1;
}

typedef struct {
    uint4 a[MAX_SHARE], b[MAX_SHARE];
} fragments;

INLINE void load_half_step(machine *m, fragments *to, const local uint4 *chunks, const operand *a,
                           const operand *b, int k)
{
    const uint warp = item_id() / 32;
    const tile of_a = {chunks + stage_start(a, a->stage), stage_width(a), a->transposed};
    const tile of_b = {chunks + stage_start(b, b->stage), stage_width(b), b->transposed};
    FOR_FRAGMENTS (i, a->side / 32)
        to->a[i] = load_a(m, &of_a, warp / 2 * a->side / 2 + 16 * i, k);
    FOR_FRAGMENTS (j, b->side / 32)
        to->b[j] = load_b(m, &of_b, warp % 2 * b->side / 2 + 16 * j, k);
}

/* sums is [MAX_SHARE][ROW_FRAGMENTS]. */
#define ROW_FRAGMENTS (2 * MAX_SHARE)

INLINE void multiply_half_step(machine *m, float4 *sums, const fragments *from, int form)
{
    const int wide = MMA_TILE_N(form) / 32;
    FOR_FRAGMENTS (at, MMA_TILE_M(form) / 32 * wide)
        multiply_pair(m, sums + at / wide * ROW_FRAGMENTS + at % wide * 2, from->a[at / wide],
                      from->b[at % wide], form & MMA_BF16 ? BF16 : F16);
}

/* The groups of copies alternate between the operands, and the deeper ring is always a group
 * ahead. So a step's two stages are whole once only the later steps' groups are pending. */
INLINE void multiply_range(machine *m, float4 *sums, local uint4 *chunks, operand *a, operand *b,
                           k_range k, int form)
{
    FOR_FRAGMENTS (step, b->stages) {
        fetch_step(m, chunks, b, step, k, step, step == 0);
        if (step < a->stages)
            fetch_step(m, chunks, a, step, k, step, step == 0);
    }
    wait_for_copies(m, chunks, a->stages + b->stages - 2);
    barrier(CLK_LOCAL_MEM_FENCE);

    fragments early, late;
    load_half_step(m, &early, chunks, a, b, 0);
#pragma unroll 1
    for (int step = 0; step < k.steps; step++) {
        load_half_step(m, &late, chunks, a, b, MMA_STEP / 2);
        multiply_half_step(m, sums, &early, form);
        wait_for_copies(m, chunks, a->stages + b->stages - 4);
        barrier(CLK_LOCAL_MEM_FENCE); /* the next stages are whole, and nobody still reads these */
        turn_ring(m, chunks, a, k, step);
        turn_ring(m, chunks, b, k, step);
        load_half_step(m, &early, chunks, a, b, 0);
        multiply_half_step(m, sums, &late, form);
    }
}

/* ---- Results leave 32 rows at a time: 16 from `top` on, and 16 from half a tile further ---- */

INLINE int result_row(int top, int row, int form)
{
    return top + row / 16 * MMA_TILE_M(form) / 2 + row % 16;
}

/* For whole vectors along contiguous rows, with the same bias in each row. */
INLINE void store_along_rows(const local float *results, const output_matrix *to, tensor out,
                             int top, int left, int form)
{
    const int side = MMA_TILE_N(form), column = item_id() % (side / WIDTH) * WIDTH;
    const vec bias = load_bias(to->bias, (left + column) * to->bias_column, to->bias_column, WIDTH);
#pragma unroll 2
    for (int first = 0; first < 32; first += MMA_LOCAL_SIZE * WIDTH / side) {
        const int row = first + item_id() / (side / WIDTH);
        const vec sums = *(const local vec *)(results + row * (side + RESULT_PADDING) + column);
        if (result_row(top, row, form) < to->m)
            store_epilogue(to->epilogue, sums, bias, out,
                           result_row(top, row, form) * to->out_row + left + column, 1, WIDTH);
    }
}

/* For any layout. A work-item has a column, so neighbours still write neighbouring addresses. */
INLINE void store_down_columns(const local float *results, const output_matrix *to, tensor out,
                               int top, int2 start, int form)
{
    const int side = MMA_TILE_N(form);
#pragma unroll 1
    for (int row = item_id() / side * MAX_SUMS_DOWN; row < 32 && start.x >= 0;
         row += MMA_LOCAL_SIZE / side * MAX_SUMS_DOWN) {
        float sums[MAX_SUMS_DOWN];
#pragma unroll
        for (int i = 0; i < MAX_SUMS_DOWN; i++)
            sums[i] = results[(row + i) * (side + RESULT_PADDING) + item_id() % side];
        store_sums_down(to, out, result_row(top, row, form), start, sums, MAX_SUMS_DOWN);
    }
}

INLINE void store_tile(local float *results, float4 *sums, const output_matrix *to,
                       const struct column_map *columns, bool in_vectors, int2 corner, int form)
{
    const int side = MMA_TILE_N(form), pitch = side + RESULT_PADDING, warp = item_id() / 32;
    const int2 start = find_column(columns, to, corner.y + item_id() % side);
#pragma unroll 1
    for (int pass = 0; pass < MMA_TILE_M(form) / 32; pass++) {
        const int top = corner.x + 16 * pass;
        barrier(CLK_LOCAL_MEM_FENCE);
        lay_out_results(results + warp / 2 * 16 * pitch + warp % 2 * side / 2, pitch, sums,
                        side / 16);
        FOR_FRAGMENTS (i, (MAX_SHARE - 1) * ROW_FRAGMENTS)
            sums[i] = sums[i + ROW_FRAGMENTS]; /* registers cannot be indexed by `pass` */
        barrier(CLK_LOCAL_MEM_FENCE);
        if (in_vectors && corner.y + side <= to->n)
            WITH_FLOAT_TYPE(
                type, to->out.dtype,
                store_along_rows(results, to, as_type(to->out, type), top, corner.y, form));
        else
            WITH_FLOAT_TYPE(
                type, to->out.dtype,
                store_down_columns(results, to, as_type(to->out, type), top, start, form));
    }
}

/* The work-group's (top, left, matrix). Work-groups go down a band of rows before they go right, so
 * that those that run together share their operands in the cache. */
INLINE int3 find_tile(int rows, int columns, int form)
{
    enum { BAND = 8 };
    const int down = (rows - 1) / MMA_TILE_M(form) + 1, wide = (columns - 1) / MMA_TILE_N(form) + 1;
    const int index = group_id() % (down * wide), band = index / wide / BAND * BAND;
    const int height = min((int)BAND, down - band), within = index - band * wide;
    return (int3)((band + within % height) * MMA_TILE_M(form), within / height * MMA_TILE_N(form),
                  group_id() / (down * wide));
}

/* The layouts give the operands as they lie in memory; every row of them starts at a multiple of
 * MMA_CHUNK. The output has a matrix for each split of `split_length` terms, and each of `batches`.
 */
kernel void mma_multiply(OUTPUT_PARAMETERS, struct column_map columns, int in_vectors,
                         TENSOR(stored_a), struct matrices a_layout, TENSOR(stored_b),
                         struct matrices b_layout, struct mma_gather windows, int batches, int k,
                         int split_length, int given_form, global uint *scratch)
{
    local uint4 chunks[LOCAL_CHUNKS];
    OPEN(stored_a);
    OPEN(stored_b);
    const int form = FORM_OR(given_form);
    machine m;
    machine_start(&m, scratch);
    const int3 at = find_tile(output.out.rows, output.out.columns, form);
    uint4 a_lines[MAX_SHARE], b_lines[MAX_SHARE];
    operand a = {.data = ELEMENTS(stored_a, ushort) + matrix_offset(&a_layout, at.z % batches),
                 .transposed = form & MMA_A_TRANSPOSED,
                 .pitch = a_layout.row_stride,
                 .lines = output.out.rows,
                 .side = MMA_TILE_M(form),
                 .stages = A_STAGES(form),
                 .line = a_lines};
    operand b = {.data = ELEMENTS(stored_b, ushort) + matrix_offset(&b_layout, at.z % batches),
                 .gather = &windows,
                 .transposed = form & MMA_B_TRANSPOSED,
                 .gathered = form & MMA_B_GATHERED,
                 .pitch = b_layout.row_stride,
                 .lines = output.out.columns,
                 .side = MMA_TILE_N(form),
                 .first_chunk = stage_start(&a, a.stages),
                 .stages = B_STAGES(form),
                 .line = b_lines};
    find_lines(&a, at.x);
    find_lines(&b, at.y);

    float4 sums[MAX_SHARE * ROW_FRAGMENTS];
    FOR_FRAGMENTS (i, MAX_SHARE * ROW_FRAGMENTS)
        sums[i] = 0.0f;
    const int begin = at.z / batches * split_length, length = min(split_length, k - begin);
    const k_range range = {begin, begin + length, (length + MMA_STEP - 1u) / MMA_STEP};
    multiply_range(&m, sums, chunks, &a, &b, range, form);

    OPEN_OUTPUT(to, at.z);
    store_tile((local float *)chunks, sums, &to, &columns, in_vectors, at.xy, form);
}
