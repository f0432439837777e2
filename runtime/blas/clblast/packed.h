/* Products of operands that are already in CLBlast's layout, so that it copies nothing. Most
 * callers want blas/gemm.h; this is for kernels that can write that layout themselves. */
#ifndef BLAS_PACKED_H
#define BLAS_PACKED_H

#include "blas/gemm.h"

/* Packed sizes are multiples of these, and these of 8. */
struct gemm_size packed_multiples(clamp_context *ctx);

/* The least size that holds `size` and that packed_multiply accepts. */
struct gemm_size packed_size(clamp_context *ctx, struct gemm_size size);

/* A buffer for packed_multiply: fp32 [batches, height, width], with undefined contents. */
clamp_tensor *packed_new(clamp_context *ctx, int64_t batches, int64_t height, int64_t width);

/* The same for a left operand, [batches, depth, rows]. With some tunings that is a transposed view
 * of a buffer that lies by rows. */
clamp_tensor *packed_new_left(clamp_context *ctx, int64_t batches, int64_t depth, int64_t rows);
bool packed_left_is_by_rows(clamp_context *ctx);

/* Widens `source` [batch..., h, w], of any type and strides, into `packed` and pads with zeros. */
void packed_fill(clamp_tensor *packed, const clamp_tensor *source);

/* The same for two, in one launch. */
void packed_fill_both(clamp_tensor *first, const clamp_tensor *first_source, clamp_tensor *second,
                      const clamp_tensor *second_source);

/* product[b][row][column] = sum over k of left[b][k][row] * right[b][k][column], plus what it held
 * if accumulating. Their sizes are from packed_size. Padding along k
 * must be zero in both operands. */
void packed_multiply(clamp_tensor *product, const clamp_tensor *left, const clamp_tensor *right,
                     bool accumulate);

/* out = factor * product + bias, plus out if accumulating, rounded once. `product` is a view with
 * out's shape. `bias` broadcasts to it, and may be NULL. */
void packed_finish(clamp_tensor *out, const clamp_tensor *product, const clamp_tensor *bias,
                   double factor, bool accumulate);

#endif
