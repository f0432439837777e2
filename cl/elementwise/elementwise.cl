/* One program for each elementwise op. The prelude defines FORWARD, an expression in the operands
 * a, b and c, and GRAD_A, GRAD_B and GRAD_C, which may also use the result y and its gradient g.
 * An operand that is absent has the value of its constant. */
#include "lib/common.h"
#include "lib/exponentials.h"
#include "lib/layout.h"

#define OPERAND(k, t, constant) (present(t) ? LOAD_OPERAND(k, t) : (vec)(constant))

INLINE vec sigmoid(vec x)
{
    return 1.0f / (1.0f + vec_exp(-x));
}

INLINE vec hard_sigmoid(vec x)
{
    return x <= -3.0f ? (vec)0.0f : x >= 3.0f ? (vec)1.0f : (x + 3.0f) / 6.0f;
}

/* For x <= 0. It keeps its digits near zero, where exp(x) - 1 cancels. */
INLINE vec exp_minus_one(vec x)
{
    const vec t = vec_tanh(0.5f * x);
    return 2.0f * t / (1.0f - t);
}

INLINE vec power(vec base, vec exponent)
{
    if (all(exponent == 2.0f))
        return base * base;
    return all(exponent == 1.0f) ? base : pow(base, exponent);
}

/* (1 + tanh(u)) / 2 = sigmoid(2u), where u = sqrt(2 / pi) * (x + 0.044715 x^3). */
INLINE vec gelu_tanh_gate(vec x)
{
    return sigmoid(x * (1.5957691216f + 0.0713548163f * x * x));
}

INLINE vec gelu_tanh_slope(vec x)
{
    const vec gate = gelu_tanh_gate(x), spread = gate * (1.0f - gate);
    return gate + (spread == 0.0f ? 0.0f : spread * x * (1.5957691216f + 0.2140644488f * x * x));
}

INLINE vec silu_slope(vec x)
{
    const vec gate = sigmoid(x);
    return gate * (1.0f + x * (1.0f - gate));
}

/* PoCL 3.1's vector forms get small elements wrong if another is large. */
#define DEFINE_PERIODIC(name, function)                                                            \
    INLINE vec name(vec x)                                                                         \
    {                                                                                              \
        if (all(fabs(x) < 100.0f))                                                                 \
            return function(x);                                                                    \
        float each[WIDTH];                                                                         \
        WIDE(vstore)(x, 0, each);                                                                  \
        for (int e = 0; e < WIDTH; e++)                                                            \
            each[e] = function(each[e]);                                                           \
        return WIDE(vload)(0, each);                                                               \
    }
DEFINE_PERIODIC(sine, sin)
DEFINE_PERIODIC(cosine, cos)

#ifdef USER_OP
/* The prelude also has a user's scalar functions: 0 is the result, and 1 to 3 its derivatives. */
INLINE float user_expression(int which, float a, float b, float c, float4 k)
{
    return which == 0   ? user_expression_0(a, b, c, k.x, k.y, k.z)
           : which == 1 ? user_expression_1(a, b, c, k.x, k.y, k.z)
           : which == 2 ? user_expression_2(a, b, c, k.x, k.y, k.z)
                        : user_expression_3(a, b, c, k.x, k.y, k.z);
}

/* A NaN is passed on, since fmax or a comparison in the expression would hide it. */
INLINE vec each_element(int which, vec a, vec b, vec c, float4 constants)
{
    float as[WIDTH], bs[WIDTH], cs[WIDTH], results[WIDTH];
    WIDE(vstore)(a, 0, as);
    WIDE(vstore)(b, 0, bs);
    WIDE(vstore)(c, 0, cs);
    for (int e = 0; e < WIDTH; e++)
        results[e] = user_expression(which, as[e], bs[e], cs[e], constants);
    return a != a || b != b || c != c ? NAN : WIDE(vload)(0, results);
}

#define EACH_ELEMENT(which) each_element(which, a, b, c, constants)
#endif

kernel void elementwise_forward(struct layout layout, TENSOR(out), TENSOR(in_a), TENSOR(in_b),
                                TENSOR(in_c), float4 constants)
{
    OPEN(out);
    OPEN(in_a);
    OPEN(in_b);
    OPEN(in_c);
    const row_span at = locate_span(&layout, global_id());
    FOR_VECTORS (i, n, at.begin, at.end) {
        const vec a = OPERAND(1, in_a, constants.x);
        const vec b = OPERAND(2, in_b, constants.y);
        const vec c = OPERAND(3, in_c, constants.z);
        STORE_OPERAND(0, out, (FORWARD));
    }
}

/* The gradient of operand `which`. An op that reads y has no tensor c, so one argument serves both.
 */
kernel void elementwise_backward(struct layout layout, TENSOR(out), TENSOR(in_a), TENSOR(in_b),
                                 TENSOR(in_c), float4 constants, TENSOR(grad), int which)
{
    OPEN(out);
    OPEN(in_a);
    OPEN(in_b);
    OPEN(in_c);
    OPEN(grad);
    const row_span at = locate_span(&layout, global_id());
    FOR_VECTORS (i, n, at.begin, at.end) {
        const vec a = OPERAND(1, in_a, constants.x);
        const vec b = OPERAND(2, in_b, constants.y);
        const vec c = OPERAND(3, in_c, constants.z), y = c;
        const vec g = LOAD_OPERAND(4, grad);
        STORE_OPERAND(0, out, which == 0 ? (GRAD_A) : which == 1 ? (GRAD_B) : (GRAD_C));
    }
}
