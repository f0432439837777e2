#include "blas/tuning.h"

/* Every set must have GEMMK 0 and KWG a multiple of VWM, or CLBlast's batched kernel reads past its
 * operands and reports success. MWG, NWG and KWG must be multiples of PACK_TILE. */

/* clang-format off */

/* A work-item keeps 32 x 8 sums in 16 of the 32 vector registers. */
static const struct tuning avx512 = {
    .xgemm = {[KREG] = 1, [KWG] = 16, [KWI] = 1,
              [MWG] = 32, [MDIMA] = 1, [MDIMC] = 1, [VWM] = 16,
              [NWG] = 64, [NDIMB] = 8, [NDIMC] = 8, [VWN] = 8},
    .block_side = 1024, .block_depth = 256, .avoid_cache_aliasing = true,
};

/* 16 x 6 sums in 12 of the 16 registers. VWN 1 lets the compiler broadcast from memory. */
static const struct tuning avx2 = {
    .xgemm = {[KREG] = 1, [KWG] = 16, [KWI] = 1,
              [MWG] = 16, [MDIMA] = 1, [MDIMC] = 1, [VWM] = 16,
              [NWG] = 24, [NDIMB] = 4, [NDIMC] = 4, [VWN] = 1},
    .block_side = 1024, .block_depth = 256, .avoid_cache_aliasing = true,
};

/* 128 work-items with 4 x 8 sums each, and 8 KiB of local memory. Not tuned on a GPU. */
static const struct tuning gpu = {
    .xgemm = {[KREG] = 1, [KWG] = 16, [KWI] = 2, [SA] = 1, [SB] = 1, [STRM] = 1, [STRN] = 1,
              [MWG] = 64, [MDIMA] = 16, [MDIMC] = 16, [VWM] = 4,
              [NWG] = 64, [NDIMB] = 16, [NDIMC] = 8, [VWN] = 4},
    .block_side = 4096, .block_depth = 4096,
};

/* clang-format on */

const struct tuning *tuning_for(const struct device *device)
{
    if (!device->shape.for_cpu)
        return &gpu;
    return device->native_float_width >= 16 ? &avx512 : &avx2;
}
