/* Picking elements by index along one axis, and adding gradients back to where they came from. */
#include "lib/common.h"
#include "lib/fault.h"
#include "lib/indices.h"
#include "lib/layout.h"

/* out = in[index * stride], where `in` is laid out as if every index were 0. */
kernel void index_gather(struct layout layout, TENSOR(out), TENSOR(in), TENSOR(indices), int stride,
                         int limit, FAULT_SINK)
{
    OPEN(out);
    OPEN(in);
    OPEN(indices);
    const row_span at = locate_span(&layout, global_id());
    if (at.begin < at.end && layout.step[2] == 0 && is_float(in.dtype)) {
        const int index = index_at(indices, at.row[2]);
        const bool valid = index_in_range(FAULTS, index, limit, at.row[2]);
        const tensor row = advance(in, valid ? index * stride : 0);
        FOR_VECTORS (i, n, at.begin, at.end)
            STORE_OPERAND(0, out, valid ? LOAD_OPERAND(1, row) : (vec)NAN);
        return;
    }

    for (int i = at.begin; i < at.end; i++) {
        const int position = at.row[2] + i * layout.step[2], index = index_at(indices, position);
        const bool valid = index_in_range(FAULTS, index, limit, position);
        const int from = at.row[1] + i * layout.step[1] + (valid ? index * stride : 0);
        const int to = at.row[0] + i * layout.step[0];
        if (in.dtype == I32)
            ELEMENTS(out, int)[to] = valid ? ELEMENTS(in, int)[from] : 0;
        else
            store1(out, to, valid ? load1(in, from) : NAN);
    }
}

INLINE bool in_partition(int index, int partition, int partitions, int limit, int skipped)
{
    return (index & (partitions - 1)) == partition && (uint)index < (uint)limit && index != skipped;
}

/* total [blocks][limit][width] += grad [blocks][count][width], in fp32. Indices are [count], or
 * with `own_indices` have the shape of `grad`.
 *
 * A work-item owns a run of `columns` in the rows of one block whose low bits are its partition,
 * and goes through the indices in order. So sums need no atomics, and do not depend on the number
 * of partitions, a power of two. Indices that are out of range were reported by index_gather. */
kernel void index_add(TENSOR(total), TENSOR(grad), TENSOR(indices), int blocks, int limit,
                      int count, int width, int columns, int partitions, int own_indices,
                      int skipped)
{
    OPEN(total);
    OPEN(grad);
    OPEN(indices);
    const int runs = (width + columns - 1) / columns;
    const int begin = global_id() % runs * columns, end = min(begin + columns, width);
    const int partition = global_id() / runs % partitions, block = global_id() / runs / partitions;
    if (block >= blocks)
        return;

    global float *rows = ELEMENTS(total, float) + block * limit * width;
    const int first = block * count * width;
    if (width == 1) {
        for (int k = 0; k < count; k++) {
            const int index = index_at(indices, own_indices ? first + k : k);
            if (in_partition(index, partition, partitions, limit, skipped))
                rows[index] += load1(grad, first + k);
        }
        return;
    }

    for (int k = 0, from = first; k < count; k++, from += width) {
        int i = begin;
        if (!own_indices) {
            const int index = index_at(indices, k);
            if (!in_partition(index, partition, partitions, limit, skipped))
                continue;
            global float *row = rows + index * width;
            for (; i + WIDTH <= end; i += WIDTH)
                STORE_VECTOR(float, WIDTH, row + i,
                             LOAD_VECTOR(float, WIDTH, row + i) + load(grad, from + i, WIDTH));
        }
        for (; i < end; i++) {
            const int index = index_at(indices, own_indices ? from + i : k);
            if (in_partition(index, partition, partitions, limit, skipped))
                rows[index * width + i] += load1(grad, from + i);
        }
    }
}

/* out[places] = values, where no place repeats. */
kernel void index_put(global float *out, global const float *values, global const int *places,
                      int count)
{
    if (global_id() < count)
        out[places[global_id()]] = values[global_id()];
}
