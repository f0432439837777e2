#ifndef BLAS_CLBLAST_TUNING_H
#define BLAS_CLBLAST_TUNING_H

#include "blas/backend.h"

/* clang-format off */
enum {
    /* The parameters of CLBlast's Xgemm kernel, whose M is our n and whose N is our m. It reads our
     * a as [k][m] with GEMMK 0, and as [m][k] with GEMMK 1. */
    GEMMK, KREG, KWG, KWI, MDIMA, MDIMC, MWG, NDIMB, NDIMC, NWG, SA, SB, STRM, STRN, VWM, VWN,

    /* One call has an m of about SIDE and a k of about DEPTH, and makes about SIDE * DEPTH sums.
     * The kernel does no blocking of its own, and on a CPU larger operands halve its speed. */
    SIDE, DEPTH,
    XGEMM_PARAMETER_COUNT = SIDE,
};
/* clang-format on */

extern const struct backend_tuning clblast_tuning;

/* cards.c: sets the Xgemm parameters that CLBlast has for this card, if it has any. */
bool clblast_card_values(const struct device *device, int64_t *values);

static inline const int64_t *clblast_values(clamp_context *ctx)
{
    return tuning_values(ctx, BACKEND_clblast);
}

#endif
