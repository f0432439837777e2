#include "family.h"

real r_abs(real x)
{
    return x.value == 0 ? K(0) : x.value < 0 ? r_neg(x) : x;
}

real r_sigmoid(real x)
{
    return r_div(K(1), r_add(K(1), r_exp(r_sub(K(0), x))));
}

static real power(real base, real exponent)
{
    return r_exp(r_mul(r_log(base), exponent));
}

/* a if `first`, else b. Equal values share the gradient. */
static real choose(bool first, real a, real b)
{
    return a.value == b.value ? r_mul(r_add(a, b), K(0.5)) : first ? a : b;
}

static real clip(real x, double low, double high)
{
    return x.value <= low ? K(low) : x.value >= high ? K(high) : x;
}

static real gelu_tanh(real x)
{
    real cubic = r_add(x, r_mul(K(0.044715), r_mul(x, r_mul(x, x))));
    return r_mul(r_mul(x, K(0.5)), r_add(K(1), r_tanh(r_mul(K(sqrt(2 / M_PI)), cubic))));
}

static real sine(real x)
{
    return r_function(x, sin(x.value), cos(x.value));
}

static real cosine(real x)
{
    return r_function(x, cos(x.value), -sin(x.value));
}

static real error_function(real x)
{
    return r_function(x, erf(x.value), M_2_SQRTPI * exp(-x.value * x.value));
}

static real elu(real x, double alpha)
{
    return x.value > 0 ? x : r_mul(K(alpha), r_sub(r_exp(x), K(1)));
}

static real hardsigmoid(real x)
{
    return clip(r_div(r_add(x, K(3)), K(6)), 0, 1);
}

static real flat(real x, double value)
{
    return r_function(x, value, 0);
}

/* The name, the number of inputs, the call, what it means, and the range to try it on. */
/* clang-format off */
#define ELEMENTWISE_OPS(ROW) \
    ROW(add,        2, clamp_add(a, b),          r_add(a, b),                        -2, 2) \
    ROW(sub,        2, clamp_sub(a, b),          r_sub(a, b),                        -2, 2) \
    ROW(mul,        2, clamp_mul(a, b),          r_mul(a, b),                        -2, 2) \
    ROW(div,        2, clamp_div(a, b),          r_div(a, b),                        0.3, 2) \
    ROW(pow,        2, clamp_pow(a, b),          power(a, b),                        0.3, 2) \
    ROW(minimum,    2, clamp_minimum(a, b),      choose(a.value < b.value, a, b),    -2, 2) \
    ROW(maximum,    2, clamp_maximum(a, b),      choose(a.value > b.value, a, b),    -2, 2) \
    ROW(neg,        1, clamp_neg(a),             r_neg(a),                           -2, 2) \
    ROW(abs,        1, clamp_abs(a),             r_abs(a),                           -2, 2) \
    ROW(exp,        1, clamp_exp(a),             r_exp(a),                           -4, 4) \
    ROW(log,        1, clamp_log(a),             r_log(a),                           0.1, 9) \
    ROW(log1p,      1, clamp_log1p(a),           r_log(r_add(K(1), a)),              -0.9, 9) \
    ROW(sqrt,       1, clamp_sqrt(a),            r_sqrt(a),                          0.1, 9) \
    ROW(rsqrt,      1, clamp_rsqrt(a),           r_div(K(1), r_sqrt(a)),             0.1, 9) \
    ROW(clip,       1, clamp_clip(a, -0.7, 1.1), clip(a, -0.7, 1.1),                 -2, 2) \
    ROW(relu,       1, clamp_relu(a),            clip(a, 0, INFINITY),               -2, 2) \
    ROW(leaky_relu, 1, clamp_leaky_relu(a, 0.2), a.value > 0 ? a : r_mul(K(0.2), a), -2, 2) \
    ROW(gelu,       1, clamp_gelu(a),            r_mul(a, r_normal_cdf(a)),          -6, 6) \
    ROW(gelu_tanh,  1, clamp_gelu_tanh(a),       gelu_tanh(a),                       -6, 6) \
    ROW(silu,       1, clamp_silu(a),            r_mul(a, r_sigmoid(a)),             -8, 8) \
    ROW(sigmoid,    1, clamp_sigmoid(a),         r_sigmoid(a),                       -8, 8) \
    ROW(tanh,       1, clamp_tanh(a),            r_tanh(a),                          -4, 4) \
    ROW(sin,        1, clamp_sin(a),             sine(a),                            -99, 99) \
    ROW(cos,        1, clamp_cos(a),             cosine(a),                          -99, 99) \
    ROW(erf,        1, clamp_erf(a),             error_function(a),                  -4, 4) \
    ROW(softplus,   1, clamp_softplus(a),        r_log(r_add(K(1), r_exp(a))),       -30, 30) \
    ROW(elu,        1, clamp_elu(a, 0.7),        elu(a, 0.7),                        -6, 3) \
    ROW(hardsigmoid, 1, clamp_hardsigmoid(a),    hardsigmoid(a),                     -5, 5) \
    ROW(hardswish,  1, clamp_hardswish(a),       r_mul(a, hardsigmoid(a)),           -5, 5) \
    ROW(floor,      1, clamp_floor(a),           flat(a, floor(a.value)),            -99, 99) \
    ROW(ceil,       1, clamp_ceil(a),            flat(a, ceil(a.value)),             -99, 99) \
    ROW(round,      1, clamp_round(a),           flat(a, rint(a.value)),             -99, 99) \
    ROW(sign,       1, clamp_sign(a),            flat(a, (a.value > 0) - (a.value < 0)), -2, 2) \
    ROW(add_scalar, 1, clamp_add_scalar(a, 0.3), r_add(a, K(0.3)),                   -2, 2) \
    ROW(sub_scalar, 1, clamp_sub_scalar(a, 0.3), r_sub(a, K(0.3)),                   -2, 2) \
    ROW(mul_scalar, 1, clamp_mul_scalar(a, 0.3), r_mul(a, K(0.3)),                   -2, 2) \
    ROW(div_scalar, 1, clamp_div_scalar(a, 0.3), r_div(a, K(0.3)),                   -2, 2) \
    ROW(square,     1, clamp_pow_scalar(a, 2),   r_mul(a, a),                        -2, 2) \
    ROW(cube,       1, clamp_pow_scalar(a, 3),   r_mul(a, r_mul(a, a)),              -2, 2) \
    ROW(scalar_sub, 1, clamp_scalar_sub(0.3, a), r_sub(K(0.3), a),                   -2, 2) \
    ROW(scalar_div, 1, clamp_scalar_div(0.3, a), r_div(K(0.3), a),                   0.1, 2) \
    ROW(scalar_pow, 1, clamp_scalar_pow(1.7, a), power(K(1.7), a),                   -2, 2)

#define DEFINE_ROW(name, inputs, call, meaning, low, high) DEFINE_ELEMENTWISE(name, call, meaning)
ELEMENTWISE_OPS(DEFINE_ROW)

#define LIST_ROW(name, inputs, call, meaning, low, high) \
    {#name, call_##name, element_##name, inputs, low, high},
const struct elementwise elementwise_ops[] = {ELEMENTWISE_OPS(LIST_ROW) {0}};

/* These have cases of their own below. */
DEFINE_ELEMENTWISE(where, clamp_where(a, c, b), a.value != 0 ? c : b)
DEFINE_ELEMENTWISE(masked_fill, clamp_masked_fill(b, a, -INFINITY), a.value != 0 ? K(-INFINITY) : b)
DEFINE_ELEMENTWISE(mul_add, clamp_add(clamp_mul(a, b), c), r_add(r_mul(a, b), c))
DEFINE_ELEMENTWISE(choice, clamp_where(clamp_compare(a, CLAMP_LT, b), a, clamp_tanh(b)),
                   a.value < b.value ? a : r_tanh(b))
/* clang-format on */

const struct elementwise *elementwise_named(const char *name)
{
    for (const struct elementwise *op = elementwise_ops; op->name; op++)
        if (strcmp(op->name, name) == 0)
            return op;
    return NULL;
}

clamp_tensor *run_elementwise(clamp_tensor **in, const void *args)
{
    return ((const struct elementwise *)args)->call(in);
}

struct array elementwise_reference(const struct array *in, const void *args)
{
    return array_map(in, ((const struct elementwise *)args)->element, args);
}

static clamp_tensor *run_transposed(clamp_tensor **in, const void *args)
{
    return run_elementwise((clamp_tensor *[]){clamp_transpose(in[0], 0, 1), NULL}, args);
}

static struct array transposed_reference(const struct array *in, const void *args)
{
    return elementwise_reference((struct array[2]){array_transpose(in, 0, 1)}, args);
}

#define ELEMENTWISE(name, op, ...)                                                                 \
    CASE(name, run_elementwise, elementwise_reference, op, __VA_ARGS__)
#define NAMED(name, ...) ELEMENTWISE(name, elementwise_named(name), {__VA_ARGS__})
#define IN_RANGE(...) VAR_IN(op->low, op->high, __VA_ARGS__)

static void small(struct visitor visitor)
{
    for (const struct elementwise *op = elementwise_ops; op->name; op++) {
        if (op->input_count == 1) {
            ELEMENTWISE(op->name, op, {IN_RANGE(3, 19)});
        } else {
            ELEMENTWISE(op->name, op, {IN_RANGE(2, 19), IN_RANGE(2, 19)});
            ELEMENTWISE(op->name, op, {IN_RANGE(3, 1, 17), IN_RANGE(2, 1)});
        }
    }
    const struct case_input scalar = {VARIABLE, -2, 2, CLAMP_SCALAR};
    NAMED("mul", scalar, scalar);
    NAMED("mul", VAR(5), scalar);
    NAMED("mul", VAR(0, 3), VAR(3));
    NAMED("mul", VAR(2, 1, 2, 1, 2, 1), VAR(2, 1, 2, 1, 3));
    ELEMENTWISE("where", DEFINED_ELEMENTWISE(where), {MASK_OF(3, 19), VAR(19), VAR(3, 1)});
    ELEMENTWISE("masked_fill", DEFINED_ELEMENTWISE(masked_fill), {MASK_OF(19), VAR(3, 19)});
}

static void large(struct visitor visitor)
{
    NAMED("mul", VAR(2, 8209), VAR(8209)); /* rows longer than a work-group takes */
}

static void selftest(struct visitor visitor)
{
    ELEMENTWISE("mul and add", DEFINED_ELEMENTWISE(mul_add),
                {VAR(5, RAGGED), VAR(RAGGED), VAR(5, 1)}, .inner_roundings = 1);
    CASE("gelu of a transpose", run_transposed, transposed_reference, elementwise_named("gelu"),
         {VAR(5, RAGGED)});
    ELEMENTWISE("compare, tanh and where", DEFINED_ELEMENTWISE(choice), {VAR(5155), VAR(5155)});
}

static void bench(struct visitor visitor)
{
    NAMED("add", VAR(1024, 3072), VAR(1024, 3072));
    ELEMENTWISE("add a bias", elementwise_named("add"), {VAR(1024, 3072), VAR(3072)});
    NAMED("relu", VAR(16, 64, 56, 56));
    NAMED("gelu", VAR(1024, 3072));
    NAMED("gelu_tanh", VAR(1024, 3072));
    NAMED("silu", VAR(1024, 3072));
}

const struct case_family arithmetic_cases = {"arithmetic", "elementwise", small,
                                             large,        selftest,      bench};
