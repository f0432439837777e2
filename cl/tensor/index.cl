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
 * A work-item owns a run of WIDTH columns in the rows of one block whose low bits are its
 * partition, and goes through the indices in order. So sums need no atomics, and do not depend on
 * the number of partitions, a power of two. Indices that are out of range were reported by
 * index_gather. */
kernel void index_add(TENSOR(total), TENSOR(grad), TENSOR(indices), int blocks, int limit,
                      int count, int width, int partitions, int own_indices, int skipped)
{
    OPEN(total);
    OPEN(grad);
    OPEN(indices);
    const int runs = (width + WIDTH - 1) / WIDTH;
    const int begin = global_id() % runs * WIDTH, end = min(begin + WIDTH, width);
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
        for (int i = begin; i < end; i++) {
            const int index = index_at(indices, own_indices ? from + i : k);
            if (in_partition(index, partition, partitions, limit, skipped))
                rows[index * width + i] += load1(grad, from + i);
        }
    }
}

/* The same for whole rows that are wide, with a work-group for each run of `columns`. It looks
 * through the indices together, 32 for each work-item at a time, and adds the rows that are its
 * own.
 */
kernel void index_add_rows(TENSOR(total), TENSOR(grad), TENSOR(indices), int limit, int count,
                           int width, int columns, int partitions, int skipped)
{
    local uint found[LOCAL_SIZE];
    OPEN(total);
    OPEN(grad);
    OPEN(indices);
    const int runs = (width + columns - 1) / columns;
    const int begin = group_id() % runs * columns, end = min(begin + columns, width);
    const int partition = group_id() / runs % partitions, block = group_id() / runs / partitions;
    const tensor rows = as_type(advance(total, block * limit * width), F32);

    for (int first = 0; first == 0 || first < count; first += 32 * LOCAL_SIZE) {
        uint own = 0;
        for (int bit = 0, k = first + 32 * local_id(); bit < 32 && k < count; bit++, k++)
            if (in_partition(index_at(indices, k), partition, partitions, limit, skipped))
                own |= 0x80000000u >> bit;
        found[local_id()] = own;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int word = 0; word < LOCAL_SIZE && first + 32 * word < count; word++) {
            for (uint bits = found[word]; bits != 0; bits ^= 0x80000000u >> clz(bits)) {
                const int k = first + 32 * word + clz(bits), row = index_at(indices, k) * width;
                FOR_GROUP_VECTORS (i, n, begin, end)
                    store(rows, row + i, n,
                          load(rows, row + i, n) + load(grad, (block * count + k) * width + i, n));
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}

/* out[places] = values, where no place repeats. */
kernel void index_put(global float *out, global const float *values, global const int *places,
                      int count)
{
    if (global_id() < count)
        out[places[global_id()]] = values[global_id()];
}
