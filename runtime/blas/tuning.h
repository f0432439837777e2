/* The tunings of all back ends, as one line of text and in the cache. */
#ifndef BLAS_TUNING_H
#define BLAS_TUNING_H

#include "blas/backend.h"

/* ---- tuning_text.c ---- */

void tuning_print(const struct tuning *tuning, struct text *text);

/* Only the fields that are stored for one card, or only the others. */
void tuning_print_stored(const struct tuning *tuning, bool per_card, struct text *text);

/* Changes the fields that `text` names. False, with the reason in `why`, if the text or the result
 * is one that this device or a back end cannot take. */
bool tuning_parse(struct tuning *tuning, const char *text, const struct device *device,
                  struct text *why);

/* ---- tuning.c ---- */

/* The first is the built-in tuning, and each later one differs from it in one back end. False past
 * the end. */
bool tuning_candidate(const struct device *device, int index, struct tuning *tuning);

/* The stored tuning if there is a valid one, else the built-in one. */
struct tuning tuning_load(const struct device *device);

#endif
