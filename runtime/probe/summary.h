/* What is in a tensor: its range, its exponents, and anything that is not finite. */
#ifndef PROBE_SUMMARY_H
#define PROBE_SUMMARY_H

#include "probe/readback.h"

#include "probe/stats_types.h"

struct summary {
    int64_t count, zeros, nans, plus_infinities, minus_infinities;
    double min, max; /* of the finite elements; NaN if there are none */

    /* Of the first NaN or +infinity, or else of the first -infinity, which may only be a mask. -1
     * if all is finite. */
    int64_t first_bad;

    /* [e] counts magnitudes from 2^(e - 127) up to twice that; [0] has all smaller ones but zero.
     */
    unsigned exponents[EXPONENTS];
};

/* A summary that is under way on the device. */
struct probe {
    int64_t slot, count;
};

/* Neither waits. A probe may be given more tensors, and then describes them all. */
struct probe probe_start(struct readback *readback, clamp_tensor *tensor); /* which may be NULL */
void probe_add(struct readback *readback, struct probe *probe, clamp_tensor *tensor);

/* After readback_read. After an error it is that of an empty tensor. */
struct summary probe_summary(const struct readback *readback, struct probe probe);

static inline int64_t non_finite_in(const struct summary *summary)
{
    return summary->nans + summary->plus_infinities + summary->minus_infinities;
}

/* Whether it holds something that no mask explains. */
static inline bool has_nan_or_plus_infinity(const struct summary *summary)
{
    return summary->nans + summary->plus_infinities > 0;
}

/* The largest finite magnitude; 0 if there is none. */
double largest_in(const struct summary *summary);

/* Of the finite elements, from the histogram, and so to within a factor of 2. */
double root_mean_square_of(const struct summary *summary);

#endif
