/* Cutting a strided product along m, n and its batches, to bound a back end's scratch memory. */
#ifndef BLAS_PARTS_H
#define BLAS_PARTS_H

#include "blas/gemm.h"

/* The length of the fewest even parts that are at most an eighth longer than `limit`. */
int64_t even_part(int64_t total, int64_t limit, int64_t multiple);

struct cut {
    int axis; /* of out */
    int64_t length;
};

/* Along the outermost batch axis, into parts of about `most` matrices. There must be several. */
struct cut cut_batches(const struct gemm *gemm, int64_t most);

/* The product for a range of one of out's axes. */
struct gemm gemm_part(const struct gemm *gemm, int axis, int64_t start, int64_t length);

/* Cuts a product until `find_cut` leaves its axis whole, and runs each part. */
void gemm_in_parts(const struct gemm *gemm, struct cut (*find_cut)(const struct gemm *part),
                   gemm_fn *run);

#endif
