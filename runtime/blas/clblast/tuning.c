#include "blas/clblast/tuning.h"

#include <string.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#define SWITCH(name) [name] = {#name, 0, 1}
#define COUNT(name) [name] = {#name, 1, 256}
#define BLOCK_SIZE(name) [name] = {#name, 64, 16384}

static const struct tuning_field fields[] = {
    SWITCH(GEMMK), COUNT(KREG),  COUNT(KWG),   COUNT(KWI), COUNT(MDIMA),     COUNT(MDIMC),
    COUNT(MWG),    COUNT(NDIMB), COUNT(NDIMC), COUNT(NWG), SWITCH(SA),       SWITCH(SB),
    SWITCH(STRM),  SWITCH(STRN), COUNT(VWM),   COUNT(VWN), BLOCK_SIZE(SIDE), BLOCK_SIZE(DEPTH),
};
_Static_assert(COUNT_OF(fields) <= MAX_TUNING_FIELDS, "struct tuning has room for them");

static bool is_vector_width(int64_t width)
{
    return width <= 16 && (width & (width - 1)) == 0;
}

/* CLBlast checks none of these: a set that breaks one gives wrong products and reports success. */
static const char *broken_rule(const int64_t *of, const struct device *device)
{
    int64_t local_size = of[MDIMC] * of[NDIMC];
    int64_t local_floats = of[KWG] * (of[SA] * of[MWG] + of[SB] * of[NWG]);
    if (!is_vector_width(of[VWM]) || !is_vector_width(of[VWN]))
        return "VWM and VWN must be 1, 2, 4, 8 or 16";
    if (of[KREG] != 1 || of[KWG] % of[KWI])
        return "KREG must be 1, and KWI must divide KWG";
    if (of[MWG] % (of[MDIMC] * of[VWM]) || of[MWG] % (of[MDIMA] * of[VWM]))
        return "MDIMC * VWM and MDIMA * VWM must divide MWG";
    if (of[NWG] % (of[NDIMC] * of[VWN]) || of[NWG] % (of[NDIMB] * of[VWN]))
        return "NDIMC * VWN and NDIMB * VWN must divide NWG";
    if (local_size % of[MDIMA] || local_size % of[NDIMB] ||
        (of[SA] && of[KWG] % (local_size / of[MDIMA])) ||
        (of[SB] && of[KWG] % (local_size / of[NDIMB])))
        return "MDIMC * NDIMC / MDIMA and MDIMC * NDIMC / NDIMB must divide KWG";
    if (of[GEMMK] &&
        (of[MWG] != of[NWG] || of[VWN] != 1 || of[SA] || of[SB] || of[STRM] || of[STRN]))
        return "GEMMK 1 needs MWG = NWG, VWN 1, and SA, SB, STRM and STRN 0";
    if (local_size > device->info->max_work_group ||
        (uint64_t)local_floats * 4 > device->info->local_memory_bytes)
        return "its work-group or local memory is too large for this device";
    return NULL;
}

/* ---- The built-in tunings, and those that `clamp tune` tries. Each costs a CPU seconds to
 * compile, so these are short lists of shapes that fit the registers, likeliest first. ---- */

/* A work-item keeps MWI x NWI sums, and a work-group is MDIMC x NDIMC work-items. */
struct tile_shape {
    int gemmk, mwi, nwi, mdimc, ndimc, vwm, vwn, kwi;
    bool deep; /* KWG is 32, not 16 */
};

/* clang-format off */

/* 16 vector registers of 8 floats. VWN 1 lets the compiler broadcast from memory, and GEMMK 1 spares
 * it the index arithmetic that otherwise fills the front end. With KWI 1, PoCL 7 keeps the sums in
 * memory. */
static const struct tile_shape avx2[] = {
    {1, 24, 4, 1, 6, 8, 1, 2}, {1, 16, 4, 1, 4, 8, 1, 4}, {1, 24, 4, 1, 6, 8, 1, 1},
    {1, 24, 4, 2, 12, 8, 1, 1}, {1, 16, 6, 3, 8, 8, 1, 1},
    {1, 16, 4, 2, 8, 16, 1, 1}, {0, 16, 6, 1, 8, 16, 1, 1},
    {0, 16, 6, 1, 16, 16, 1, 1}, {0, 24, 4, 1, 16, 8, 1, 1}, {0, 16, 4, 1, 16, 16, 1, 1},
};

/* 32 vector registers of 16 floats. PoCL 3.1 loads GEMMK 1's vectors of 16 in pieces. */
static const struct tile_shape avx512[] = {
    {0, 32, 8, 1, 4, 16, 8, 1}, {0, 32, 8, 1, 8, 16, 8, 1}, {0, 32, 8, 1, 8, 16, 1, 1},
    {0, 48, 8, 1, 8, 16, 1, 1}, {0, 64, 4, 1, 16, 16, 4, 1}, {0, 32, 12, 1, 8, 16, 1, 1},
    {1, 32, 8, 1, 4, 16, 1, 1}, {1, 48, 8, 1, 6, 16, 1, 1},
};

/* Tiles pass through local memory. None of these has been timed on a GPU. */
static const struct tile_shape gpu[] = {
    {0, 4, 8, 16, 8, 4, 4, 2}, {0, 4, 8, 16, 8, 4, 4, 2, true}, {0, 8, 16, 16, 8, 4, 4, 2, true},
    {0, 8, 8, 8, 16, 2, 2, 2, true}, {0, 4, 4, 8, 16, 4, 4, 2, true},
    {0, 8, 8, 16, 16, 4, 4, 2}, {0, 8, 8, 16, 8, 4, 4, 2},
    {0, 8, 8, 8, 8, 4, 4, 2}, {0, 8, 4, 16, 16, 4, 4, 2}, {0, 4, 4, 16, 16, 4, 4, 2},
    {0, 8, 4, 8, 16, 4, 4, 2}, {0, 8, 8, 16, 16, 2, 2, 2}, {0, 4, 4, 8, 8, 2, 2, 2},
};

/* clang-format on */

static void set_values(int64_t *values, struct tile_shape tile, bool for_cpu)
{
    /* clang-format off */
    const int64_t of[COUNT_OF(fields)] = {
        [GEMMK] = tile.gemmk, [KREG] = 1, [KWG] = tile.deep ? 32 : 16, [KWI] = tile.kwi,
        [MWG] = (int64_t)tile.mwi * tile.mdimc, [MDIMA] = tile.mdimc, [MDIMC] = tile.mdimc,
        [NWG] = (int64_t)tile.nwi * tile.ndimc, [NDIMB] = tile.ndimc, [NDIMC] = tile.ndimc,
        [VWM] = tile.vwm, [VWN] = tile.vwn,
        [SA] = !for_cpu, [SB] = !for_cpu, [STRM] = !for_cpu, [STRN] = !for_cpu,
        [SIDE] = for_cpu ? 1024 : 4096, [DEPTH] = for_cpu ? 256 : 4096,
    };
    /* clang-format on */
    memcpy(values, of, sizeof of);
}

/* Zen 3 keeps its multipliers busy with the second tile's eight sums, where older cores wait for
 * them. That tile pads sizes less, and its narrower panels stay in the L1 cache at a longer k. */
static bool prefers_second_tile(const struct device *device)
{
#ifdef __x86_64__
    enum { ZEN_3_FAMILY = 0x19 };
    unsigned signature, unused;
    return device->info->kind == CLAMP_DEVICE_CPU && __builtin_cpu_is("amd") &&
           __get_cpuid(1, &signature, &unused, &unused, &unused) &&
           (signature >> 8 & 0xf) + (signature >> 20 & 0xff) >= ZEN_3_FAMILY;
#else
    (void)device;
    return false;
#endif
}

static bool candidate(const struct device *device, int index, int64_t *values)
{
    bool for_cpu = device->shape.for_cpu, wide = device->native_float_width >= 16;
    const struct tile_shape *tiles = !for_cpu ? gpu : wide ? avx512 : avx2;
    size_t count = !for_cpu ? COUNT_OF(gpu) : wide ? COUNT_OF(avx512) : COUNT_OF(avx2);
    set_values(values, tiles[0], for_cpu);
    bool is_known = !for_cpu && clblast_card_values(device, values);
    if (is_known && index-- == 0)
        return true;
    if ((size_t)index >= count)
        return false;
    if (tiles == avx2 && index < 2 && prefers_second_tile(device))
        index = 1 - index;
    set_values(values, tiles[index], for_cpu);
    if (&tiles[index] == &avx2[1])
        values[DEPTH] = 384;
    if (tiles == avx512)
        values[DEPTH] = 512;
    return true;
}

const struct backend_tuning clblast_tuning = {fields, COUNT_OF(fields), .candidate = candidate,
                                              .broken_rule = broken_rule};
