/* bf16 convolutions for CPUs with vdpbf16ps, with no im2col matrix.
 *
 * A word holds one point of two channels. The image is packed with its padding, as
 * [group][image][pair of channels][point], and its words are broadcast from there through a table
 * of offsets. The filters are packed as [group][panel][pair of channels][tap][filter of the panel].
 */
#include "gemm/bf16_dot.h"

#include "lib/transpose.h"

/* ---- Packing ---- */

/* The second channel is `next` elements on. Past the last channel, `mask` drops it. */
typedef struct {
    const global ushort *at;
    int next;
    uint mask;
} channel_pair;

INLINE channel_pair open_pair(tensor source, const struct dot_planes *from, int group, int image,
                              int pair)
{
    const bool whole = 2 * pair + 1 < from->channels;
    return (channel_pair){ELEMENTS(source, ushort) + group * from->group_stride +
                              image * from->image_stride + 2 * pair * from->channel_stride,
                          whole ? from->channel_stride : 0, whole ? ~0u : 0xffffu};
}

INLINE uint word_at(channel_pair pair, int i)
{
    return (pair.at[i] | (uint)pair.at[i + pair.next] << 16) & pair.mask;
}

INLINE uint8 words_from(channel_pair pair, int i)
{
    return (convert_uint8(LOAD_VECTOR(ushort, 8, pair.at + i)) |
            convert_uint8(LOAD_VECTOR(ushort, 8, pair.at + i + pair.next)) << 16) &
           pair.mask;
}

/* A work-item packs one pair of planes. */
kernel void dot_pack_image(global uint *words, TENSOR(source), struct dot_planes from,
                           struct dot_frame frame)
{
    OPEN(source);
    const int pairs = (from.channels + 1) / 2, image = global_id() / pairs;
    if (image >= from.groups * from.images)
        return;
    const channel_pair pair =
        open_pair(source, &from, image / from.images, image % from.images, global_id() % pairs);
    words += global_id() * frame.pitch;
    for (int i = 0; i < frame.pitch / WIDTH; i++)
        ((global uvec *)words)[i] = 0;

    int begin[3], end[3];
    for (int axis = 0; axis < 3; axis++) {
        begin[axis] = max(frame.origin[axis], 0);
        end[axis] = min(frame.origin[axis] + frame.size[axis], from.size[axis]);
    }
    const int length = end[2] - begin[2];
    for (int z = begin[0]; z < end[0] && length > 0; z++) {
        for (int y = begin[1]; y < end[1]; y++) {
            const int start = z * from.stride[0] + y * from.stride[1] + begin[2] * from.stride[2];
            const int row = (z - frame.origin[0]) * frame.size[1] + y - frame.origin[1];
            global uint *to = words + row * frame.size[2] + (begin[2] - frame.origin[2]);
            if (from.stride[2] == 1 && length >= 8) {
                for (int i = 0; i < length; i += 8) {
                    const int x = min(i, length - 8);
                    STORE_VECTOR(uint, 8, to + x, words_from(pair, start + x));
                }
            } else {
                for (int x = 0; x < length; x++)
                    to[x] = word_at(pair, start + x * from.stride[2]);
            }
        }
    }
}

/* A work-item packs one pair of channels of one panel. The filters are the images of `from`. */
kernel void dot_pack_filters(global uint *words, TENSOR(source), struct dot_planes from,
                             int taps_are_contiguous)
{
    OPEN(source);
    const int pairs = (from.channels + 1) / 2, panels = (from.images + DOT_TILE_N - 1) / DOT_TILE_N;
    const int group = global_id() / pairs / panels;
    const int first = global_id() / pairs % panels * DOT_TILE_N;
    const int taps = from.size[0] * from.size[1] * from.size[2];
    if (group >= from.groups)
        return;
    const channel_pair pair = open_pair(source, &from, group, first, global_id() % pairs);
    const int filters = min(DOT_TILE_N, from.images - first);
    words += global_id() * taps * DOT_TILE_N;

    const int in_eights = taps_are_contiguous && taps >= 8 ? filters / 8 * 8 : 0;
    for (int i = 0; i < taps; i += 8) {
        const int tap = min(i, taps - 8);
        for (int filter = 0; filter < in_eights; filter += 8) {
            float8 tile[8];
#pragma unroll
            for (int j = 0; j < 8; j++)
                tile[j] = as_float8(words_from(pair, (filter + j) * from.image_stride + tap));
            transpose_8x8(tile);
#pragma unroll
            for (int j = 0; j < 8; j++)
                *(global float8 *)(words + (tap + j) * DOT_TILE_N + filter) = tile[j];
        }
    }
    for (int row = 0; row < from.size[0] * from.size[1] && in_eights < DOT_TILE_N; row++) {
        const int start = row / from.size[1] * from.stride[0] + row % from.size[1] * from.stride[1];
        for (int x = 0; x < from.size[2]; x++, words += DOT_TILE_N) {
            for (int filter = in_eights; filter < filters; filter++)
                words[filter] =
                    word_at(pair, filter * from.image_stride + start + x * from.stride[2]);
            for (int filter = filters; filter < DOT_TILE_N; filter++)
                words[filter] = 0;
        }
    }
}

/* ---- Multiplying ---- */

/* So many pairs of terms of a panel stay in the L1 cache while all the points pass. */
#define CHUNK 144
#define CHANNEL_VECTORS (DOT_CONV_CHANNELS / WIDTH)

INLINE void find_terms(int *offsets, const struct dot_windows *windows, int first, int count)
{
    for (int i = 0; i < count;) {
        const uint4 at = coordinates_of(first + i, &windows->terms);
        const int end = min(count, i + (int)(windows->terms.size[2].value - at.s3));
#pragma unroll 1
        for (int offset = offset_of(at, windows->term_stride); i < end;
             offset += windows->term_stride[3])
            offsets[i++] = offset;
    }
}

/* Adds to the sums of DOT_TILE_M points and one panel. */
OUT_OF_LINE void add_tile(vec *totals, const global uint *const *starts, const int *terms,
                          const global uvec *panel, int pairs)
{
    vec sums[2 * DOT_TILE_M];
#pragma unroll
    for (int i = 0; i < 2 * DOT_TILE_M; i++)
        sums[i] = 0.0f;
    const global uint *points[DOT_TILE_M]; /* in registers */
#pragma unroll
    for (int i = 0; i < DOT_TILE_M; i++)
        points[i] = starts[i];
#pragma unroll 1
    for (int pair = 0; pair < pairs; pair++, panel += 2) {
        const int term = terms[pair];
        const uvec low = panel[0], high = panel[1];
#pragma unroll
        for (int i = 0; i < 2 * DOT_TILE_M; i++)
            sums[i] = add_dot(sums[i], (uvec)points[i / 2][term], i % 2 ? high : low);
    }
#pragma unroll
    for (int i = 0; i < 2 * DOT_TILE_M; i++)
        totals[i / 2 * CHANNEL_VECTORS + i % 2] += sums[i];
}

/* Points that lie evenly spaced, both in the result and in the bias. */
typedef struct {
    int first, length;
    int2 start, step;
} run;

INLINE int find_runs(run *runs, const struct column_map *map, const output_matrix *to, int first,
                     int points)
{
    int count = 0;
    for (int i = 0; i < points; i++) {
        const int2 at = find_column(map, to, first + i);
        run *last = runs + max(count - 1, 0);
        if (count > 0 && last->length == 1)
            last->step = at - last->start;
        if (count > 0 && last->length < WIDTH && last->step.x > 0 &&
            all(at - last->start == last->length * last->step))
            last->length++;
        else
            runs[count++] = (run){i, 1, at, 0};
    }
    return count;
}

/* Between two channels' sums. The last run reads a whole vector. */
#define PITCH (DOT_CONV_POINTS + WIDTH)

INLINE void store_run(const output_matrix *to, tensor out, int channel, int count,
                      const float *sums, const run *r, int step, int length)
{
#pragma unroll 1
    for (int i = channel; i < channel + count; i++, sums += PITCH) {
        const vec bias = load_bias(to->bias, i * to->bias_row + r->start.y, r->step.y, length);
        store_epilogue(to->epilogue, ((const LOOSE(float, WIDTH) *)sums)->vector, bias, out,
                       i * to->out_row + r->start.x, step, length);
    }
}

/* `totals` is [point][channel], from the first of eight channels on. */
INLINE void store_channels(const output_matrix *to, int channel, const float8 *totals, int points,
                           const run *runs, int run_count)
{
    float8 rows[PITCH];
    for (int point = 0; point < points; point += 8) {
        float8 tile[8];
#pragma unroll
        for (int i = 0; i < 8; i++)
            tile[i] = totals[(point + i) * (DOT_CONV_CHANNELS / 8)];
        transpose_8x8(tile);
#pragma unroll
        for (int i = 0; i < 8; i++)
            rows[(i * PITCH + point) / 8] = tile[i];
    }
    const int count = min(8, to->m - channel);
    for (const run *r = runs; r < runs + run_count; r++) {
        const float *sums = (const float *)rows + r->first;
        const bool plain = r->length == WIDTH && r->step.x == 1;
        if (plain && to->out.dtype == BF16)
            store_run(to, as_type(to->out, BF16), channel, count, sums, r, 1, WIDTH);
        else
            store_run(to, to->out, channel, count, sums, r, r->step.x, r->length);
    }
}

/* A work-item makes a block of points and channels. */
kernel void dot_multiply_windows(OUTPUT_PARAMETERS, struct column_map columns,
                                 struct dot_windows windows, const global uint *image,
                                 const global uvec *filters, int groups)
{
    const int m = output.out.rows, n = output.out.columns;
    const int blocks_m = (m + DOT_CONV_CHANNELS - 1) / DOT_CONV_CHANNELS;
    const int blocks_n = (n + windows.share - 1) / windows.share;
    const int left = global_id() % blocks_n * windows.share, points = min(windows.share, n - left);
    const int top = global_id() / blocks_n % blocks_m * DOT_CONV_CHANNELS;
    const int group = global_id() / blocks_n / blocks_m, channels = min(DOT_CONV_CHANNELS, m - top);
    if (group >= groups)
        return;
    image += group * windows.group_stride + windows.first;
    filters += (group * ((m + DOT_TILE_N - 1) / DOT_TILE_N) * 2 + top / WIDTH) * windows.pairs;

    const global uint *starts[DOT_CONV_POINTS];
    vec totals[DOT_CONV_POINTS * CHANNEL_VECTORS];
    for (int i = 0; i < (points + DOT_TILE_M - 1) / DOT_TILE_M * DOT_TILE_M; i++) {
        const uint4 at = coordinates_of(left + min(i, points - 1), &columns.space);
        starts[i] = image + offset_of(at, windows.point_stride);
        for (int j = 0; j < CHANNEL_VECTORS; j++)
            totals[i * CHANNEL_VECTORS + j] = 0.0f;
    }
    for (int first = 0; first < windows.pairs; first += CHUNK) {
        const int pairs = min(CHUNK, windows.pairs - first);
        int terms[CHUNK];
        find_terms(terms, &windows, first, pairs);
        for (int y = 0; y < channels; y += DOT_TILE_N)
            for (int x = 0; x < points; x += DOT_TILE_M)
                add_tile(totals + x * CHANNEL_VECTORS + y / WIDTH, starts + x, terms,
                         filters + y / WIDTH * windows.pairs + 2 * first, pairs);
    }

    OPEN_OUTPUT(to, group);
    run runs[DOT_CONV_POINTS];
    const int run_count = find_runs(runs, &columns, &to, left, points);
    for (int y = 0; y < channels; y += 8)
        store_channels(&to, top + y, (const float8 *)totals + y / 8, points, runs, run_count);
}
