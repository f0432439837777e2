/* Shared by the host and the kernels: where gemm_pack finds a batch of matrices. */
#ifndef CL_GEMM_PACK_TYPES_H
#define CL_GEMM_PACK_TYPES_H

#include "lib/matrices.h"

#define PACK_TILE 8

/* The source is read along its rows, so the host passes it with the closer axis last. */
struct pack_source {
    struct matrices layout;
    int padded_rows, padded_columns;
    int transposed; /* then the result is [batch][padded_columns][padded_rows] */
    int band, spans_per_row, items;
};

#endif
