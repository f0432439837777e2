/* Matrix products with fp32 accumulation, for any float types, strides and batches. */
#ifndef BLAS_GEMM_H
#define BLAS_GEMM_H

#include "tensor/tensor.h"

struct gemm_size {
    int64_t rows, columns, depth;
};

/* out = factor * (a @ b) + bias, plus out if accumulating, rounded once to out's type. */
struct gemm {
    clamp_tensor *out;        /* [batch..., rows, columns] */
    const clamp_tensor *a;    /* [batch..., rows, depth]; the batch axes broadcast to out's */
    const clamp_tensor *b;    /* [batch..., depth, columns]; likewise */
    const clamp_tensor *bias; /* broadcasts to out; may be NULL */
    double factor;
    bool accumulate;
};

#define GEMM(...) gemm_run((struct gemm){.factor = 1, __VA_ARGS__})
void gemm_run(struct gemm gemm);

#endif
