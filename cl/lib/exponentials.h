/* exp, tanh and the normal distribution for vectors, at a fraction of the cost of PoCL's. The
 * polynomials are minimax fits, and tests/ops/exponentials.c holds them to the bounds given here.
 * NaN stays NaN. */
#ifndef CL_LIB_EXPONENTIALS_H
#define CL_LIB_EXPONENTIALS_H

#include "lib/common.h"

/* Within 2^-22 of the result, subnormals aside. x = n ln 2 + r, with ln 2 in two parts. */
INLINE vec vec_exp(vec x)
{
    const ivec vanishes = x < -104.0f;
    x = vanishes ? (vec)0.0f : x > 89.0f ? (vec)89.0f : x;
    const vec rounded = x * M_LOG2E_F + 0x1.8p23f, n = rounded - 0x1.8p23f;
    const vec r = x - n * 0x1.62e4p-1f - n * 0x1.7f7d1cp-20f;
    vec p = 1.381461621e-3f * r + 8.368719349e-3f;
    p = ((p * r + 4.166838799e-2f) * r + 1.666652061e-1f) * r + 4.999999345e-1f;
    p = p * r * r + r + 1.0f;

    /* 2^n in two factors, since one float cannot hold all of its values. */
    const uvec biased = as_uvec(rounded) - (0x4b400000u - 254u), half_of = biased >> 1;
    return vanishes ? (vec)0.0f : p * as_vec(half_of << 23) * as_vec((biased - half_of) << 23);
}

/* Within 2^-21 of the result. */
INLINE vec vec_tanh(vec x)
{
    const vec size = fabs(x), s = x * x, far = 1.0f - 2.0f / (vec_exp(2.0f * size) + 1.0f);
    vec p = -5.704908913e-3f * s + 2.063902055e-2f;
    p = ((p * s - 5.373969569e-2f) * s + 1.333144198e-1f) * s - 3.333328193e-1f;
    return size < 0.625f ? p * s * x + x : x < 0.0f ? -far : far;
}

INLINE vec bell(vec x)
{
    return vec_exp(-0.5f * x * x);
}

INLINE vec normal_pdf(vec x)
{
    return 0.3989422804f * bell(x);
}

/* (1 + erf(x / sqrt 2)) / 2, within (8 + x^2 / 2) * 2^-23 of the result, also in the lower tail. */
INLINE vec normal_cdf(vec x)
{
    const vec t = 1.0f / (1.0f + 0.25f * fabs(x));
    vec p = (2.517529994e-2f * t - 1.501127963e-1f) * t + 2.904738645e-1f;
    p = ((p * t - 1.992185368e-1f) * t + 1.971375860e-1f) * t + 3.494028737e-2f;
    p = ((p * t + 1.032181985e-1f) * t + 9.859323126e-2f) * t + 9.979283438e-2f;
    const vec tail = p * t * bell(x);
    return x < 0.0f ? tail : 1.0f - tail;
}

#endif
