/* The tests that a back end must pass before it is trusted. Each multiplies a batch of two matrices
 * of small integers, so that every sum is exact, and waits for the device. */
#ifndef BLAS_VERIFY_H
#define BLAS_VERIFY_H

#include "blas/gemm.h"

/* With alpha, a bias and accumulation, rounded to the operands' type. */
bool gemm_epilogue_is_exact(clamp_context *ctx, gemm_fn *run, clamp_dtype dtype,
                            struct gemm_size size);

/* The bare sums in fp32, of operands that are views with NaN after each aligned row. Bit 0 of
 * `layout` stores a transposed, and bit 1 b. */
enum { GEMM_LAYOUTS = 4 };
bool gemm_layout_is_exact(clamp_context *ctx, gemm_fn *run, clamp_dtype dtype,
                          struct gemm_size size, int layout);

#endif
