/* How matmul is cut up for a device. */
#ifndef BLAS_TUNING_H
#define BLAS_TUNING_H

#include "device/device.h"

/* The parameters of CLBlast's Xgemm kernel, whose M runs along our columns and N along our rows.
 * With GEMMK 0 it reads the left operand as [depth][rows], and with GEMMK 1 as [rows][depth].
 *
 * Then ours: one call takes about SIDE rows and DEPTH terms of each sum, and gives a product of
 * about SIDE * DEPTH elements. The kernel does no blocking of its own, and on a CPU larger operands
 * halve its speed. MMA 1 sends 16-bit products to the tensor cores instead. */
/* clang-format off */
#define TUNING_FIELDS(FIELD) \
    FIELD(GEMMK) FIELD(KREG) FIELD(KWG) FIELD(KWI) FIELD(MDIMA) FIELD(MDIMC) FIELD(MWG) \
    FIELD(NDIMB) FIELD(NDIMC) FIELD(NWG) FIELD(SA) FIELD(SB) FIELD(STRM) FIELD(STRN) FIELD(VWM) \
    FIELD(VWN) FIELD(SIDE) FIELD(DEPTH) FIELD(MMA)
/* clang-format on */

#define TUNING_ENUM(name) name,
enum { TUNING_FIELDS(TUNING_ENUM) TUNING_FIELD_COUNT, XGEMM_PARAMETER_COUNT = SIDE };

extern const char *const tuning_names[TUNING_FIELD_COUNT];

struct tuning {
    int64_t of[TUNING_FIELD_COUNT];
};

/* ---- tuning_text.c ---- */

void tuning_print(const struct tuning *tuning, struct text *text);

/* Changes the fields that `text` names. False, with the reason in `why`, if the text or the result
 * is one that this device or CLBlast cannot take. */
bool tuning_parse(struct tuning *tuning, const char *text, const struct device *device,
                  struct text *why);

/* ---- tuning_candidates.c ---- */

/* The first is the built-in tuning. False past the end. */
bool tuning_candidate(const struct device *device, int index, struct tuning *tuning);

/* ---- tuning.c ---- */

/* The stored tuning if there is a valid one, else the built-in one. */
struct tuning tuning_load(const struct device *device);

#endif
