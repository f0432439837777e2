/* Shared by the host and the kernels: how up to five tensors of one shape lie in memory. */
#ifndef CL_LIB_LAYOUT_H
#define CL_LIB_LAYOUT_H

#define LAYOUT_OPERANDS 5
#define LAYOUT_OUTER_RANK 5

/* Axes that can be merged are. The innermost is a row; the others, innermost first, count rows. */
struct layout {
    int rows, row_length, spans_per_row, outer_rank;
    int step[LAYOUT_OPERANDS]; /* along a row: 0 broadcasts, 1 is contiguous */
    int outer_size[LAYOUT_OUTER_RANK];
    int outer_stride[LAYOUT_OUTER_RANK][LAYOUT_OPERANDS];
};

#ifdef __OPENCL_VERSION__

/* One work-item's share: elements [begin, end) of the row that starts at row[operand]. */
typedef struct {
    int begin, end;
    int row[LAYOUT_OPERANDS];
} row_span;

INLINE row_span locate_span(const struct layout *layout, int item)
{
    row_span at = {0};
    uint row = (uint)item / (uint)layout->spans_per_row;
    if (row >= layout->rows)
        return at;
    at.begin = (item - row * layout->spans_per_row) * SPAN_ELEMENTS;
    at.end = min(at.begin + SPAN_ELEMENTS, layout->row_length);
#pragma unroll
    for (int axis = 0; axis < LAYOUT_OUTER_RANK; axis++) {
        if (axis < layout->outer_rank) {
            uint rest = row / (uint)layout->outer_size[axis];
            int index = row - rest * layout->outer_size[axis];
            row = rest;
#pragma unroll
            for (int k = 0; k < LAYOUT_OPERANDS; k++)
                at.row[k] += index * layout->outer_stride[axis][k];
        }
    }
    return at;
}

/* Within FOR_VECTORS(i, n, at.begin, at.end), for a kernel whose parameter is named `layout`. */
#define LOAD_OPERAND(k, t) load_strided(t, at.row[k] + i * layout.step[k], layout.step[k], n)
#define STORE_OPERAND(k, t, v)                                                                     \
    store_strided(t, at.row[k] + i * layout.step[k], layout.step[k], n, v)

#endif
#endif
