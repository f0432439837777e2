/* The transforms of Winograd's F(4 x 4, 3 x 3) on a CPU (Lavin and Gray, 2016). For a tile of
 * inputs d, a filter g and a tile of outputs y, with * taken element by element:
 *
 *   y  = A^T [(G g G^T) * (B^T d B)] A
 *   dg = G^T [(A dy A^T) * (B^T d B)] G
 *
 * Summed over channels or tiles, each of the 36 elements is a matrix product. A vector holds one
 * element of eight tiles, or of eight channels. */
#define WIDTH 8
#include "conv/winograd_types.h"
#include "lib/common.h"

#include "gemm/epilogue.h"
#include "lib/transpose.h"

#define SIDE WINOGRAD_SIDE
#define STEP WINOGRAD_STEP
#define VECTORS (WINOGRAD_COLUMNS / WIDTH)
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

/* The points are 0, P, -P, Q, -Q and infinity. These lose a quarter of what the usual 1 and 2 do.
 */
#define P 0.75f
#define Q 1.5f
#define PP (P * P)
#define QQ (Q * Q)

/* G's row for a point is (1, p, p^2) times one of these. */
#define SCALE_0 (1.0f / (PP * QQ))
#define SCALE_P (0.5f / (PP * (PP - QQ)))
#define SCALE_Q (0.5f / (QQ * (QQ - PP)))

INLINE int tile_size(int kind)
{
    return kind == WINOGRAD_INPUTS ? SIDE : kind == WINOGRAD_OUTPUTS ? STEP : WINOGRAD_TAPS;
}

/* to = B^T x, A x or G x. */
INLINE void transform(vec *to, const vec *x, int kind)
{
    vec even_p, odd_p, even_q, odd_q;
    if (kind == WINOGRAD_INPUTS) {
        to[0] = x[4] - (PP + QQ) * x[2] + PP * QQ * x[0];
        to[5] = x[5] - (PP + QQ) * x[3] + PP * QQ * x[1];
        even_p = x[4] - QQ * x[2], odd_p = x[3] - QQ * x[1];
        even_q = x[4] - PP * x[2], odd_q = x[3] - PP * x[1];
    } else if (kind == WINOGRAD_OUTPUTS) {
        to[0] = x[0];
        to[5] = x[3];
        even_p = x[0] + PP * x[2], odd_p = x[1] + PP * x[3];
        even_q = x[0] + QQ * x[2], odd_q = x[1] + QQ * x[3];
    } else {
        const bool flipped = kind == WINOGRAD_FLIPPED_FILTERS;
        const vec first = flipped ? x[2] : x[0], last = flipped ? x[0] : x[2];
        to[0] = SCALE_0 * first;
        to[5] = last;
        even_p = SCALE_P * (first + PP * last), odd_p = SCALE_P * x[1];
        even_q = SCALE_Q * (first + QQ * last), odd_q = SCALE_Q * x[1];
    }
    to[1] = even_p + P * odd_p;
    to[2] = even_p - P * odd_p;
    to[3] = even_q + Q * odd_q;
    to[4] = even_q - Q * odd_q;
}

/* to = A^T x, or G^T x and a zero. */
INLINE void transform_back(vec *to, const vec *x, int kind)
{
    const vec even_p = x[1] + x[2], odd_p = x[1] - x[2], even_q = x[3] + x[4], odd_q = x[3] - x[4];
    if (kind == WINOGRAD_OUTPUTS) {
        to[0] = x[0] + even_p + even_q;
        to[1] = P * odd_p + Q * odd_q;
        to[2] = PP * even_p + QQ * even_q;
        to[3] = x[5] + P * PP * odd_p + Q * QQ * odd_q;
    } else {
        to[0] = SCALE_0 * x[0] + SCALE_P * even_p + SCALE_Q * even_q;
        to[1] = P * SCALE_P * odd_p + Q * SCALE_Q * odd_q;
        to[2] = x[5] + PP * SCALE_P * even_p + QQ * SCALE_Q * even_q;
        to[3] = 0.0f;
    }
}

/* Where a tile starts in channel 0, and in its plane. */
INLINE void locate_tile(const struct winograd *w, int tile, int *offset, int *y, int *x)
{
    const uint number = w->first + tile, row = number / w->across, image = row / w->down;
    *x = w->left + STEP * (int)(number - row * w->across);
    *y = w->top + STEP * (int)(row - image * w->down);
    *offset = (int)image * w->image_stride + *y * w->width + *x;
}

/* Declares the work-item's first `row` and `column`, and how many `vectors` it has along a row. */
#define BEGIN_BLOCK(w)                                                                             \
    const int spans = (w.columns + WINOGRAD_COLUMNS - 1) / WINOGRAD_COLUMNS;                       \
    const int row = global_id() / spans * w.band;                                                  \
    const int column = global_id() % spans * WINOGRAD_COLUMNS;                                     \
    const int vectors = min(w.columns - column, WINOGRAD_COLUMNS) / WIDTH;                         \
    const int matrix_size = w.rows * w.columns / WIDTH

/* ---- Into the matrices ---- */

/* For lines at the very ends of the tensor. What lies outside it is masked later. */
OUT_OF_LINE void load_clamped(float *lines, global uchar *data, int dtype, const int *starts,
                              int shift, int reach)
{
    const tensor t = {data, dtype};
#pragma unroll 1
    for (int i = 0; i < WIDTH * WIDTH; i++)
        lines[i] = load1(t, clamp(starts[i / WIDTH] + shift + i % WIDTH, 0, reach - 1));
}

/* Transforms each row of eight tiles: half_done[row of the tile][element]. A line of each tile is
 * loaded whole, and transposing those gives a vector for each column. */
INLINE void transform_rows(vec half_done[SIDE][SIDE], tensor planes, const struct winograd *w,
                           ivec offsets, ivec y, ivec x)
{
    const int size = tile_size(w->kind);
    const ivec astray = (offsets < 0) | (offsets > w->reach - WIDTH - (size - 1) * w->width);
    const bool within_reach = !vec_any(astray);
    int starts[WIDTH];
    vstore8(offsets, 0, starts);
    ivec in_row[SIDE];
    UNROLLED (j, SIDE)
        in_row[j] = as_uvec(x + j) < (uint)w->width;

#pragma unroll 1
    for (int i = 0; i < size; i++) {
        vec lines[WIDTH] = {0.0f};
        if (within_reach) {
            WITH_FLOAT_TYPE(type, planes.dtype, {
                const tensor from = advance(as_type(planes, type), i * w->width);
                UNROLLED (k, WIDTH)
                    lines[k] = load(from, starts[k], WIDTH);
            });
        } else {
            vec loaded[WIDTH];
            load_clamped((float *)loaded, planes.data, planes.dtype, starts, i * w->width,
                         w->reach);
            UNROLLED (k, WIDTH)
                lines[k] = loaded[k];
        }
        transpose_8x8(lines);
        const ivec in_plane = as_uvec(y + i) < (uint)w->height;
        UNROLLED (j, SIDE)
            lines[j] = as_vec(as_ivec(lines[j]) & in_row[j] & in_plane);
        transform(half_done[i], lines, w->kind);
    }
}

/* Padding is zero. Columns are transformed one at a time for a whole row of the block, so that six
 * streams of stores are open at once: all 36 would fall on the same sets of the cache. */
kernel void winograd_transform(global vec *matrices, TENSOR(planes), struct winograd w)
{
    enum { NOWHERE = -2 * SIDE };
    OPEN(planes);
    BEGIN_BLOCK(w);
    const int first_tile = w.transposed ? row : column;
    int offsets[WINOGRAD_COLUMNS], ys[WINOGRAD_COLUMNS], xs[WINOGRAD_COLUMNS];
    for (int t = 0; t < (w.transposed ? w.band : vectors * WIDTH); t++) {
        locate_tile(&w, min(first_tile + t, w.count - 1), &offsets[t], &ys[t], &xs[t]);
        ys[t] = first_tile + t < w.count ? ys[t] : NOWHERE;
    }

    for (int r = 0; r < w.band; r++) {
        const int used_rows = w.transposed ? w.count : w.channels;
        const int used_columns = row + r >= used_rows ? 0 : w.transposed ? w.channels : w.count;
        const int used = clamp((used_columns - column + WIDTH - 1) / WIDTH, 0, vectors);
        vec half_done[VECTORS][SIDE][SIDE];
        for (int v = 0; v < used; v++) {
            const ivec channel = w.transposed ? column + v * WIDTH + IOTA : (ivec)(row + r);
            const ivec exists = channel < w.channels;
            const ivec offset = w.transposed ? (ivec)offsets[r] : vload8(v, offsets);
            const ivec y = w.transposed ? (ivec)ys[r] : vload8(v, ys);
            const ivec x = w.transposed ? (ivec)xs[r] : vload8(v, xs);
            transform_rows(half_done[v], planes, &w, offset + (channel & exists) * w.channel_stride,
                           exists ? y : (ivec)NOWHERE, x);
        }

        for (int j = 0; j < SIDE; j++) {
            global vec *to = matrices + j * matrix_size + ((row + r) * w.columns + column) / WIDTH;
            for (int v = 0; v < vectors; v++) {
                vec down[SIDE] = {0.0f}, done[SIDE] = {0.0f};
                if (v < used) {
                    UNROLLED (i, SIDE)
                        if (i < tile_size(w.kind))
                            down[i] = half_done[v][i][j];
                    transform(done, down, w.kind);
                }
                UNROLLED (i, SIDE)
                    to[i * SIDE * matrix_size + v] = done[i];
            }
        }
    }
}

/* ---- Out of them ---- */

/* Tiles side by side in a plane, cut to its size. */
typedef struct {
    int tile; /* the first, counted in the block */
    int offset, rows, length;
} tile_run;

INLINE int find_runs(tile_run *runs, const struct winograd *w, int first, int tiles)
{
    int count = 0;
    for (int t = 0, y, x; t < tiles; count++) {
        locate_tile(w, first + t, &runs[count].offset, &y, &x);
        const int taken = min(tiles - t, w->across - x / STEP);
        runs[count].tile = t;
        runs[count].rows = min(STEP, w->height - y);
        runs[count].length = min(STEP * taken, w->width - x);
        t += taken;
    }
    return count;
}

/* line[4 * k + j] = x[j][k] */
INLINE void interleave(vec *line, const vec *x)
{
    const vec low = ZIP_LOW(x[0], x[1]), high = ZIP_HIGH(x[0], x[1]);
    const vec next_low = ZIP_LOW(x[2], x[3]), next_high = ZIP_HIGH(x[2], x[3]);
    const vec tiles[] = {PAIRS_LOW(low, next_low), PAIRS_HIGH(low, next_low),
                         PAIRS_LOW(high, next_high), PAIRS_HIGH(high, next_high)};
    UNROLLED (k, 2) {
        line[k] = (vec)(tiles[2 * k].lo, tiles[2 * k + 1].lo);
        line[k + 2] = (vec)(tiles[2 * k].hi, tiles[2 * k + 1].hi);
    }
}

OUT_OF_LINE void store_values(TENSOR_PARTS, const vec *values, int count, float bias,
                              int accumulate)
{
    const tensor to = FROM_PARTS;
    const struct epilogue epilogue = {1.0f, accumulate};
    const int whole = count / WIDTH;
    WITH_FLOAT_TYPE(type, dtype, {
        for (int v = 0; v < whole; v++)
            store_epilogue(epilogue, values[v], bias, as_type(to, type), v * WIDTH, 1, WIDTH);
    });
    if (count % WIDTH)
        store_epilogue(epilogue, values[whole], bias, to, whole * WIDTH, 1, count % WIDTH);
}

/* The matrices are [channel][tile]. A plane's rows are often shorter than a vector, so those that
 * are neighbours in memory are joined before they are stored. */
kernel void winograd_transform_back(TENSOR(planes), const global vec *matrices, TENSOR(bias),
                                    struct winograd w, int accumulate)
{
    OPEN(planes);
    OPEN(bias);
    BEGIN_BLOCK(w);
    const int tiles = min(w.count - column, vectors * WIDTH), used = (tiles + WIDTH - 1) / WIDTH;
    tile_run runs[WINOGRAD_COLUMNS];
    const int run_count = find_runs(runs, &w, column, tiles);

    for (int channel = row; channel < min(row + w.band, w.channels); channel++) {
        vec half_done[VECTORS][STEP][SIDE], lines[STEP][VECTORS * STEP + 1];
        for (int j = 0; j < SIDE; j++) {
            const global vec *from =
                matrices + j * matrix_size + (channel * w.columns + column) / WIDTH;
            for (int v = 0; v < used; v++) {
                vec down[SIDE], done[STEP];
                UNROLLED (i, SIDE)
                    down[i] = from[i * SIDE * matrix_size + v];
                transform_back(done, down, w.kind);
                UNROLLED (i, STEP)
                    half_done[v][i][j] = done[i];
            }
        }
        for (int v = 0; v < used; v++) {
            for (int i = 0; i < tile_size(w.kind); i++) {
                vec done[STEP];
                transform_back(done, half_done[v][i], w.kind);
                interleave(&lines[i][v * STEP], done);
            }
        }

        const tensor to = advance(planes, channel * w.channel_stride);
        const float shift = present(bias) ? load1(bias, channel) : -0.0f;
        vec joined[VECTORS * STEP * STEP + 1];
        int start = 0, count = 0;
        for (const tile_run *run = runs; run < runs + run_count; run++) {
            for (int i = 0, at = run->offset; i < run->rows; i++, at += w.width) {
                if (at != start + count) {
                    store_values(PARTS(advance(to, start)), joined, count, shift, accumulate);
                    start = at, count = 0;
                }
                const float *line = (const float *)lines[i] + STEP * run->tile;
#pragma unroll 1
                for (int x = 0; x < run->length; x += WIDTH)
                    vstore8(vload8(0, line + x), 0, (float *)joined + count + x);
                count += run->length;
            }
        }
        store_values(PARTS(advance(to, start)), joined, count, shift, accumulate);
    }
}
