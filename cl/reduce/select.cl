/* Choosing positions along a line: those of the largest elements, or at random. A work-item has a
 * line. */
#include "lib/common.h"
#include "lib/fault.h"
#include "lib/indices.h"
#include "norm/lines.h"

/* Orders the line's elements: by value, with NaN greatest and -0 like 0, and then earlier first. */
INLINE long rank_of(tensor line, int step, int position)
{
    int key;
    if (is_float(line.dtype)) {
        const float x = load1(line, position * step);
        const int size = as_int(x) & 0x7fffffff;
        key = size > 0x7f800000 ? INT_MAX : as_int(x) < 0 ? -size : size;
    } else {
        key = index_at(line, position * step);
    }
    return key * 0x100000000L + (INT_MAX - position);
}

/* Puts `position` into the hole at `at` of a heap whose root has the least rank. */
INLINE void sift_down(global int *heap, int count, int at, int position, tensor line, int step)
{
    const long own = rank_of(line, step, position);
    while (at < count / 2) {
        int child = 2 * at + 1;
        if (child + 1 < count &&
            rank_of(line, step, heap[(child + 1) * step]) < rank_of(line, step, heap[child * step]))
            child++;
        if (own < rank_of(line, step, heap[child * step]))
            break;
        heap[at * step] = heap[child * step];
        at = child;
    }
    heap[at * step] = position;
}

/* out is [outer][k][inner], for k from 1 to the length. It holds a heap of the best so far, which
 * is sorted at the end. */
kernel void topk(global int *out, TENSOR(in), struct lines lines, int k)
{
    OPEN(in);
    const int step = lines.inner, block = global_id() / step, column = global_id() - block * step;
    if (block >= lines.outer)
        return;
    const tensor line = advance(in, block * lines.length * step + column);
    global int *heap = out + block * k * step + column;
    for (int i = k - 1; i >= 0; i--)
        sift_down(heap, k, i, i, line, step);

    long least = rank_of(line, step, heap[0]);
    for (int i = k; i < lines.length; i++) {
        if (rank_of(line, step, i) > least) {
            sift_down(heap, k, 0, i, line, step);
            least = rank_of(line, step, heap[0]);
        }
    }
    for (int count = k - 1; count > 0; count--) {
        const int last = heap[count * step];
        heap[count * step] = heap[0];
        sift_down(heap, count, 0, last, line, step);
    }
}

/* Whether a row can give `needed` different samples. If not, the fault is raised. */
INLINE bool can_draw(FAULT_SINK, tensor row, int length, int needed)
{
    bool sound = true;
    float total = 0.0f;
    for (int i = 0; i < length; i++) {
        const float weight = load1(row, i);
        sound &= weight >= 0.0f;
        needed -= weight > 0.0f;
        total += weight;
    }
    return index_in_range(FAULTS, sound && needed <= 0 && !is_non_finite(total) ? 0 : -1, length,
                          global_id());
}

/* With replacement: each of a row's uniform numbers is looked up among its running sums. Those
 * never fall, and never rise at a weight of zero. */
kernel void multinomial_draw(global int *out, global float *sums, TENSOR(weights),
                             global const float *uniforms, int rows, int length, int count,
                             FAULT_SINK)
{
    OPEN(weights);
    if (global_id() >= rows)
        return;
    const tensor row = advance(weights, global_id() * length);
    const bool sound = can_draw(FAULTS, row, length, 1);
    sums += global_id() * length;
    float earlier = 0.0f, recent = 0.0f;
    for (int i = 0; i < length; i++) {
        recent += load1(row, i);
        sums[i] = earlier + recent;
        if ((i & 127) == 127) {
            earlier += recent;
            recent = 0.0f;
        }
    }

    const float total = sums[length - 1];
    for (int sample = global_id() * count; sample < (global_id() + 1) * count; sample++) {
        const float point = uniforms[sample] * total;
        int low = 0, high = length - 1;
        while (low < high) {
            const int middle = low + (high - low) / 2;
            if (sums[middle] > point || sums[middle] == total)
                high = middle;
            else
                low = middle + 1;
        }
        out[sample] = sound ? low : 0;
    }
}

/* Without: each weight over an exponential number, as a logarithm. The largest are the samples, in
 * order. `keys` comes with uniform numbers in it. */
kernel void multinomial_race(global float *keys, TENSOR(weights), int rows, int length, int count,
                             FAULT_SINK)
{
    OPEN(weights);
    if (global_id() >= rows)
        return;
    const tensor row = advance(weights, global_id() * length);
    can_draw(FAULTS, row, length, count);
    keys += global_id() * length;
    for (int i = 0; i < length; i++)
        keys[i] = log(load1(row, i)) - log(0x1p-25f - log1p(-keys[i]));
}
