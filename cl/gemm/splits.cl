/* The end of a product whose terms were split among work-groups. */
#include "lib/common.h"

#include "gemm/columns.h"

/* Adds up parts [splits][count], in order, where count is batches * m * n. */
kernel void gemm_sum_splits(OUTPUT_PARAMETERS, struct column_map columns, const global float *parts,
                            int splits, int count)
{
    if (global_id() >= count)
        return;
    float sum = 0.0f;
#pragma unroll 4
    for (int split = 0; split < splits; split++)
        sum += parts[split * count + global_id()];

    const int row = global_id() / output.out.columns;
    OPEN_OUTPUT(to, row / output.out.rows);
    const int2 start = find_column(&columns, &to, global_id() % to.n);
    if (start.x >= 0)
        store_sums_down(&to, to.out, row % to.m, start, &sum, 1);
}
