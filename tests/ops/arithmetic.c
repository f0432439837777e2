#include "support/harness.h"

struct unary {
    const char *name;
    clamp_tensor *(*op)(clamp_tensor *x);
    double (*reference)(double x);
    double low, high;
};

/* name, the call, what it means, and the range to try it on. */
/* clang-format off */
#define UNARY_CASES(ROW) \
    ROW(neg,        clamp_neg(x),               -x,                                 -2, 2) \
    ROW(abs,        clamp_abs(x),               fabs(x),                            -2, 2) \
    ROW(exp,        clamp_exp(x),               exp(x),                             -4, 4) \
    ROW(log,        clamp_log(x),               log(x),                             0.1, 9) \
    ROW(log1p,      clamp_log1p(x),             log1p(x),                           -0.9, 9) \
    ROW(sqrt,       clamp_sqrt(x),              sqrt(x),                            0.1, 9) \
    ROW(rsqrt,      clamp_rsqrt(x),             1 / sqrt(x),                        0.1, 9) \
    ROW(clip,       clamp_clip(x, -0.7, 1.1),   fmin(fmax(x, -0.7), 1.1),           -2, 2) \
    ROW(relu,       clamp_relu(x),              fmax(x, 0),                         -2, 2) \
    ROW(leaky_relu, clamp_leaky_relu(x, 0.2),   x < 0 ? 0.2 * x : x,                -2, 2) \
    ROW(gelu,       clamp_gelu(x),              x * (1 + erf(x / sqrt(2))) / 2,     -6, 6) \
    ROW(gelu_tanh,  clamp_gelu_tanh(x), \
        x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2,            -6, 6) \
    ROW(silu,       clamp_silu(x),              x / (1 + exp(-x)),                  -8, 8) \
    ROW(sigmoid,    clamp_sigmoid(x),           1 / (1 + exp(-x)),                  -8, 8) \
    ROW(tanh,       clamp_tanh(x),              tanh(x),                            -4, 4) \
    ROW(softplus,   clamp_softplus(x),          log1p(exp(x)),                      -30, 30) \
    ROW(add_scalar, clamp_add_scalar(x, 0.3),   x + 0.3,                            -2, 2) \
    ROW(sub_scalar, clamp_sub_scalar(x, 0.3),   x - 0.3,                            -2, 2) \
    ROW(mul_scalar, clamp_mul_scalar(x, 0.3),   x * 0.3,                            -2, 2) \
    ROW(div_scalar, clamp_div_scalar(x, 0.3),   x / 0.3,                            -2, 2) \
    ROW(square,     clamp_pow_scalar(x, 2),     x * x,                              -2, 2) \
    ROW(cube,       clamp_pow_scalar(x, 3),     x * x * x,                          -2, 2) \
    ROW(scalar_sub, clamp_scalar_sub(0.3, x),   0.3 - x,                            -2, 2) \
    ROW(scalar_div, clamp_scalar_div(0.3, x),   0.3 / x,                            0.1, 2) \
    ROW(scalar_pow, clamp_scalar_pow(1.7, x),   pow(1.7, x),                        -2, 2)
/* clang-format on */

#define DEFINE_UNARY(name, call, meaning, low, high)                                               \
    static clamp_tensor *call_##name(clamp_tensor *x)                                              \
    {                                                                                              \
        return call;                                                                               \
    }                                                                                              \
    static double meaning_of_##name(double x)                                                      \
    {                                                                                              \
        return meaning;                                                                            \
    }
UNARY_CASES(DEFINE_UNARY)

#define LIST_UNARY(name, call, meaning, low, high)                                                 \
    {#name, call_##name, meaning_of_##name, low, high},
static const struct unary unary_cases[] = {UNARY_CASES(LIST_UNARY)};

static clamp_tensor *run_unary(clamp_tensor **in, const void *args)
{
    return ((const struct unary *)args)->op(in[0]);
}

static struct array unary_reference(const struct array *in, const void *args)
{
    struct array out = array_broadcast(in);
    for (int64_t i = 0; i < out.count; i++)
        out.data[i] = ((const struct unary *)args)->reference(in->data[i]);
    return out;
}

TEST(unary_ops)
{
    for (size_t i = 0; i < COUNT_OF(unary_cases); i++) {
        const struct unary *op = &unary_cases[i];
        CHECK_OP(op->name, run_unary, unary_reference, op, {VAR_IN(op->low, op->high, 3, 19)});
    }
}

TEST(no_unary_op_hides_a_nan)
{
    for (size_t i = 0; i < COUNT_OF(unary_cases); i++) {
        for (clamp_dtype dtype = CLAMP_F32; dtype <= CLAMP_BF16; dtype++) {
            clamp_tensor *y = unary_cases[i].op(clamp_full(ctx, dtype, CLAMP_DIMS(17), NAN));
            double *values = values_of(y);
            CHECKF(isnan(values[0]) && isnan(values[16]), "%s hides a NaN", unary_cases[i].name);
            free(values);
        }
    }
}

struct binary {
    const char *name;
    clamp_tensor *(*op)(clamp_tensor *a, clamp_tensor *b);
    char symbol;
    double low;
};

static clamp_tensor *run_binary(clamp_tensor **in, const void *args)
{
    return ((const struct binary *)args)->op(in[0], in[1]);
}

static double combine(char symbol, double a, double b)
{
    switch (symbol) {
    case '+':
        return a + b;
    case '-':
        return a - b;
    case '*':
        return a * b;
    case '/':
        return a / b;
    case '^':
        return pow(a, b);
    default:
        return symbol == '<' ? fmin(a, b) : fmax(a, b);
    }
}

static struct array binary_reference(const struct array *in, const void *args)
{
    struct array out = array_broadcast(in);
    for (int64_t i = 0, at[CLAMP_MAX_RANK]; i < out.count; i++) {
        array_coordinates(&out, i, at);
        out.data[i] = combine(((const struct binary *)args)->symbol,
                              *array_at(&in[0], out.rank, at), *array_at(&in[1], out.rank, at));
    }
    return out;
}

static const struct binary binary_cases[] = {
    {"add", clamp_add, '+', -2},         {"sub", clamp_sub, '-', -2},
    {"mul", clamp_mul, '*', -2},         {"div", clamp_div, '/', 0.3},
    {"pow", clamp_pow, '^', 0.3},        {"minimum", clamp_minimum, '<', -2},
    {"maximum", clamp_maximum, '>', -2},
};

TEST(binary_ops)
{
    for (size_t i = 0; i < COUNT_OF(binary_cases); i++) {
        const struct binary *op = &binary_cases[i];
        CHECK_OP(op->name, run_binary, binary_reference, op,
                 {VAR_IN(op->low, 2, 2, 19), VAR_IN(op->low, 2, 2, 19)});
        CHECK_OP(op->name, run_binary, binary_reference, op,
                 {VAR_IN(op->low, 2, 3, 1, 17), VAR_IN(op->low, 2, 2, 1)});
    }
}

TEST(scalars_empty_tensors_and_six_axes_broadcast)
{
    const struct binary *mul = &binary_cases[2];
    CHECK_OP("mul", run_binary, binary_reference, mul, {{VARIABLE, -2, 2}, {VARIABLE, -2, 2}});
    CHECK_OP("mul", run_binary, binary_reference, mul, {VAR(5), {VARIABLE, -2, 2}});
    CHECK_OP("mul", run_binary, binary_reference, mul, {VAR(0, 3), VAR(3)});
    CHECK_OP("mul", run_binary, binary_reference, mul, {VAR(2, 1, 2, 1, 2, 1), VAR(2, 1, 2, 1, 3)});
}

LARGE_TEST(rows_longer_than_a_span)
{
    CHECK_OP("mul", run_binary, binary_reference, &binary_cases[2], {VAR(2, 8209), VAR(8209)});
}

static clamp_tensor *run_select(clamp_tensor **in, const void *args)
{
    return args ? clamp_masked_fill(in[1], in[0], *(const double *)args)
                : clamp_where(in[0], in[2], in[1]);
}

static struct array select_reference(const struct array *in, const void *args)
{
    struct array out = array_broadcast(in);
    for (int64_t i = 0, at[CLAMP_MAX_RANK]; i < out.count; i++) {
        array_coordinates(&out, i, at);
        double chosen = args ? *(const double *)args : *array_at(&in[2], out.rank, at);
        out.data[i] = *array_at(&in[0], out.rank, at) ? chosen : *array_at(&in[1], out.rank, at);
    }
    return out;
}

TEST(masks_select)
{
    CHECK_OP("where", run_select, select_reference, NULL, {MASK_OF(3, 19), VAR(19), VAR(3, 1)});
    CHECK_OP("masked_fill", run_select, select_reference, &(double){-INFINITY},
             {MASK_OF(19), VAR(3, 19)});
}

TEST(minimum_and_maximum_keep_nan_from_either_side)
{
    clamp_tensor *a = VECTOR(CLAMP_F16, NAN, 1, 2), *b = VECTOR(CLAMP_F16, 1, NAN, 3);
    CHECK_VALUES(clamp_minimum(a, b), 0, NAN, NAN, 2);
    CHECK_VALUES(clamp_maximum(a, b), 0, NAN, NAN, 3);
}

TEST(activations_and_their_gradients_stay_finite_far_out)
{
    clamp_tensor *(*ops[])(clamp_tensor *) = {clamp_gelu, clamp_gelu_tanh, clamp_silu,
                                              clamp_softplus};
    for (size_t i = 0; i < COUNT_OF(ops); i++) {
        clamp_tensor *x =
            clamp_set_requires_grad(VECTOR(CLAMP_F32, -0x1p100, -200, 200, 0x1p100), true);
        clamp_tensor *y = ops[i](x);
        clamp_backward(clamp_sum(y, CLAMP_ALL_AXES, false));
        CHECK_VALUES(y, 1e-30, 0, 0, 200, 0x1p100);
        CHECK_VALUES(clamp_grad(x), 1e-30, 0, 0, 1, 1);
    }
}

TEST(bad_arguments_are_named)
{
    clamp_tensor *a = clamp_zeros(ctx, CLAMP_F16, CLAMP_DIMS(2, 3));
    clamp_add(a, clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(4)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "add#", "broadcast", "a: fp16 [2, 3]", "b: fp32 [4]");
    clamp_add(a, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "b is NULL");
    clamp_exp(VECTOR(CLAMP_I32, 1));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "exp#", "i32", "clamp_cast");
    clamp_clip(a, 2, 1);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "low <= high");
}
