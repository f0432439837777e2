/* Elementwise ops, with PyTorch's names and meanings. Tensor arguments broadcast. No op turns a
 * NaN into a number.
 *
 * The operators, minimum, maximum, neg, abs, sign, clip, where and masked_fill also take i32 and
 * u8. If all operands are integers and all constants are whole and fit in i32, the result is exact:
 * i32, which wraps on overflow, or u8 where the op only chooses among u8. Otherwise it is a float,
 * as div and pow always are. */
#ifndef CLAMP_OPS_ELEMENTWISE_H
#define CLAMP_OPS_ELEMENTWISE_H

#include <clamp/base.h>

CLAMP_BEGIN_DECLS

CLAMP_API clamp_tensor *clamp_add(clamp_tensor *a, clamp_tensor *b);
CLAMP_API clamp_tensor *clamp_sub(clamp_tensor *a, clamp_tensor *b);
CLAMP_API clamp_tensor *clamp_mul(clamp_tensor *a, clamp_tensor *b);
CLAMP_API clamp_tensor *clamp_div(clamp_tensor *a, clamp_tensor *b);
CLAMP_API clamp_tensor *clamp_pow(clamp_tensor *a, clamp_tensor *b);
CLAMP_API clamp_tensor *clamp_minimum(clamp_tensor *a, clamp_tensor *b);
CLAMP_API clamp_tensor *clamp_maximum(clamp_tensor *a, clamp_tensor *b);

CLAMP_API clamp_tensor *clamp_add_scalar(clamp_tensor *a, double b);
CLAMP_API clamp_tensor *clamp_sub_scalar(clamp_tensor *a, double b);
CLAMP_API clamp_tensor *clamp_mul_scalar(clamp_tensor *a, double b);
CLAMP_API clamp_tensor *clamp_div_scalar(clamp_tensor *a, double b);
CLAMP_API clamp_tensor *clamp_pow_scalar(clamp_tensor *a, double b);
CLAMP_API clamp_tensor *clamp_scalar_sub(double a, clamp_tensor *b);
CLAMP_API clamp_tensor *clamp_scalar_div(double a, clamp_tensor *b);
CLAMP_API clamp_tensor *clamp_scalar_pow(double a, clamp_tensor *b);

/* For integers. As in Python, the quotient rounds down and the remainder has the sign of `b`. */
CLAMP_API clamp_tensor *clamp_floor_divide_scalar(clamp_tensor *a, int32_t b);
CLAMP_API clamp_tensor *clamp_remainder_scalar(clamp_tensor *a, int32_t b);

CLAMP_API clamp_tensor *clamp_neg(clamp_tensor *x);
CLAMP_API clamp_tensor *clamp_abs(clamp_tensor *x);
CLAMP_API clamp_tensor *clamp_exp(clamp_tensor *x);
CLAMP_API clamp_tensor *clamp_log(clamp_tensor *x);
CLAMP_API clamp_tensor *clamp_log1p(clamp_tensor *x);
CLAMP_API clamp_tensor *clamp_sqrt(clamp_tensor *x);
CLAMP_API clamp_tensor *clamp_rsqrt(clamp_tensor *x);
CLAMP_API clamp_tensor *clamp_sin(clamp_tensor *x);
CLAMP_API clamp_tensor *clamp_cos(clamp_tensor *x);
CLAMP_API clamp_tensor *clamp_erf(clamp_tensor *x);

/* These have a gradient of zero. */
CLAMP_API clamp_tensor *clamp_floor(clamp_tensor *x);
CLAMP_API clamp_tensor *clamp_ceil(clamp_tensor *x);
CLAMP_API clamp_tensor *clamp_round(clamp_tensor *x); /* halves go to the even neighbour */
CLAMP_API clamp_tensor *clamp_sign(clamp_tensor *x);

/* Either bound may be infinite. The gradient is zero at a bound and beyond it. */
CLAMP_API clamp_tensor *clamp_clip(clamp_tensor *x, double low, double high);

CLAMP_API clamp_tensor *clamp_relu(clamp_tensor *x);
CLAMP_API clamp_tensor *clamp_leaky_relu(clamp_tensor *x, double negative_slope);
CLAMP_API clamp_tensor *clamp_gelu(clamp_tensor *x);      /* with erf */
CLAMP_API clamp_tensor *clamp_gelu_tanh(clamp_tensor *x); /* GPT-2's approximation */
CLAMP_API clamp_tensor *clamp_silu(clamp_tensor *x);
CLAMP_API clamp_tensor *clamp_sigmoid(clamp_tensor *x);
CLAMP_API clamp_tensor *clamp_tanh(clamp_tensor *x);
CLAMP_API clamp_tensor *clamp_softplus(clamp_tensor *x);
CLAMP_API clamp_tensor *clamp_elu(clamp_tensor *x, double alpha);
CLAMP_API clamp_tensor *clamp_hardsigmoid(clamp_tensor *x); /* x / 6 + 1 / 2, clipped to [0, 1] */
CLAMP_API clamp_tensor *clamp_hardswish(clamp_tensor *x);   /* x times that */

/* Comparisons take any types, and give u8 masks of 0 and 1. Floats are compared in fp32. */
typedef enum clamp_relation {
    CLAMP_EQ,
    CLAMP_NE,
    CLAMP_LT,
    CLAMP_LE,
    CLAMP_GT,
    CLAMP_GE,
} clamp_relation;

CLAMP_API clamp_tensor *clamp_compare(clamp_tensor *a, clamp_relation relation, clamp_tensor *b);
CLAMP_API clamp_tensor *clamp_compare_scalar(clamp_tensor *a, clamp_relation relation, double b);

/* These take any types, in which all but zero is true, and give u8 masks. */
CLAMP_API clamp_tensor *clamp_logical_and(clamp_tensor *a, clamp_tensor *b);
CLAMP_API clamp_tensor *clamp_logical_or(clamp_tensor *a, clamp_tensor *b);
CLAMP_API clamp_tensor *clamp_logical_not(clamp_tensor *x);

/* `mask` is u8. */
CLAMP_API clamp_tensor *clamp_where(clamp_tensor *mask, clamp_tensor *if_true,
                                    clamp_tensor *if_false);
CLAMP_API clamp_tensor *clamp_masked_fill(clamp_tensor *x, clamp_tensor *mask, double value);

/* Floats round to nearest even. To an integer type they are truncated and saturate, and NaN gives
 * 0. */
CLAMP_API clamp_tensor *clamp_cast(clamp_tensor *x, clamp_dtype dtype);

CLAMP_END_DECLS

#endif
