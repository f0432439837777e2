/* The numbers that references are written in: doubles on a tape, so that reverse-mode
 * differentiation gives the gradient of any formula. Each also carries a bound on how far the same
 * formula in fp32 may be from it, which the tests' random graphs use as their tolerance. */
#ifndef CASES_REAL_H
#define CASES_REAL_H

#include <stdbool.h>
#include <stdint.h>

struct bounded {
    double value, error;
};

struct bounded bounded_sum(struct bounded a, struct bounded b);

typedef struct {
    double value, error;
    uint32_t node; /* on the tape. 0 for a constant, and for what is made only of constants */
} real;

real r_constant(double value);
real r_variable(double value);

real r_add(real a, real b), r_sub(real a, real b), r_mul(real a, real b), r_div(real a, real b);
real r_neg(real x), r_exp(real x), r_log(real x), r_sqrt(real x), r_tanh(real x);
real r_normal_cdf(real x);

/* Any other function of x, from its value and its derivative there. */
real r_function(real x, double value, double slope);

/* The bounds hold for any order of summation. */
real r_sum(const real *x, int64_t count);
real r_dot(const real *a, int64_t a_step, const real *b, int64_t b_step, int64_t count);

/* Sets out[i] to element(data, i), whose nodes are not kept but made again in the backward pass.
 * For results whose terms would not fit on the tape. `data` must last until then. */
void r_recompute(real *out, int64_t count, real (*element)(const void *data, int64_t i),
                 const void *data);

/* A sum in the making, such as the gradient of a node. */
struct total {
    struct bounded sum;
    double size; /* the sum of the terms' magnitudes, which no partial sum exceeds */
    int terms;
};

/* Runs when all of a node's terms are in, and returns the gradient to pass on. */
struct gradient_hook {
    struct bounded (*run)(const struct gradient_hook *hook, uint32_t node, struct total total);
};

/* Exactly `value`, with the gradient of x. */
real r_substitute(real x, double value, const struct gradient_hook *hook);

/* Differentiates the sum of results[i] * grads[i]. r_gradient then gives any number's gradient. */
void r_backward(const real *results, const double *grads, int64_t count);
struct bounded r_gradient(real x);

/* r_rewind forgets the nodes made since r_mark, or all of them for a mark of 0. */
uint32_t r_mark(void);
void r_rewind(uint32_t mark);

/* Whether no derivative since the mark may be larger than `limit`, or NaN. */
bool r_slopes_within(uint32_t mark, double limit);

#endif
