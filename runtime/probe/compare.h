/* Comparing the trace of a rerun in mixed precision with that of the fp32 reference. */
#ifndef PROBE_COMPARE_H
#define PROBE_COMPARE_H

#include "probe/rerun.h"

/* A value this many times larger should still fit: the margin of a scale and of a result. */
enum { SAFE_HEADROOM = 4 };

/* The first site with more non-finite results in `mixed` than in `fp32`; NULL if there is none. */
const struct record *first_divergence(const struct rerun *mixed, const struct rerun *fp32);

/* The largest magnitude that a site has to store in its own type: in its result, or in an input
 * that it rounds. */
double largest_stored(const struct record *in_fp32);

/* The magnitude of a number in `in_fp32`, the same site in the reference, that this record's op had
 * to store in its own type and could not: its result, or an input that it rounds. 0 if all fit. */
double value_beyond_type(const struct record *record, const struct record *in_fp32);

/* Whether the site computes 16-bit numbers, so that a pin would change it. */
static inline bool computes_in_16_bits(const struct record *record)
{
    return record->op->policy != OP_VIEW && dtype_is_16_bit(record->dtype);
}

bool any_in_16_bits(const struct trace *trace);

#endif
