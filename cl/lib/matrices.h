/* Shared by the host and the kernels: how a batch of matrices lies in memory. */
#ifndef CL_LIB_MATRICES_H
#define CL_LIB_MATRICES_H

#define MATRICES_BATCH_RANK 4

struct matrices {
    int rows, columns, row_stride, column_stride;
    int batch_size[MATRICES_BATCH_RANK], batch_stride[MATRICES_BATCH_RANK]; /* innermost first */
};

#ifdef __OPENCL_VERSION__

#include "lib/common.h"

INLINE int matrix_offset(const struct matrices *layout, int batch)
{
    int offset = 0;
#if !FOR_CPU /* an index that varies would move the kernel's whole parameter to the stack */
#pragma unroll
#endif
    for (int axis = 0; axis < MATRICES_BATCH_RANK; axis++) {
        if (batch > 0) {
            offset += batch % layout->batch_size[axis] * layout->batch_stride[axis];
            batch /= layout->batch_size[axis];
        }
    }
    return offset;
}

#endif
#endif
