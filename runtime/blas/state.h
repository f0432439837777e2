/* What a context keeps about matmul. */
#ifndef BLAS_STATE_H
#define BLAS_STATE_H

#include "blas/tuning.h"

enum { MAX_ENGINES = 4 };

enum readiness { UNTESTED, READY, UNUSABLE };

struct blas {
    struct tuning tuning;
    enum readiness clblast;
    enum readiness engines[MAX_ENGINES]; /* by their place in the list of gemm.c */
};

/* NULL if the context has failed. */
struct blas *blas_state(clamp_context *ctx);

/* Follows a change of blas->tuning. */
void blas_retune(struct blas *blas);

/* After an error, some valid tuning. */
const struct tuning *tuning_for(clamp_context *ctx);

#endif
