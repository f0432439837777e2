/* Explicit im2col, for a back end whose kernel takes only matrices. A convolution is cut into
 * tiles; each tile's windows are written straight into the matrix that the back end reads. */
#ifndef BLAS_IM2COL_PASSES_H
#define BLAS_IM2COL_PASSES_H

#include "blas/gemm.h"

/* How the operands of a tile's product must lie, in BLAS's letters. */
enum tile_layout {
    TILE_ANY,
    TILE_NN, /* a as [m][k], b as [k][n], and out as [m][n] */
    TILE_TN, /* the same, but a as [k][m] */
};

/* What a back end asks of the tiles. */
struct tile_gemm {
    clamp_dtype dtype; /* of a and b; out is fp32 */
    enum tile_layout layout;
    int64_t k, elements; /* about the most in a product, and in any of its three tensors */

    /* The least size that holds `size` and that `multiply` takes. */
    struct gemm_size (*padded_size)(clamp_context *ctx, struct gemm_size size);

    /* Copies the weights, of any type and strides, to the start of `padded`, and zeros after. */
    void (*pack)(clamp_tensor *padded, const clamp_tensor *source);

    /* Gets a batch of padded matrices, with an alpha of 1 and no bias. Padding along k is zero; the
     * rest is undefined, and reaches only out's padding. */
    gemm_fn *multiply;
};

/* Runs a product that has an im2col view. */
void im2col_run(const struct gemm *gemm, const struct tile_gemm *method);

/* The same for a back end that takes any strides, in the type of the operands. */
void im2col_run_strided(const struct gemm *gemm, gemm_fn *multiply_tile, int64_t k,
                        int64_t elements);

#endif
