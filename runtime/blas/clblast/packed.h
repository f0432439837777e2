/* Operands in the layout that CLBlast's kernel reads without a copy: tight batches of padded fp32
 * matrices. b and out are row-major, and so is a with GEMMK 1. A caller from outside this
 * folder starts with backend_prepare. */
#ifndef BLAS_CLBLAST_PACKED_H
#define BLAS_CLBLAST_PACKED_H

#include "blas/clblast/tuning.h"

/* Packed sizes are multiples of these, and these of 8. */
struct gemm_size packed_multiples(clamp_context *ctx);

/* The least packed size that holds `size`. */
struct gemm_size packed_size(clamp_context *ctx, struct gemm_size size);

static inline bool packed_a_is_row_major(clamp_context *ctx)
{
    return clblast_values(ctx)[GEMMK];
}

/* For b or out, and for a. The contents are undefined. */
clamp_tensor *packed_new(clamp_context *ctx, int64_t batches, int64_t rows, int64_t columns);
clamp_tensor *packed_new_a(clamp_context *ctx, int64_t batches, int64_t m, int64_t k);

/* Widens `source` [batch..., rows, columns], of any type and strides, and pads it with zeros. */
void packed_fill(clamp_tensor *packed, const clamp_tensor *source);

/* The same for two, in one launch. */
void packed_fill_both(clamp_tensor *first, const clamp_tensor *first_source, clamp_tensor *second,
                      const clamp_tensor *second_source);

/* ---- call.c ---- */

/* One call of CLBlast, on packed tensors whose padding along k is zero. There is no bias. */
void packed_multiply(const struct gemm *gemm);

/* The same with other parameters for Xgemm, which stay in force beside the tuned ones. */
void packed_multiply_thin(const struct gemm *gemm, const int64_t *parameters);

/* Frees what packed_multiply keeps in backend_state. */
void clblast_close(void *state);

/* ---- split.c ---- */

/* The same, with k split where that fills a GPU. */
void packed_multiply_split(const struct gemm *gemm);

/* ---- blocks.c ---- */

/* Any strided product. */
void clblast_run_blocks(const struct gemm *gemm);

#endif
