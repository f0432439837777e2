/* The built-in tunings, and those that `clamp tune` tries. Each costs a CPU seconds to compile, so
 * these are short lists of shapes that fit the registers, likeliest first. */
#include "blas/tuning.h"

/* A work-item keeps `columns` x `rows` sums, and a work-group is `across` x `down` work-items. */
struct tile_shape {
    int gemmk, columns, rows, across, down, vwm, vwn, unroll;
};

/* clang-format off */

/* 16 vector registers of 8 floats. VWN 1 lets the compiler broadcast from memory, and GEMMK 1 spares
 * it the index arithmetic that otherwise fills the front end. */
static const struct tile_shape avx2[] = {
    {1, 24, 4, 1, 6, 8, 1, 2}, {1, 24, 4, 1, 6, 8, 1, 1},
    {1, 24, 4, 2, 12, 8, 1, 1}, {1, 16, 6, 3, 8, 16, 1, 1},
    {1, 16, 4, 2, 8, 16, 1, 1}, {1, 16, 4, 1, 4, 16, 1, 1}, {0, 16, 6, 1, 8, 16, 1, 1},
    {0, 16, 6, 1, 16, 16, 1, 1}, {0, 24, 4, 1, 16, 8, 1, 1}, {0, 16, 4, 1, 16, 16, 1, 1},
};

/* 32 vector registers of 16 floats. */
static const struct tile_shape avx512[] = {
    {0, 32, 8, 1, 8, 16, 8, 1}, {1, 32, 8, 1, 4, 16, 1, 1}, {1, 32, 8, 2, 8, 16, 1, 1},
    {1, 48, 8, 1, 6, 16, 1, 1}, {1, 64, 4, 1, 16, 16, 1, 1}, {0, 32, 8, 1, 8, 16, 1, 1},
    {0, 48, 8, 1, 8, 16, 1, 1}, {0, 64, 4, 1, 16, 16, 4, 1}, {0, 32, 12, 1, 8, 16, 1, 1},
};

/* Tiles pass through local memory. None of these has been timed on a GPU. */
static const struct tile_shape gpu[] = {
    {0, 4, 8, 16, 8, 4, 4, 2}, {0, 8, 8, 16, 16, 4, 4, 2}, {0, 8, 8, 16, 8, 4, 4, 2},
    {0, 8, 8, 8, 8, 4, 4, 2}, {0, 8, 4, 16, 16, 4, 4, 2}, {0, 4, 4, 16, 16, 4, 4, 2},
    {0, 8, 4, 8, 16, 4, 4, 2}, {0, 8, 8, 16, 16, 2, 2, 2}, {0, 4, 4, 8, 8, 2, 2, 2},
};

/* clang-format on */

static struct tuning tuning_of(struct tile_shape tile, bool for_cpu)
{
    /* clang-format off */
    return (struct tuning){{
        [GEMMK] = tile.gemmk, [KREG] = 1, [KWG] = 16, [KWI] = tile.unroll,
        [MWG] = (int64_t)tile.columns * tile.across, [MDIMA] = tile.across, [MDIMC] = tile.across,
        [NWG] = (int64_t)tile.rows * tile.down, [NDIMB] = tile.down, [NDIMC] = tile.down,
        [VWM] = tile.vwm, [VWN] = tile.vwn,
        [SA] = !for_cpu, [SB] = !for_cpu, [STRM] = !for_cpu, [STRN] = !for_cpu,
        [SIDE] = for_cpu ? 1024 : 4096, [DEPTH] = for_cpu ? 256 : 4096,
    }};
    /* clang-format on */
}

bool tuning_candidate(const struct device *device, int index, struct tuning *tuning)
{
    bool for_cpu = device->shape.for_cpu, wide = device->native_float_width >= 16;
    const struct tile_shape *tiles = !for_cpu ? gpu : wide ? avx512 : avx2;
    size_t count = !for_cpu ? COUNT_OF(gpu) : wide ? COUNT_OF(avx512) : COUNT_OF(avx2);
    if (index < 0 || (size_t)index >= count)
        return false;
    *tuning = tuning_of(tiles[index], for_cpu);
    return true;
}
