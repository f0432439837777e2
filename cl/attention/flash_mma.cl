/* Attention on tensor cores, in the manner of FlashAttention-2 (Dao, 2023): scores exist only in
 * registers, a block at a time.
 *
 * With scores s = scale * q @ k^T + mask, dropout factors d, and g the result's gradient:
 *   w = exp(s - shift) * inverse      out = (w * d) @ v
 *   ds = w * (h - common)             h = d * (g @ v^T), and common = sum(w * h) along a row
 *   dq = scale * ds @ k               dk = scale * ds^T @ q       dv = (w * d)^T @ g
 *
 * A query's shift and inverse are its log-sum-exp in two parts: as one number, a mask of -1e9 would
 * round the second away.
 *
 * A work-group keeps FLASH_ROWS queries in registers, and streams keys and values through two
 * stages of local memory. For dk and dv it keeps keys and streams queries, so that every sum has
 * one owner and there are no atomics. */
#include "gemm/mma_tiles.h"

#include "attention/flash_types.h"

#define MAX_BLOCK 64
#define KEPT_FRAGMENTS (FLASH_MAX_SIZE / 16)
#define SUM_FRAGMENTS (FLASH_MAX_SIZE / 8)
#define SCORE_FRAGMENTS (MAX_BLOCK / 8)

/* A stage is two tiles, and then a chunk of statistics for each query. The stages also hold the
 * kept rows at the start, and the results at the end. In backward, a second set of kept rows stays
 * behind them, for want of registers. */
#define STAGE_CHUNKS(tile_chunks) (2 * (tile_chunks) + MAX_BLOCK)
#define FORWARD_CHUNKS (2 * STAGE_CHUNKS(512))
#define BACKWARD_CHUNKS (FORWARD_CHUNKS + 512)

typedef struct {
    machine *m;
    local uint4 *chunks;
    const struct flash *f;
    int form, size, dtype, head;
    bool keeps_keys;
    int tile_chunks;
    int first, block; /* the first row that is kept, and the rows of a streamed block */
} job;

enum { FORWARD, QUERY_GRADS, KEY_GRADS };

/* The work-groups with the most to do under a causal mask come first. */
INLINE void start_job(job *j, machine *m, local uint4 *chunks, const struct flash *f, int form,
                      int pass, global uint *scratch)
{
    const bool keeps_keys = pass == KEY_GRADS;
    const int parts = ((keeps_keys ? f->rows.keys : f->rows.queries) - 1) / FLASH_ROWS + 1;
    machine_start(m, scratch);
    j->m = m;
    j->chunks = chunks;
    j->f = f;
    j->form = form;
    j->size = FLASH_SIZE(form);
    j->dtype = form & FLASH_BF16 ? BF16 : F16;
    j->head = group_id() / parts;
    j->keeps_keys = keeps_keys;
    j->first = (keeps_keys ? group_id() % parts : parts - 1 - group_id() % parts) * FLASH_ROWS;
    j->block = j->size < FLASH_MAX_SIZE ? MAX_BLOCK : MAX_BLOCK / 2;
    if (pass != FORWARD && (j->size == FLASH_MAX_SIZE || form >= FLASH_MASK))
        j->block /= 2; /* as registers allow */
    j->tile_chunks = j->block * j->size / MMA_CHUNK;
}

/* ---- Moving rows ---- */

typedef struct {
    const global ushort *data;
    int rows, columns, pitch;
} source;

#define SOURCE(name)                                                                               \
    {                                                                                              \
        ELEMENTS(name, ushort) + matrix_offset(&f.name, j.head), f.name.rows, f.name.columns,      \
            f.name.row_stride                                                                      \
    }

/* Starts to copy `count` rows to chunks[to], with zeros past the edges. */
INLINE void fetch_rows(job *j, int to, const source *from, int first, int count)
{
    const uint width = j->size / MMA_CHUNK, chunk = item_id() % width;
    const int elements = clamp(from->columns - (int)chunk * MMA_CHUNK, 0, MMA_CHUNK);
    OVER_FRAGMENTS
    for (int i = 0; i < count; i += MMA_LOCAL_SIZE / width) {
        const int row = i + item_id() / width;
        const bool exists = first + row < from->rows && elements > 0;
        copy_async(j->m, j->chunks, to + swizzled(row, chunk, width),
                   from->data + (exists ? (first + row) * from->pitch + chunk * MMA_CHUNK : 0),
                   exists ? elements : 0);
    }
}

INLINE void wait_for_rows(job *j)
{
    commit_copies(j->m);
    wait_for_copies(j->m, j->chunks, 0);
    barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE int stage_start(const job *j, int stage)
{
    return stage * STAGE_CHUNKS(j->tile_chunks);
}

INLINE int stage_of(const job *j, uint first)
{
    return stage_start(j, first / j->block % 2);
}

/* Terms 16 * i on, of the warp's 16 kept rows in the tile at chunks[at]. */
INLINE uint4 load_kept(job *j, int at, int i)
{
    const tile from = {j->chunks + at, j->size / MMA_CHUNK, false};
    return load_a(j->m, &from, item_id() / 32 * 16, 16 * i);
}

INLINE void keep_rows(job *j, uint4 *kept, int at)
{
    FOR_FRAGMENTS (i, j->size / 16)
        kept[i] = load_kept(j, at, i);
}

/* The first in registers, and the second behind the stages. */
INLINE void keep_both(job *j, uint4 *kept, const source *first, const source *second)
{
    fetch_rows(j, 0, first, j->first, FLASH_ROWS);
    fetch_rows(j, stage_start(j, 2), second, j->first, FLASH_ROWS);
    wait_for_rows(j);
    keep_rows(j, kept, 0);
    barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE void fetch_block(job *j, const source *a, const source *b, int first, int end)
{
    if (first < end) {
        fetch_rows(j, stage_of(j, first), a, first, j->block);
        fetch_rows(j, stage_of(j, first) + j->tile_chunks, b, first, j->block);
    }
}

/* The first of the lane's two kept rows. The other is eight further. */
INLINE int kept_row(const job *j)
{
    return j->first + item_id() / 32 * 16 + item_id() % 32 / 4;
}

/* Stores the kept rows of a result, each times its factor, unless it is absent. */
INLINE void store_rows(job *j, tensor out, const struct matrices *layout, float4 *sums,
                       float2 factors)
{
    local float *results = (local float *)j->chunks;
    const int pitch = j->size + RESULT_PADDING, width = j->size / WIDTH;
    FOR_FRAGMENTS (i, j->size / 8)
        sums[i] *= factors.xxyy;
    barrier(CLK_LOCAL_MEM_FENCE);
    lay_out_results(results + item_id() / 32 * 16 * pitch, pitch, sums, j->size / 8);
    barrier(CLK_LOCAL_MEM_FENCE);

    const int column = item_id() % width * WIDTH, n = min(WIDTH, layout->columns - column);
    if (!present(out) || n <= 0)
        return;
    out = advance(out, matrix_offset(layout, j->head) + j->first * layout->row_stride + column);
#pragma unroll 1
    for (int row = item_id() / width; row < min(FLASH_ROWS, layout->rows - j->first);
         row += MMA_LOCAL_SIZE / width)
        store(out, row * layout->row_stride, n,
              *(const local vec *)(results + row * pitch + column));
}

/* ---- Products ---- */

INLINE void clear(float4 *fragments, int count)
{
    FOR_FIRST (i, count, SUM_FRAGMENTS)
        fragments[i] = 0.0f;
}

/* block = kept @ the tile at chunks[at], transposed */
INLINE void dot_rows(job *j, float4 *block, const uint4 *kept, int at)
{
    const tile rows = {j->chunks + at, j->size / MMA_CHUNK, false};
    const int wide = j->block / 16;
    clear(block, j->block / 8);
    FOR_FRAGMENTS (i, j->size / 16 * wide)
        multiply_pair(j->m, block + i % wide * 2, kept[i / wide],
                      load_b(j->m, &rows, i % wide * 16, i / wide * 16), j->dtype);
}

/* The same for the rows that are kept behind the stages. */
INLINE void dot_second_rows(job *j, float4 *block, int at)
{
    const tile rows = {j->chunks + at, j->size / MMA_CHUNK, false};
    const int terms = j->size / 16, wide = j->block / 16, dtype = j->dtype;
    clear(block, j->block / 8);
    FOR_FRAGMENTS (term, terms) {
        const uint4 a = load_kept(j, stage_start(j, 2), term);
        FOR_FRAGMENTS (i, wide)
            multiply_pair(j->m, block + 2 * i, a, load_b(j->m, &rows, 16 * i, 16 * term), dtype);
    }
}

/* Two fragments of sums lie in a warp's lanes as one of `a` must. */
INLINE uint4 as_a(const float4 *pair, int dtype)
{
    return (uint4)(narrow_pair(pair[0].lo, dtype), narrow_pair(pair[0].hi, dtype),
                   narrow_pair(pair[1].lo, dtype), narrow_pair(pair[1].hi, dtype));
}

/* sums += block @ the tile, for one or two of each, which follow one another. */
INLINE void add_rows(job *j, float4 *sums, const float4 *blocks, int count, int at)
{
    const tile rows = {j->chunks + at, j->size / MMA_CHUNK, true};
    const int wide = j->size / 16, steps = j->block / 16 * wide, dtype = j->dtype;
    uint4 a[2][MAX_BLOCK / 16];
    FOR_FIRST (n, count, 2)
        FOR_FIRST (i, j->block / 16, MAX_BLOCK / 16)
            a[n][i] = as_a(blocks + n * SCORE_FRAGMENTS + 2 * i, dtype);
    FOR_FRAGMENTS (i, steps) {
        const uint4 b = load_b(j->m, &rows, i % wide * 16, i / wide * 16);
        FOR_FRAGMENTS (n, count)
            multiply_pair(j->m, sums + n * SUM_FRAGMENTS + i % wide * 2, a[n][i / wide], b, dtype);
    }
}

/* ---- A block of scores. Element e of a lane is component e % 4 of its fragment e / 4 ---- */

#define ELEMENT(fragments, e) ((float *)(fragments))[e]

/* (query, key), in the block that starts at streamed row `first`. */
INLINE int2 position_of(const job *j, int first, int e)
{
    const int kept = kept_row(j) + e % 4 / 2 * 8;
    const int streamed = first + e / 4 * 8 + item_id() % 4 * 2 + e % 2;
    return j->keeps_keys ? (int2)(streamed, kept) : (int2)(kept, streamed);
}

INLINE bool exists(const job *j, int2 at)
{
    return at.x < j->f->rows.queries && at.y < j->f->rows.keys;
}

INLINE int score_index(const job *j, int2 at)
{
    return ((uint)j->head * j->f->rows.queries + at.x) * j->f->rows.keys + at.y;
}

INLINE float with_mask(const job *j, float score, tensor mask, int2 at)
{
    const struct flash *f = j->f;
    const uint index = exists(j, at) ? at.x * f->mask.row_stride + at.y * f->mask.column_stride : 0;
    if (is_float(mask.dtype))
        return score + load1(mask, index);
    return mask.data[index] ? score : -INFINITY;
}

/* `mask` is the head's, from head_mask. */
INLINE void find_scores(job *j, float4 *s, const uint4 *kept, int first, tensor mask)
{
    dot_rows(j, s, kept, stage_of(j, first));
    FOR_FRAGMENTS (e, j->block / 2) {
        ELEMENT(s, e) *= j->f->scale;
        if (present(mask))
            ELEMENT(s, e) = with_mask(j, ELEMENT(s, e), mask, position_of(j, first, e));
    }

    const bool causal = j->f->rows.causal;
    const int2 ends = (int2)(j->first + FLASH_ROWS - 1, first + j->block - 1);
    const int2 last = j->keeps_keys ? ends.yx : ends;
    if (exists(j, last) && !(causal && last.y > (j->keeps_keys ? first : j->first)))
        return;

    /* The streamed rows that each kept row sees. What becomes of kept rows past the end is dropped.
     */
    const int2 rows = (int2)(kept_row(j), kept_row(j) + 8),
               count = j->keeps_keys ? j->f->rows.queries : j->f->rows.keys;
    const int2 begin = causal && j->keeps_keys ? rows : (int2)0;
    const int2 end = causal && !j->keeps_keys ? min(rows + 1, count) : count;
    const int own = first + item_id() % 4 * 2;
    FOR_FIRST (e, j->block / 2, MAX_BLOCK / 2) {
        const int offset = e / 4 * 8 + e % 2;
        const int2 seen = (e % 4 < 2 ? (int2)(begin.x, end.x) : (int2)(begin.y, end.y)) - own;
        if (offset >= seen.y || (j->keeps_keys && offset < seen.x))
            ELEMENT(s, e) = -INFINITY;
    }
}

INLINE tensor head_mask(const job *j, tensor mask)
{
    mask = as_type(mask, FLASH_MASK_TYPE(j->form));
    return advance(mask, present(mask) ? matrix_offset(&j->f->mask, j->head) : 0);
}

/* Bit e is set if dropout leaves element e. */
INLINE uint draw_dropout(const job *j, int first)
{
    if (!(j->form & FLASH_DROPOUT))
        return ~0u;
    uint kept = 0;
#pragma unroll 2
    for (int e = 0; e < j->block / 2; e++) {
        const int index = (uint)j->f->rows.first + score_index(j, position_of(j, first, e));
        kept |= dropout_factors(j->f->rows.dropout, index).s0 != 0.0f ? 1u << e : 0;
    }
    return kept;
}

/* For fragment i: `gain` or 0. */
INLINE float4 dropout_of(uint kept, int i, float gain)
{
    kept >>= 4 * i;
    return (float4)(kept & 1 ? gain : 0.0f, kept & 2 ? gain : 0.0f, kept & 4 ? gain : 0.0f,
                    kept & 8 ? gain : 0.0f);
}

/* Weights are rounded to 16 bits without it, so that they cannot overflow. */
INLINE float dropout_gain(const job *j)
{
    return j->form & FLASH_DROPOUT ? j->f->rows.dropout.gain : 1.0f;
}

INLINE float4 exp_of(float4 x)
{
    x *= M_LOG2E_F;
    return (float4)(quick_exp2(x.s0), quick_exp2(x.s1), quick_exp2(x.s2), quick_exp2(x.s3));
}

/* Over the four lanes that share two rows. fmax may drop a NaN here, as its exponential keeps it.
 */
INLINE float2 reduce_rows(job *j, float2 v, bool takes_max)
{
    OVER_FRAGMENTS
    for (int bit = 1; bit <= 2; bit++) {
        const float2 other = exchange(j->m, v, bit);
        v = takes_max ? fmax(v, other) : v + other;
    }
    return v;
}

INLINE int visible_keys(const job *j)
{
    const struct score_rows *rows = &j->f->rows;
    return rows->causal ? min(min(j->first + FLASH_ROWS, rows->queries), rows->keys) : rows->keys;
}

/* stats is [head][query] of (shift, inverse), or absent. */
kernel void flash_forward(TENSOR(out), TENSOR(stats), TENSOR(query), TENSOR(key), TENSOR(value),
                          TENSOR(mask), struct flash f, int given_form, global uint *scratch)
{
    local uint4 chunks[FORWARD_CHUNKS];
    OPEN(out);
    OPEN(stats);
    OPEN(query);
    OPEN(key);
    OPEN(value);
    OPEN(mask);
    machine m;
    job j;
    start_job(&j, &m, chunks, &f, FORM_OR(given_form), FORWARD, scratch);
    const source queries = SOURCE(query), keys = SOURCE(key), values = SOURCE(value);
    const tensor own_mask = head_mask(&j, mask);
    const int end = visible_keys(&j);

    uint4 q[KEPT_FRAGMENTS];
    fetch_rows(&j, stage_start(&j, 1), &queries, j.first, FLASH_ROWS);
    fetch_block(&j, &keys, &values, 0, end);
    wait_for_rows(&j);
    keep_rows(&j, q, stage_start(&j, 1));

    float4 sums[SUM_FRAGMENTS], s[SCORE_FRAGMENTS];
    float2 most = -INFINITY, shift = 0.0f, total = 0.0f;
    clear(sums, j.size / 8);
#pragma unroll 1
    for (int first = 0; first == 0 || first < end; first += j.block) {
        wait_for_rows(&j); /* this stage is whole, and nobody still reads the other */
        fetch_block(&j, &keys, &values, first + j.block, end);
        const uint kept = draw_dropout(&j, first);
        find_scores(&j, s, q, first, own_mask);

        const float2 before = most;
        FOR_FRAGMENTS (i, j.block / 8)
            most = fmax(most, fmax(s[i].even, s[i].odd));
        most = reduce_rows(&j, most, true);
        shift = (float2)(most.x == -INFINITY ? 0.0f : most.x, most.y == -INFINITY ? 0.0f : most.y);
        const float4 fading = exp_of(before.xxyy - shift.xxyy);
        float2 added = 0.0f;
        FOR_FRAGMENTS (i, j.block / 8) {
            s[i] = exp_of(s[i] - shift.xxyy);
            added += s[i].even + s[i].odd;
            s[i] *= dropout_of(kept, i, 1.0f);
        }
        total = total * fading.even + added;
        FOR_FRAGMENTS (i, j.size / 8)
            sums[i] *= fading.xxzz;
        add_rows(&j, sums, s, 1, stage_of(&j, first) + j.tile_chunks);
    }

    total = reduce_rows(&j, total, false);
    const float2 inverse =
        (float2)(total.x == 0.0f ? 0.0f : 1.0f / total.x, total.y == 0.0f ? 0.0f : 1.0f / total.y);
    const int row = kept_row(&j) + item_id() % 4 * 8;
    if (present(stats) && item_id() % 4 < 2 && row < f.rows.queries)
        ELEMENTS(stats, float2)
    [j.head * f.rows.queries + row] =
        item_id() % 4 ? (float2)(shift.y, inverse.y) : (float2)(shift.x, inverse.x);
    store_rows(&j, out, &f.out, sums, inverse * dropout_gain(&j));
}

/* The lane's share of sum(g * out) along a row, which is `common` but for out's rounding. */
INLINE float part_of_common(const job *j, tensor out, tensor out_grad, int row)
{
    const struct flash *f = j->f;
    out =
        advance(as_type(out, j->dtype), matrix_offset(&f->out, j->head) + row * f->out.row_stride);
    out_grad = advance(as_type(out_grad, j->dtype),
                       matrix_offset(&f->out_grad, j->head) + row * f->out_grad.row_stride);
    vec sum = 0.0f;
    for (int i = item_id() % 4 * WIDTH, n; (n = min(WIDTH, f->out.columns - i)) > 0; i += 4 * WIDTH)
        sum += load(out, i, n) * load(out_grad, i, n);
    return vec_sum(sum);
}

/* Makes dq unless it is absent, and each query's (shift, inverse, common, 0) for flash_key_grads.
 *
 * The loop has only an estimate of `common`, whose error would let what the keys have in common
 * leak into dq. A row of ds then adds up to that error, and w @ k takes it out again. */
kernel void flash_query_grads(TENSOR(query_grad), global float4 *all_stats, TENSOR(stats),
                              TENSOR(out), TENSOR(out_grad), TENSOR(query), TENSOR(key),
                              TENSOR(value), TENSOR(mask), struct flash f, int given_form,
                              global uint *scratch)
{
    local uint4 chunks[BACKWARD_CHUNKS];
    OPEN(query_grad);
    OPEN(stats);
    OPEN(out);
    OPEN(out_grad);
    OPEN(query);
    OPEN(key);
    OPEN(value);
    OPEN(mask);
    machine m;
    job j;
    start_job(&j, &m, chunks, &f, FORM_OR(given_form), QUERY_GRADS, scratch);
    const source queries = SOURCE(query), keys = SOURCE(key), values = SOURCE(value);
    const source grads = SOURCE(out_grad);
    const tensor own_mask = head_mask(&j, mask);
    const int end = visible_keys(&j);

    uint4 q[KEPT_FRAGMENTS];
    keep_both(&j, q, &queries, &grads);
    fetch_block(&j, &keys, &values, 0, end);

    const int upper = min(kept_row(&j), f.rows.queries - 1);
    const int lower = min(kept_row(&j) + 8, f.rows.queries - 1), start = j.head * f.rows.queries;
    const float4 saved =
        (float4)(ELEMENTS(stats, float2)[start + upper], ELEMENTS(stats, float2)[start + lower]);
    const float2 estimate = reduce_rows(&j,
                                        (float2)(part_of_common(&j, out, out_grad, upper),
                                                 part_of_common(&j, out, out_grad, lower)),
                                        false);

    float4 sums[2 * SUM_FRAGMENTS], *const mean_keys = sums + SUM_FRAGMENTS;
    float4 h[2 * SCORE_FRAGMENTS], *const s = h + SCORE_FRAGMENTS;
    float2 error = 0.0f;
    clear(sums, j.size / 8);
    clear(mean_keys, j.size / 8);
#pragma unroll 1
    for (int first = 0; first == 0 || first < end; first += j.block) {
        wait_for_rows(&j);
        fetch_block(&j, &keys, &values, first + j.block, end);
        const uint kept = draw_dropout(&j, first);
        find_scores(&j, s, q, first, own_mask);
        dot_second_rows(&j, h, stage_of(&j, first) + j.tile_chunks);
        FOR_FRAGMENTS (i, j.block / 8) {
            s[i] = exp_of(s[i] - saved.xxzz) * saved.yyww;
            h[i] = s[i] * (h[i] * dropout_of(kept, i, dropout_gain(&j)) - estimate.xxyy);
            error += h[i].even + h[i].odd;
        }
        add_rows(&j, sums, h, 2, stage_of(&j, first));
    }

    error = reduce_rows(&j, error, false);
    const float2 common = estimate + error;
    const int row = kept_row(&j) + item_id() % 4 * 8;
    if (item_id() % 4 < 2 && row < f.rows.queries)
        all_stats[start + row] =
            item_id() % 4 ? (float4)(saved.hi, common.y, 0.0f) : (float4)(saved.lo, common.x, 0.0f);
    FOR_FRAGMENTS (i, j.size / 8)
        sums[i] -= error.xxyy * mean_keys[i];
    store_rows(&j, query_grad, &f.query_grad, sums, f.scale);
}

INLINE void fetch_queries(job *j, const source *queries, const source *grads,
                          const global float4 *stats, int first)
{
    const int count = j->f->rows.queries, row = first + item_id();
    fetch_block(j, queries, grads, first, count);
    if (first < count && item_id() < j->block)
        copy_async(j->m, j->chunks, stage_of(j, first) + 2 * j->tile_chunks + item_id(),
                   (const global ushort *)(stats + j->head * count + min(row, count - 1)),
                   row < count ? MMA_CHUNK : 0);
}

/* Makes dk, dv, and ds as [head][query][key] in fp32, each unless it is absent. Its blocks of
 * scores are transposed. */
kernel void flash_key_grads(TENSOR(key_grad), TENSOR(value_grad), TENSOR(score_grads),
                            const global float4 *all_stats, TENSOR(out_grad), TENSOR(query),
                            TENSOR(key), TENSOR(value), TENSOR(mask), struct flash f,
                            int given_form, global uint *scratch)
{
    local uint4 chunks[BACKWARD_CHUNKS];
    OPEN(key_grad);
    OPEN(value_grad);
    OPEN(score_grads);
    OPEN(out_grad);
    OPEN(query);
    OPEN(key);
    OPEN(value);
    OPEN(mask);
    machine m;
    job j;
    start_job(&j, &m, chunks, &f, FORM_OR(given_form), KEY_GRADS, scratch);
    const source queries = SOURCE(query), keys = SOURCE(key), values = SOURCE(value);
    const source grads = SOURCE(out_grad);
    const tensor own_mask = head_mask(&j, mask);
    const int begin = f.rows.causal && !present(score_grads) ? j.first : 0;

    uint4 k[KEPT_FRAGMENTS];
    keep_both(&j, k, &keys, &values);
    fetch_queries(&j, &queries, &grads, all_stats, begin);

    float4 key_sums[SUM_FRAGMENTS], value_sums[SUM_FRAGMENTS];
    float4 s[SCORE_FRAGMENTS], h[SCORE_FRAGMENTS];
    clear(key_sums, j.size / 8);
    clear(value_sums, j.size / 8);
#pragma unroll 1
    for (int first = begin; first < f.rows.queries; first += j.block) {
        const int stage = stage_of(&j, first);
        wait_for_rows(&j);
        const uint kept = draw_dropout(&j, first); /* any later, and registers spill */
        fetch_queries(&j, &queries, &grads, all_stats, first + j.block);
        find_scores(&j, s, k, first, own_mask);
        dot_second_rows(&j, h, stage + j.tile_chunks);
        FOR_FRAGMENTS (i, j.block / 8) {
            const local uint4 *at = chunks + stage + 2 * j.tile_chunks + 8 * i + item_id() % 4 * 2;
            const float4 even = as_float4(at[0]), odd = as_float4(at[1]);
            const float2 shift = (float2)(even.x, odd.x), inverse = (float2)(even.y, odd.y);
            const float2 common = (float2)(even.z, odd.z);
            const float4 w = exp_of(s[i] - shift.xyxy) * inverse.xyxy;
            h[i] = w * (h[i] * dropout_of(kept, i, dropout_gain(&j)) - common.xyxy);
            s[i] = w * dropout_of(kept, i, 1.0f);
        }
        if (is_float(own_mask.dtype) && present(score_grads)) {
            FOR_FRAGMENTS (e, j.block / 2)
                if (exists(&j, position_of(&j, first, e)))
                    ELEMENTS(score_grads, float)
            [score_index(&j, position_of(&j, first, e))] = ELEMENT(h, e);
        }
        add_rows(&j, value_sums, s, 1, stage + j.tile_chunks);
        add_rows(&j, key_sums, h, 1, stage);
    }
    store_rows(&j, key_grad, &f.key_grad, key_sums, f.scale);
    store_rows(&j, value_grad, &f.value_grad, value_sums, dropout_gain(&j));
}
