/* The self-test's reference: arithmetic in double precision on the host, on a tape that gives the
 * gradient of any formula written with it. */
#ifndef CLI_SELFTEST_EXACT_H
#define CLI_SELFTEST_EXACT_H

#include "console.h"

typedef struct {
    double value;
    size_t node; /* on the tape; 0 for a constant */
} real;

static inline real constant(double value)
{
    return (real){value, 0};
}

real variable(double value);

/* A function of x, from its value and its slope there. */
real derived(real x, double value, double slope);

real plus(real a, real b);
real minus(real a, real b);
real times(real a, real b);
real scaled(real x, double factor);
real power(real x, double exponent);
real exponential(real x);
real logarithm(real x);

/* Of `count` numbers that lie `step` apart. */
real sum_of(const real *x, int count, int step);
real dot_of(const real *a, int a_step, const real *b, int b_step, int count);
real log_sum_exp(const real *x, int count, int step);

/* After this, gradient_of() gives the slope of `total` in any variable. Call it once per tape. */
void tape_backward(real total);
double gradient_of(real x);

/* Forgets every number but the constants. */
void tape_clear(void);

/* To nearest even, for values within the type's range. */
double rounded(double value, clamp_dtype dtype);

/* A repeatable stream, uniform in [-1, 1). */
double next_random(void);

#endif
