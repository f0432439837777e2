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
};

/* For a probed rerun that is not finite although every site ran in fp32. */
struct finding find_fault(const struct rerun *fp32);

/* For a probed rerun in mixed precision that fails where `fp32` is finite. */
struct finding find_precision_fault(const struct rerun *mixed, const struct rerun *fp32);

/* What one record shows alone, as it runs. The cause is unknown unless a tensor from outside is
 * bad, and `record` is NULL if nothing is wrong. */
struct finding find_anomaly(const struct record *record, bool backward);

#endif
