/* The tests that a fast path must pass before it is trusted. Each waits for the device. Those that
 * must be exact multiply small integers. */
#ifndef BLAS_VERIFY_H
#define BLAS_VERIFY_H

#include "blas/gemm.h"

/* A batch of two matrices, with alpha, a bias and accumulation, rounded to the operands' type. */
bool gemm_epilogue_is_exact(clamp_context *ctx, gemm_fn *run, clamp_dtype dtype,
                            struct gemm_size size);

/* The bare sums in fp32, of operands that are views with NaN after each aligned row. Bit 0 of
 * `layout` stores a transposed, and bit 1 b. The next bit asks for the epilogue above instead. */
enum { GEMM_LAYOUTS = 4, GEMM_WITH_EPILOGUE = 4 };
bool gemm_layout_is_exact(clamp_context *ctx, gemm_fn *run, clamp_dtype dtype,
                          struct gemm_size size, int layout);

/* A padded 3 x 3 convolution, with an n and a k a little past 128: its forward pass, or its
 * weight's gradient. */
bool gemm_conv_is_exact(clamp_context *ctx, gemm_fn *run, clamp_dtype dtype, int64_t outputs,
                        bool weight_grad);

/* Of fp16, where gradients often are subnormal. */
bool gemm_keeps_subnormals(clamp_context *ctx, gemm_fn *run);

/* Whether sums of 2,048 random products are about as accurate as fp32 makes them. */
bool gemm_long_sums_are_close(clamp_context *ctx, gemm_fn *run, clamp_dtype dtype);

/* ---- For tests of other kernels ---- */

/* Values from -limit to limit that every float type holds, if the limit is a power of two. */
clamp_tensor *verify_uniform(clamp_context *ctx, clamp_dtype dtype, struct shape shape, int seed,
                             float limit);

/* Whether they differ by at most this share of the largest expected magnitude. */
bool verify_alike(clamp_tensor *actual, clamp_tensor *expected, double share);

#endif
