/* The host's side of cl/gemm/epilogue.h. */
#ifndef BLAS_EPILOGUE_H
#define BLAS_EPILOGUE_H

#include "blas/gemm.h"
#include "tensor/walk.h"

#include "gemm/epilogue.h"

/* For a kernel that ends with the epilogue: these arguments fill its OUTPUT_PARAMETERS. */
struct gemm_output gemm_output_of(const struct gemm *gemm);
#define OUTPUT_ARGS(gemm, output)                                                                  \
    arg_tensor((gemm)->out), arg_tensor((gemm)->epilogue.bias), ARG_STRUCT(output)

/* The epilogue as a pass of its own. `sums` is a @ b in fp32, and broadcasts to out. */
void gemm_epilogue_run(const struct gemm *gemm, const clamp_tensor *sums);

/* The same for sums that are all zero. */
void gemm_run_without_terms(const struct gemm *gemm);

/* Whether it does no more than round the sums, or add them to out. */
bool gemm_epilogue_is_plain(const struct gemm *gemm);

#endif
