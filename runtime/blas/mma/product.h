/* One product on the tensor cores: see cl/gemm/mma.cl. */
#ifndef BLAS_MMA_PRODUCT_H
#define BLAS_MMA_PRODUCT_H

#include "blas/mma/kernels.h"
#include "blas/splits.h"

struct mma_product {
    struct destination to;
    const clamp_tensor *a, *b; /* as they lie in memory, in chunks */
    struct mma_gather windows; /* if b is gathered */
    int64_t batches, k;        /* k may be 0 */
};

/* Adds the type and the best tile to the program's form, and tests it at its first use. If that
 * fails, it runs `gemm` on another back end and returns false. */
bool mma_choose_program(struct mma_program *program, const struct gemm *gemm, struct gemm_size size,
                        int64_t batches);

void mma_multiply(const struct mma_product *product, struct mma_program program);

/* A program's first-use test. */
backend_test mma_product_test;

/* ---- conv.c ---- */

/* Whether a product that has an im2col view can be done without making that matrix. */
bool mma_takes_implicitly(const struct gemm *gemm);
void mma_convolve(const struct gemm *gemm, bool emulated);

#endif
