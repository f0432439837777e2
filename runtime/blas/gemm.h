/* Matrix products with fp32 sums, for any float types, strides and batches, and convolutions as
 * such products. */
#ifndef BLAS_GEMM_H
#define BLAS_GEMM_H

#include "tensor/window.h"

/* Of one matrix of the batch: a is m x k, b is k x n, and out is m x n. */
struct gemm_size {
    int64_t m, n, k;
};

/* What is added to alpha * (a @ b) before it is rounded, once, to out's type. cl/gemm/epilogue.h
 * has the kernels' side. */
struct gemm_epilogue {
    const clamp_tensor *bias; /* broadcasts to `out`; may be NULL */
    bool accumulate;          /* adds what `out` holds */
};

/* Which operand is the im2col view of an image. A convolution's batch is its groups, and for each:
 *
 *   w          [outputs, inputs * taps]      a strided tensor, with the groups as its batch
 *   im2col(x)  [inputs * taps, positions]    what each tap of the window touches in x, or zero
 *   y          [outputs, positions]          the output positions of all images, side by side
 *
 * x and y are given as as_planes views. Writing to im2col(x) sums what falls on each element. */
enum gemm_im2col {
    IM2COL_NONE,
    IM2COL_B,            /* forward:         y = w @ im2col(x) */
    IM2COL_OUT,          /* input gradient:  im2col(x) = w^T @ y, where `a` is w^T */
    IM2COL_B_TRANSPOSED, /* weight gradient: w = y @ im2col(x)^T */
};

/* out = alpha * (a @ b), then the epilogue. The shapes here are those of strided operands. */
struct gemm {
    clamp_tensor *out;     /* [batch..., m, n] */
    const clamp_tensor *a; /* [batch..., m, k]; the batch axes broadcast to out's */
    const clamp_tensor *b; /* [batch..., k, n]; likewise */
    double alpha;
    struct gemm_epilogue epilogue;

    enum gemm_im2col im2col;
    const struct window *window; /* of the im2col view */
};

#define GEMM(...) gemm_run((struct gemm){.alpha = 1, __VA_ARGS__})
void gemm_run(struct gemm gemm);

struct gemm_size gemm_size_of(const struct gemm *gemm);

/* ---- For strided operands ---- */

static inline int64_t gemm_batches(const struct gemm *gemm)
{
    return shape_product(gemm->out->shape, 0, gemm->out->shape.rank - 2);
}

/* The same product, as out^T = b^T @ a^T. */
struct gemm gemm_transposed(struct gemm gemm);

/* The same product, transposed if that lets the result be written along its rows. */
struct gemm gemm_with_row_major_out(struct gemm gemm);

/* A back end's way to run a product. */
typedef void gemm_fn(const struct gemm *gemm);

#endif
