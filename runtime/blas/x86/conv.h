/* Convolutions with no im2col matrix: the host's side of cl/gemm/conv_bf16.cl. */
#ifndef BLAS_X86_CONV_H
#define BLAS_X86_CONV_H

#include "blas/gemm.h"

/* Whether the result's channels fill half a panel, and the padding does not dwarf the image. */
bool x86_takes_implicitly(const struct gemm *gemm);

void x86_convolve(const struct gemm *gemm, struct prelude prelude);

#endif
