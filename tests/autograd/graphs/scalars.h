/* The reference: reverse-mode differentiation of single numbers in double precision. Each number
 * carries a bound on how far fp32 arithmetic and 16-bit storage may have moved it. */
#ifndef GRAPHS_SCALARS_H
#define GRAPHS_SCALARS_H

#include "support/harness.h"

struct bounded {
    double value, error;
};

/* A place on the one tape. Places are given out in order. */
typedef int scalar;

scalar scalar_next(void);
void scalars_forget_from(scalar first);
struct bounded scalar_value(scalar x);

/* Whether all values from `first` on are finite, and no slope is steeper than `limit`. */
bool scalars_are_tame(scalar first, double limit);

scalar s_constant(double value);
scalar s_add(scalar a, scalar b), s_sub(scalar a, scalar b);
scalar s_mul(scalar a, scalar b), s_div(scalar a, scalar b);
scalar s_exp(scalar x), s_log(scalar x), s_sqrt(scalar x), s_tanh(scalar x), s_normal_cdf(scalar x);
scalar s_sum(const scalar *terms, int count); /* in any order */

/* Exactly `value`, in place of x. Its gradient passes on to x, and is kept in `grad_dtype`: an
 * operand's is rounded once, and a total's each time that a term is added to it. */
scalar s_operand(scalar x, double value, clamp_dtype grad_dtype);
scalar s_total(scalar x, double value, clamp_dtype grad_dtype);

/* Whether or not it is rounded to `dtype`. The error is infinite if that may overflow. */
struct bounded bounded_stored(struct bounded x, clamp_dtype dtype);
struct bounded bounded_sum(struct bounded a, struct bounded b);

/* One backward pass, from the `count` scalars that start at `first`. */
void scalars_backward(scalar first, const double *grads, int64_t count);
struct bounded scalar_grad(scalar x);

#endif
