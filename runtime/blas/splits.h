/* Products whose terms are split among work-groups, to fill a GPU when the result is small. The
 * host's side of cl/gemm/columns.h and cl/gemm/splits.cl. */
#ifndef BLAS_SPLITS_H
#define BLAS_SPLITS_H

#include "blas/epilogue.h"

#include "gemm/columns.h"

/* A size of 0 counts as 1. */
struct index_space index_space_of(int64_t outer, int64_t middle, int64_t inner);

/* Where a product's sums go. */
struct destination {
    const struct gemm *gemm; /* for its out, bias and epilogue */
    struct gemm_output output;
    struct column_map columns;
};

/* Of a strided product. */
struct destination destination_of(const struct gemm *gemm);

/* Adds up `parts`, [splits, batches, m, n] in fp32, in order, and applies the epilogue. */
void gemm_sum_splits(const struct destination *to, const clamp_tensor *parts);

#endif
