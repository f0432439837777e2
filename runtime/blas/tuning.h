/* How matmul is cut up for a device. */
#ifndef BLAS_TUNING_H
#define BLAS_TUNING_H

#include "device/device.h"

/* The parameters of CLBlast's Xgemm kernel. Its M runs along our columns, its N along our rows. */
enum xgemm_parameter {
    GEMMK,
    KREG,
    KWG,
    KWI,
    MDIMA,
    MDIMC,
    MWG,
    NDIMB,
    NDIMC,
    NWG,
    SA,
    SB,
    STRM,
    STRN,
    VWM,
    VWN,
    XGEMM_PARAMETER_COUNT
};

struct tuning {
    size_t xgemm[XGEMM_PARAMETER_COUNT];

    /* One CLBlast call takes about this many rows and columns, and this many terms of each sum. Its
     * kernel does no blocking of its own: on a CPU, larger operands halve its speed. */
    int64_t block_side, block_depth;
    bool avoid_cache_aliasing;
};

const struct tuning *tuning_for(const struct device *device);

#endif
