/* Shared by the host and the kernels: where gemm_pack finds a batch of matrices. */
#ifndef CL_GEMM_TYPES_H
#define CL_GEMM_TYPES_H

#include "matrices.h"

#define PACK_TILE 8

/* The source is read along its rows, so the host passes it with the closer axis last. */
struct pack_source {
    struct matrices layout;
    int padded_rows, padded_columns;
    int spans_per_row, batches;
};

#endif
