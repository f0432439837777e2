/* Shared by the host and the kernels: what a reduction makes of each element x before it takes it
 * in. `a` and `b` have an element for each result, and p is a constant. */
#ifndef CL_REDUCE_TERMS_H
#define CL_REDUCE_TERMS_H

enum reduce_term {
    TERM_PLAIN,    /* x - a */
    TERM_SQUARE,   /* p * (x - a - b)^2 */
    TERM_POWER,    /* |x / a|^p, where an `a` that cannot scale counts as 1 */
    TERM_EXP,      /* exp(x - a), where an `a` that is not finite counts as 0 */
    TERM_EQUAL,    /* 1 where x is a, else 0 */
    TERM_POSITION, /* x's position where it is a or NaN, else infinity */
};

/* The most vectors of a row that one work-item of reduce_columns takes. A CPU reads ahead only
 * along such runs. */
#define MAX_COLUMN_RUN 32

#ifdef __OPENCL_VERSION__

#include "lib/exponentials.h"

/* Positions pass through a reduction as the bits of normal floats, which are in the same order. As
 * values they would be rounded past 2^24. */
#define POSITION_BIAS 0x00800000

INLINE vec usable_scale(vec a)
{
    return a == 0.0f || non_finite(a) ? 1.0f : a;
}

INLINE vec usable_shift(vec a)
{
    return non_finite(a) ? 0.0f : a;
}

/* u^p for u >= 0 and p >= 0, which may be infinite. Much cheaper than pow. */
INLINE vec magnitude_power(vec u, float p)
{
    if (p == 0.0f || p == 1.0f || p == 2.0f)
        return p == 0.0f ? (vec)1.0f : p == 1.0f ? u : u * u;
    return u == 1.0f ? 1.0f : exp(p * log(u));
}

INLINE vec term_of(int term, vec x, vec a, vec b, float p, ivec position)
{
    switch (term) {
    case TERM_PLAIN:
        return x - a;
    case TERM_SQUARE:
        return p * (x - a - b) * (x - a - b);
    case TERM_POWER: /* the largest must give exactly 1, however the device divides */
        a = usable_scale(a);
        return magnitude_power(fabs(x) == a ? 1.0f : fabs(x) / a, p);
    case TERM_EXP:
        return vec_exp(x - usable_shift(a));
    case TERM_EQUAL:
        return x == a ? (vec)1.0f : 0.0f;
    default:
        return x == a || x != x ? as_vec(position + POSITION_BIAS) : INFINITY;
    }
}

#endif
#endif
