/* Shared by the host and the kernels: what becomes of a product's fp32 sums. Every back end stores
 * them through store_epilogue. Kernels include lib/common.h first. */
#ifndef CL_GEMM_EPILOGUE_H
#define CL_GEMM_EPILOGUE_H

#include "lib/matrices.h"

struct epilogue {
    float alpha;
    int accumulate;
};

struct gemm_output {
    struct matrices out, bias;
    struct epilogue epilogue;
};

#ifdef __OPENCL_VERSION__

/* Without a bias this gives -0, the one number whose addition changes no bits. */
INLINE vec load_bias(tensor bias, int at, int step, int n)
{
    return present(bias) ? load_strided(bias, at, step, n) : (vec)-0.0f;
}

/* out = alpha * sums + bias, plus out if accumulating, rounded once: n elements, `step` apart. */
INLINE void store_epilogue(struct epilogue epilogue, vec sums, vec bias, tensor out, int at,
                           int step, int n)
{
    vec v = sums * epilogue.alpha;
    v += bias;
    if (epilogue.accumulate)
        v += load_strided(out, at, step, n);
    store_strided(out, at, step, n, v);
}

/* ---- For a kernel that multiplies, and ends with the epilogue ---- */

/* The host fills these with OUTPUT_ARGS. */
#define OUTPUT_PARAMETERS TENSOR(outs), TENSOR(biases), struct gemm_output output

/* One matrix of the batch. */
typedef struct {
    tensor out, bias;
    int m, n, out_row, out_column, bias_row, bias_column; /* the last four are strides */
    struct epilogue epilogue;
} output_matrix;

#define OPEN_OUTPUT(name, batch)                                                                   \
    OPEN(outs);                                                                                    \
    OPEN(biases);                                                                                  \
    const output_matrix name = {                                                                   \
        advance(outs, matrix_offset(&output.out, batch)),                                          \
        advance(biases, present(biases) ? matrix_offset(&output.bias, batch) : 0),                 \
        output.out.rows,                                                                           \
        output.out.columns,                                                                        \
        output.out.row_stride,                                                                     \
        output.out.column_stride,                                                                  \
        output.bias.row_stride,                                                                    \
        output.bias.column_stride,                                                                 \
        output.epilogue}

/* The sums from (row, column) on along the row. Those outside the matrix are dropped. */
INLINE void store_sums(const output_matrix *to, int row, int column, vec sums)
{
    const int n = min(WIDTH, to->n - column);
    if (row >= to->m || n <= 0)
        return;
    const vec bias =
        load_bias(to->bias, row * to->bias_row + column * to->bias_column, to->bias_column, n);
    store_epilogue(to->epilogue, sums, bias, to->out, row * to->out_row + column * to->out_column,
                   to->out_column, n);
}

/* The same for `count` sums down the column that starts at start.x of `out`, and at start.y of the
 * bias. All loads come before the stores, so that they wait for memory together. */
#define MAX_SUMS_DOWN 8
INLINE void store_sums_down(const output_matrix *to, tensor out, int row, int2 start, float *sums,
                            int count)
{
    const int last = to->m - 1;
    if (row > last)
        return;
#pragma unroll
    for (int i = 0; i < count; i++) {
        sums[i] *= to->epilogue.alpha;
        if (present(to->bias))
            sums[i] += load1(to->bias, start.y + min(row + i, last) * to->bias_row);
    }
    if (to->epilogue.accumulate) {
#pragma unroll
        for (int i = 0; i < count; i++)
            sums[i] += load1(out, start.x + min(row + i, last) * to->out_row);
    }
#pragma unroll
    for (int i = 0; i < count; i++)
        if (row + i <= last)
            store1(out, start.x + (row + i) * to->out_row, sums[i]);
}

#endif
#endif
