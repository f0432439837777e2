/* Reading a cause from the traces of a batch. Nothing here knows any model. */
#ifndef DIAGNOSE_CAUSE_H
#define DIAGNOSE_CAUSE_H

#include "probe/compare.h"

#include <clamp/diagnosis.h>

/* It points into the traces. */
struct finding {
    clamp_cause cause;
    const struct record *record; /* NULL if no op is to blame */
    bool backward;
    const struct operand *culprit;

    const struct record *in_fp32; /* the same site in fp32, for a fault of precision */
    double too_large;             /* for a forward overflow: the magnitude in fp32 */

    /* For an op that cannot take zeros: the operand that has them, and where they began. */
    const struct operand *zeros;
    const struct record *origin, *origin_in_fp32;

    const struct operand *negatives; /* for an op that cannot take them */
    const struct record *selector;   /* that did not take the branch in which the fault lies */
    bool only_in_16_bits;            /* fp32 takes another path, and never runs the site */

    /* For a fault that stays finite: how far from fp32's, and the first result that shows it. */
    double relative_error;
    const struct record *shown_by;
};

/* For a probed rerun that is not finite although every site ran in fp32. */
struct finding find_fault(const struct rerun *fp32);

/* For a probed rerun in mixed precision that fails or overflows where `fp32` is finite. */
struct finding find_precision_fault(const struct rerun *mixed, const struct rerun *fp32);

/* For a site that must store a number beyond its type, going by `in_fp32`. */
struct finding find_overflow(const struct record *record, const struct record *in_fp32);

/* Whether a tensor from outside, other than a parameter, is too large to have been normalised. */
bool has_large_input(const struct trace *trace);

/* Neither labels nor a mask, and of a size that suggests it was not normalised. */
bool is_large_activation(const struct operand *operand);

/* What one record shows alone, as it runs. The cause is unknown unless a tensor from outside is
 * bad, and `record` is NULL if nothing is wrong. */
struct finding find_anomaly(const struct record *record, bool backward);

#endif
