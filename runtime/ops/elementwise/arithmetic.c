/* The table of elementwise ops. */
#include "ops/elementwise/elementwise.h"
#include "ops/families.h"

#include <clamp/ops/elementwise.h>

#define NEVER 0
#define FOR_A GRAD_OF(0)
#define FOR_B GRAD_OF(1)
#define FOR_BOTH (FOR_A | FOR_B)

/* Which gradients read each operand, whether they read the result, and what diagnosis needs. */
#define READS_X_IN(domain)                                                                         \
    .inputs = {{"input", IN_FLOAT, FOR_A, domain}, {"constant"}, {"constant"}}
#define READS_X READS_X_IN(DOMAIN_ALL)
#define READS_NUMBER .inputs = {{"input", IN_ANY, FOR_A}, {"constant"}, {"constant"}}
#define READS_Y .inputs = {{"input", IN_FLOAT}}, .reads_output = true
#define READS(a, b) .inputs = {{"a", IN_ANY, a}, {"b", IN_ANY, b}}
#define SUM READS(NEVER, NEVER), .zeros = ZEROS_FROM_ALL_INPUTS
#define PRODUCT(a, a_domain, b, b_domain)                                                          \
    .inputs = {{"a", IN_ANY, a, a_domain}, {"b", IN_ANY, b, b_domain}}, .zeros = ZEROS_FROM_FACTOR
#define NEVER_ZERO READS_X, .zeros = ZEROS_FROM_UNDERFLOW
#define EXPONENTIAL                                                                                \
    NEVER_ZERO, .infinity_advice = "It cannot take inputs above 88.7, even in fp32: subtract "     \
                                   "their maximum first, as clamp_softmax does, or clip them."
#define LOG1P_ADVICE                                                                               \
    "It cannot take inputs of -1 or less: keep them above, with clamp_clip for example."
#define ABOVE_MINUS_ONE READS_X, .nan_advice = LOG1P_ADVICE, .infinity_advice = LOG1P_ADVICE
#define BOUNDED(...) __VA_ARGS__, .is_bounded = true
#define STEPS(types) BOUNDED(.inputs = {{"input", types}, {"constant"}, {"constant"}})
#define SELECTS(a, b)                                                                              \
    .selects = true, .is_bounded = true,                                                           \
    .inputs = {                                                                                    \
        {a, IN_ANY}, {b, IN_ANY}, {"mask", IN_U8 | IN_AS_IS | IN_NO_GRAD | IN_MASK, ANY_GRAD}}

/* An op's row of the policy, and what it does if all of its operands are integers. */
#define PLAIN OP_PLAIN, FLOATS_ONLY
#define WIDE_RANGE OP_WIDE_RANGE, FLOATS_ONLY
#define EXACT(kind) OP_PLAIN, INTEGER_##kind

/* clang-format off */
#define TABLE(ROW) \
    ROW(add,        EXACT(ADD),    SUM, "a + b", "g", "g") \
    ROW(sub,        EXACT(SUB),    SUM, "a - b", "g", "-g") \
    ROW(mul,        EXACT(MUL),    PRODUCT(FOR_B, DOMAIN_ALL, FOR_A, DOMAIN_ALL), \
        "a * b", "g * b", "g * a") \
    ROW(div,        PLAIN,         PRODUCT(FOR_B, DOMAIN_ALL, FOR_BOTH, DOMAIN_DIVISOR), \
        "a / b", "g / b", "-g * (a / b / b)") \
    ROW(pow,        WIDE_RANGE,    PRODUCT(FOR_BOTH, DOMAIN_BASE, FOR_BOTH, DOMAIN_ALL), \
        "power(a, b)", "b == 0.0f ? 0.0f : g * b * power(a, b - 1.0f)", \
        "a == 0.0f && b >= 0.0f ? 0.0f : g * power(a, b) * log(a)") \
    ROW(minimum,    EXACT(MIN),    BOUNDED(READS(FOR_BOTH, FOR_BOTH)), "MIN_KEEPING_NAN(a, b)", \
        "a > b ? 0.0f : a == b ? 0.5f * g : g", "b > a ? 0.0f : a == b ? 0.5f * g : g") \
    ROW(maximum,    EXACT(MAX),    BOUNDED(READS(FOR_BOTH, FOR_BOTH)), "MAX_KEEPING_NAN(a, b)", \
        "a < b ? 0.0f : a == b ? 0.5f * g : g", "b < a ? 0.0f : a == b ? 0.5f * g : g") \
    ROW(abs,        EXACT(ABS),    BOUNDED(READS_NUMBER), \
        "fabs(a)", "a > 0.0f ? g : a < 0.0f ? -g : 0.0f") \
    ROW(exp,        WIDE_RANGE,    EXPONENTIAL, "vec_exp(a)", "g * vec_exp(a)") \
    ROW(log,        WIDE_RANGE,    READS_X_IN(DOMAIN_POSITIVE), "log(a)", "g / a") \
    ROW(log1p,      WIDE_RANGE,    ABOVE_MINUS_ONE, "log1p(a)", "g / (1.0f + a)") \
    ROW(sqrt,       PLAIN,         READS_X_IN(DOMAIN_NOT_NEGATIVE), "sqrt(a)", "0.5f * g / sqrt(a)") \
    ROW(rsqrt,      WIDE_RANGE,    READS_X_IN(DOMAIN_POSITIVE), "1.0f / sqrt(a)", \
        "-0.5f * g / sqrt(a) / a") \
    ROW(clip,       EXACT(CLIP),   BOUNDED(READS_NUMBER), \
        "a < b ? b : a > c ? c : a", "a > b && a < c ? g : 0.0f") \
    ROW(relu,       PLAIN,         BOUNDED(READS_Y), \
        "a < 0.0f ? 0.0f : a", "y <= 0.0f ? 0.0f : g") \
    ROW(leaky_relu, PLAIN,         READS_X, "a < 0.0f ? a * b : a", "a > 0.0f ? g : g * b") \
    ROW(gelu,       PLAIN,         BOUNDED(READS_X), "a * normal_cdf(a)", \
        "g * (normal_cdf(a) + a * normal_pdf(a))") \
    ROW(gelu_tanh,  PLAIN,         BOUNDED(READS_X), \
        "a * gelu_tanh_gate(a)", "g * gelu_tanh_slope(a)") \
    ROW(silu,       PLAIN,         BOUNDED(READS_X), "a * sigmoid(a)", "g * silu_slope(a)") \
    ROW(sigmoid,    PLAIN,         BOUNDED(NEVER_ZERO), \
        "sigmoid(a)", "g * sigmoid(a) * sigmoid(-a)") \
    ROW(tanh,       PLAIN,         BOUNDED(READS_X), "vec_tanh(a)", \
        "4.0f * g * sigmoid(2.0f * a) * sigmoid(-2.0f * a)") \
    ROW(sin,        PLAIN,         BOUNDED(READS_X), "sine(a)", "g * cosine(a)") \
    ROW(cos,        PLAIN,         BOUNDED(READS_X), "cosine(a)", "-g * sine(a)") \
    ROW(erf,        PLAIN,         BOUNDED(READS_X), "erf(a)", \
        "g * M_2_SQRTPI_F * vec_exp(-a * a)") \
    ROW(softplus,   WIDE_RANGE,    NEVER_ZERO, "a > 20.0f ? a : log1p(vec_exp(a))", \
        "g * sigmoid(a)") \
    ROW(elu,        PLAIN,         BOUNDED(READS_X), \
        "a > 0.0f ? a : b * exp_minus_one(a)", "a > 0.0f ? g : g * b * vec_exp(a)") \
    ROW(hardsigmoid, PLAIN,        BOUNDED(READS_X), \
        "hard_sigmoid(a)", "fabs(a) < 3.0f ? g / 6.0f : 0.0f") \
    ROW(hardswish,  PLAIN,         BOUNDED(READS_X), "a * hard_sigmoid(a)", \
        "a <= -3.0f ? 0.0f : a >= 3.0f ? g : g * ((a + 1.5f) / 3.0f)") \
    ROW(floor,      PLAIN,         STEPS(IN_FLOAT), "floor(a)", "0.0f") \
    ROW(ceil,       PLAIN,         STEPS(IN_FLOAT), "ceil(a)", "0.0f") \
    ROW(round,      PLAIN,         STEPS(IN_FLOAT), "rint(a)", "0.0f") \
    ROW(sign,       EXACT(CLIP),   STEPS(IN_ANY), "a < 0.0f ? b : a > 0.0f ? c : a", "0.0f") \
    ROW(where,      EXACT(WHERE),  SELECTS("if_true", "if_false"), "c != 0.0f ? a : b", \
        "c != 0.0f ? g : 0.0f", "c != 0.0f ? 0.0f : g") \
    ROW(masked_fill, EXACT(WHERE), SELECTS("value", "input"), "c != 0.0f ? a : b", \
        "c != 0.0f ? g : 0.0f", "c != 0.0f ? 0.0f : g")
/* clang-format on */

#define FIRST(op_class, on_integers) op_class
#define SECOND(op_class, on_integers) on_integers
#define DEFINE(name, kinds, reads, forward, ...)                                                   \
    static const struct elementwise name##_op = {                                                  \
        {ELEMENTWISE_OP(#name, FIRST(kinds)), reads},                                              \
        {__VA_ARGS__},                                                                             \
        {ELEMENTWISE_DEFINES(forward, __VA_ARGS__, "g", "g", "")},                                 \
        SECOND(kinds)};
TABLE(DEFINE)

#define LIST(name, ...) &name##_op.op,
const struct op *const arithmetic_ops[] = {TABLE(LIST) NULL};

#define UNARY(name)                                                                                \
    clamp_tensor *clamp_##name(clamp_tensor *x)                                                    \
    {                                                                                              \
        return ELEMENTWISE(&name##_op, OF(x));                                                     \
    }
#define BINARY(name)                                                                               \
    clamp_tensor *clamp_##name(clamp_tensor *a, clamp_tensor *b)                                   \
    {                                                                                              \
        return ELEMENTWISE(&name##_op, OF(a), OF(b));                                              \
    }
#define SCALAR_SECOND(name)                                                                        \
    clamp_tensor *clamp_##name##_scalar(clamp_tensor *a, double b)                                 \
    {                                                                                              \
        return ELEMENTWISE(&name##_op, OF(a), CONSTANT(b));                                        \
    }
#define SCALAR_FIRST(name)                                                                         \
    clamp_tensor *clamp_scalar_##name(double a, clamp_tensor *b)                                   \
    {                                                                                              \
        return ELEMENTWISE(&name##_op, CONSTANT(a), OF(b));                                        \
    }

/* clang-format off */
BINARY(add) SCALAR_SECOND(add)
BINARY(sub) SCALAR_SECOND(sub) SCALAR_FIRST(sub)
BINARY(mul) SCALAR_SECOND(mul)
BINARY(div) SCALAR_SECOND(div) SCALAR_FIRST(div)
BINARY(pow) SCALAR_SECOND(pow) SCALAR_FIRST(pow)
BINARY(minimum) BINARY(maximum)
UNARY(abs) UNARY(exp) UNARY(log) UNARY(log1p) UNARY(sqrt) UNARY(rsqrt)
UNARY(sin) UNARY(cos) UNARY(erf)
UNARY(relu) UNARY(gelu) UNARY(gelu_tanh) UNARY(silu) UNARY(sigmoid) UNARY(tanh) UNARY(softplus)
UNARY(hardsigmoid) UNARY(hardswish) UNARY(floor) UNARY(ceil) UNARY(round)

clamp_tensor *clamp_neg(clamp_tensor *x)
/* clang-format on */
{
    return clamp_mul_scalar(x, -1);
}

clamp_tensor *clamp_clip(clamp_tensor *x, double low, double high)
{
    if (!(low <= high))
        fail(clamp_tensor_context(x), CLAMP_ERROR_ARGUMENT,
             "clamp_clip needs low <= high, but they are %g and %g", low, high);
    return ELEMENTWISE(&clip_op, OF(x), CONSTANT(low), CONSTANT(high));
}

clamp_tensor *clamp_leaky_relu(clamp_tensor *x, double negative_slope)
{
    return ELEMENTWISE(&leaky_relu_op, OF(x), CONSTANT(negative_slope));
}

clamp_tensor *clamp_elu(clamp_tensor *x, double alpha)
{
    return ELEMENTWISE(&elu_op, OF(x), CONSTANT(alpha));
}

/* For integers this is a clip. */
clamp_tensor *clamp_sign(clamp_tensor *x)
{
    return ELEMENTWISE(&sign_op, OF(x), CONSTANT(-1), CONSTANT(1));
}

clamp_tensor *clamp_where(clamp_tensor *mask, clamp_tensor *if_true, clamp_tensor *if_false)
{
    return ELEMENTWISE(&where_op, OF(if_true), OF(if_false), OF(mask));
}

clamp_tensor *clamp_masked_fill(clamp_tensor *x, clamp_tensor *mask, double value)
{
    return ELEMENTWISE(&masked_fill_op, CONSTANT(value), OF(x), OF(mask));
}
