/* Shared by the host and the kernels: what is in a tensor. */
#ifndef CL_PROBE_STATS_TYPES_H
#define CL_PROBE_STATS_TYPES_H

#define STATS_CHUNK 8192 /* elements for each work-item */
#define EXPONENTS 255    /* fp32's biased exponents of finite numbers */

/* Every field is a count or a maximum of integers, so it starts at 0 and atomics in any order give
 * the same result. A maximum that is still 0 saw nothing. */
struct tensor_stats {
    unsigned zeros, nans, plus_infinities, minus_infinities;
    unsigned highest, lowest; /* of the finite values, as order keys; `lowest` is inverted */
    unsigned first_nan_or_plus, first_minus; /* inverted indices */
    unsigned exponents[EXPONENTS];           /* of the finite values other than zero */
};

/* Sums of products over one chunk of a, its reference b, and d = a - b. Each is in a unit of its
 * own, so that no square leaves fp32's range. */
struct chunk_difference {
    float largest_a;
    float unit_a, unit_b, unit_d;
    float aa, ab, bb, dd;
};

#endif
