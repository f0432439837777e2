/* Arithmetic, comparisons and choices. Integer arithmetic always runs on the host, in 64 bits. */
#include "onnx/ops/ops.h"

#include <math.h>

struct arithmetic {
    clamp_context *ctx;
    enum operation operation;
};

static union number on_floats(const void *how, const union number *operands)
{
    const double a = operands[0].f, b = operands[1].f;
    switch (((const struct arithmetic *)how)->operation) {
    case ADD:
        return (union number){.f = a + b};
    case SUB:
        return (union number){.f = a - b};
    case MUL:
        return (union number){.f = a * b};
    case DIV:
        return (union number){.f = a / b};
    case POW:
        return (union number){.f = pow(a, b)};
    case MOD:
        return (union number){.f = fmod(a, b)};
    case MAX:
        return (union number){.f = isnan(a) || a > b ? a : b};
    default:
        return (union number){.f = isnan(a) || a < b ? a : b};
    }
}

static uint64_t integer_power(int64_t base, int64_t exponent)
{
    if (exponent < 0 && base != 1 && base != -1)
        return 0;
    uint64_t power = 1, square = (uint64_t)base;
    for (uint64_t bits = (uint64_t)exponent; bits > 0; bits >>= 1, square *= square)
        power *= bits & 1 ? square : 1;
    return power;
}

/* Overflow wraps, and quotients round towards zero. */
static union number on_integers(const void *how, const union number *operands)
{
    const struct arithmetic *arithmetic = how;
    const int64_t a = operands[0].i, b = operands[1].i;
    if (b == 0 && (arithmetic->operation == DIV || arithmetic->operation == MOD)) {
        fail(arithmetic->ctx, CLAMP_ERROR_ARGUMENT, "it divides an integer by zero");
        return operands[1];
    }
    switch (arithmetic->operation) {
    case ADD:
        return (union number){(int64_t)((uint64_t)a + (uint64_t)b)};
    case SUB:
        return (union number){(int64_t)((uint64_t)a - (uint64_t)b)};
    case MUL:
        return (union number){(int64_t)((uint64_t)a * (uint64_t)b)};
    case DIV:
        return (union number){b == -1 ? (int64_t)(0 - (uint64_t)a) : a / b};
    case POW:
        return (union number){(int64_t)integer_power(a, b)};
    case MOD:
        return (union number){b == -1 ? 0 : a % b};
    case MAX:
        return (union number){max64(a, b)};
    default:
        return (union number){min64(a, b)};
    }
}

static bool check_types(const struct value *a, const struct value *b)
{
    return onnx_is_float(a->type) == onnx_is_float(b->type) ||
           fail(a->ctx, CLAMP_ERROR_ARGUMENT, "it mixes %s and %s", onnx_type_facts(a->type)->name,
                onnx_type_facts(b->type)->name);
}

/* Whether `constant` can be a kernel's scalar argument, which leaves the result in 16 bits. */
static bool is_scalar_for(const struct value *constant, const struct value *other, double *number)
{
    return value_is_uniform(constant, number) && shape_broadcasts_to(constant->shape, other->shape);
}

static clamp_tensor *with_number(clamp_tensor *a, enum operation operation, double b)
{
    if (b == (operation == ADD || operation == SUB ? 0 : 1) && operation <= POW)
        return a;
    switch (operation) {
    case ADD:
        return clamp_add_scalar(a, b);
    case SUB:
        return clamp_sub_scalar(a, b);
    case MUL:
        return clamp_mul_scalar(a, b);
    case DIV:
        return clamp_div_scalar(a, b);
    case POW:
        return clamp_pow_scalar(a, b);
    case MAX:
        return clamp_clip(a, b, INFINITY);
    default:
        return clamp_clip(a, -INFINITY, b);
    }
}

static clamp_tensor *number_with(double a, enum operation operation, clamp_tensor *b)
{
    return operation == SUB   ? clamp_scalar_sub(a, b)
           : operation == DIV ? clamp_scalar_div(a, b)
           : operation == POW ? clamp_scalar_pow(a, b)
                              : with_number(b, operation, a);
}

struct value *value_apply(struct value *a, enum operation operation, struct value *b)
{
    static clamp_tensor *(*const on_device[])(clamp_tensor *, clamp_tensor *) = {
        [ADD] = clamp_add, [SUB] = clamp_sub,     [MUL] = clamp_mul,     [DIV] = clamp_div,
        [POW] = clamp_pow, [MAX] = clamp_maximum, [MIN] = clamp_minimum,
    };
    const bool is_float = onnx_is_float(a->type);
    if (!check_types(a, b) || !is_float || operation == MOD ||
        (value_is_on_host(a) && value_is_on_host(b)))
        return host_map(a->type, is_float ? on_floats : on_integers,
                        &(struct arithmetic){a->ctx, operation}, value_on_host(a), value_on_host(b),
                        NULL);
    double number;
    if (is_scalar_for(b, a, &number) && !isnan(number))
        return value_of_tensor(a->type, with_number(value_tensor(a), operation, number));
    if (is_scalar_for(a, b, &number) && !isnan(number))
        return value_of_tensor(a->type, number_with(number, operation, value_tensor(b)));
    return value_of_tensor(a->type, on_device[operation](value_tensor(a), value_tensor(b)));
}

struct value *value_apply_number(struct value *a, enum operation operation, double b)
{
    return value_apply(a, operation, host_scalar(a->ctx, a->type, b));
}

#define RELATION_HOLDS(a, relation, b)                                                             \
    ((relation) == CLAMP_EQ   ? (a) == (b)                                                         \
     : (relation) == CLAMP_NE ? (a) != (b)                                                         \
     : (relation) == CLAMP_LT ? (a) < (b)                                                          \
     : (relation) == CLAMP_LE ? (a) <= (b)                                                         \
     : (relation) == CLAMP_GT ? (a) > (b)                                                          \
                              : (a) >= (b))

static union number compare_floats(const void *relation, const union number *x)
{
    return (union number){RELATION_HOLDS(x[0].f, *(const clamp_relation *)relation, x[1].f)};
}

static union number compare_integers(const void *relation, const union number *x)
{
    return (union number){RELATION_HOLDS(x[0].i, *(const clamp_relation *)relation, x[1].i)};
}

struct value *value_compare(struct value *a, clamp_relation relation, struct value *b)
{
    double number;
    if (!check_types(a, b) || (value_is_on_host(a) && value_is_on_host(b)))
        return host_map(ONNX_BOOL, onnx_is_float(a->type) ? compare_floats : compare_integers,
                        &relation, a, b, NULL);
    if (is_scalar_for(b, a, &number))
        return value_of_tensor(ONNX_BOOL, clamp_compare_scalar(value_tensor(a), relation, number));
    return value_of_tensor(ONNX_BOOL, clamp_compare(value_tensor(a), relation, value_tensor(b)));
}

static union number choose(const void *how, const union number *operands)
{
    (void)how;
    return operands[0].i ? operands[1] : operands[2];
}

struct value *value_where(struct value *condition, struct value *if_true, struct value *if_false)
{
    const int type = if_true->type;
    condition = value_cast(condition, ONNX_BOOL);
    if (!check_types(if_true, if_false) ||
        (value_is_on_host(condition) && value_is_on_host(if_true) && value_is_on_host(if_false)))
        return host_map(type, choose, NULL, condition, if_true, if_false);

    double fill;
    const bool is_float = onnx_is_float(type),
               fills_true = is_float && is_scalar_for(if_true, if_false, &fill);
    if (!fills_true && !(is_float && is_scalar_for(if_false, if_true, &fill)))
        return value_of_tensor(type, clamp_where(value_tensor(condition), value_tensor(if_true),
                                                 value_tensor(if_false)));
    struct value *x = fills_true ? if_false : if_true;
    x = value_expand(x, value_broadcast_shape(x->ctx, x->shape, condition->shape));
    clamp_tensor *mask = value_tensor(condition);
    return value_of_tensor(
        type,
        clamp_masked_fill(value_tensor(x), fills_true ? mask : clamp_logical_not(mask), fill));
}

/* ---- The ops ---- */

static struct value *binary(const struct step *step)
{
    struct value *result = step->in[0];
    for (int i = 1; i < step->node->in_count; i++)
        result = value_apply(result, *(const enum operation *)step->node->op->how, step->in[i]);
    return result;
}

static struct value *mean(const struct step *step)
{
    return value_apply_number(binary(step), DIV, step->node->in_count);
}

static struct value *power(const struct step *step)
{
    struct value *base = step->in[0], *exponent = step->in[1];
    if (onnx_is_float(base->type))
        return value_apply(
            base, POW, onnx_is_float(exponent->type) ? exponent : value_cast(exponent, ONNX_FLOAT));
    if (!onnx_is_float(exponent->type))
        return value_apply(base, POW, exponent);
    struct value *wide = value_cast(value_on_host(base), ONNX_DOUBLE);
    return value_cast(value_apply(wide, POW, value_on_host(exponent)), base->type);
}

/* Without fmod, a remainder has the divisor's sign. */
static struct value *modulo(const struct step *step)
{
    struct value *divisor = value_on_host(step->in[1]);
    struct value *rest = value_apply(step->in[0], MOD, divisor);
    return step_int(step, "fmod", 0) ? rest
                                     : value_apply(value_apply(rest, ADD, divisor), MOD, divisor);
}

static struct value *clip(const struct step *step)
{
    struct value *x = step->in[0];
    double low = step_float(step, "min", -INFINITY), high = step_float(step, "max", INFINITY);
    if (onnx_is_float(x->type) && (!step->in[1] || value_is_uniform(step->in[1], &low)) &&
        (!step->in[2] || value_is_uniform(step->in[2], &high)) && low <= high) {
        if (!value_is_on_host(x))
            return step_result(step, clamp_clip(value_tensor(x), low, high));
        return value_apply_number(value_apply_number(x, MAX, low), MIN, high);
    }
    x = step->in[1] ? value_apply(x, MAX, step->in[1]) : x;
    return step->in[2] ? value_apply(x, MIN, step->in[2]) : x;
}

static struct value *comparison(const struct step *step)
{
    return value_compare(step->in[0], *(const clamp_relation *)step->node->op->how, step->in[1]);
}

static struct value *logical(const struct step *step)
{
    const enum operation operation = *(const enum operation *)step->node->op->how;
    if (value_is_on_host(step->in[0]) && value_is_on_host(step->in[1]))
        return value_apply(step->in[0], operation, step->in[1]);
    return step_result(step, (operation == MIN ? clamp_logical_and : clamp_logical_or)(
                                 step_tensor(step, 0), step_tensor(step, 1)));
}

static struct value *equals(const struct step *step, struct value *x, double number)
{
    return value_compare(x, CLAMP_EQ, host_scalar(step->ctx, x->type, number));
}

static struct value *logical_not(const struct step *step)
{
    return equals(step, step->in[0], 0);
}

static struct value *is_nan(const struct step *step)
{
    return value_compare(step->in[0], CLAMP_NE, step->in[0]);
}

static struct value *is_inf(const struct step *step)
{
    struct value *x = value_cast(step->in[0], ONNX_FLOAT);
    struct value *above = equals(step, x, step_int(step, "detect_positive", 1) ? INFINITY : NAN);
    struct value *below = equals(step, x, step_int(step, "detect_negative", 1) ? -INFINITY : NAN);
    return value_compare(above, CLAMP_NE, below);
}

static struct value *where(const struct step *step)
{
    return value_where(step->in[0], step->in[1], step->in[2]);
}

static struct value *cast(const struct step *step)
{
    return value_cast(step->in[0], step->in[1] ? step->in[1]->type : step->node->cast_to);
}

#define OPERATION(which) .how = (&(const enum operation){which})
#define RELATION(relation) .how = (&(const clamp_relation){relation})

const struct onnx_op onnx_elementwise_ops[] = {
    {"Add", binary, 2, OPERATION(ADD)},
    {"Sub", binary, 2, OPERATION(SUB)},
    {"Mul", binary, 2, OPERATION(MUL)},
    {"Div", binary, 2, OPERATION(DIV)},
    {"Max", binary, 1, ANY_NUMBER, OPERATION(MAX)},
    {"Min", binary, 1, ANY_NUMBER, OPERATION(MIN)},
    {"Sum", binary, 1, ANY_NUMBER, OPERATION(ADD)},
    {"Mean", mean, 1, ANY_NUMBER, OPERATION(ADD)},
    {"Pow", power, 2},
    {"Mod", modulo, 2, .attributes = "fmod"},
    {"Clip", clip, 1, 2, .attributes = "min max"},
    {"Equal", comparison, 2, RELATION(CLAMP_EQ)},
    {"Less", comparison, 2, RELATION(CLAMP_LT)},
    {"LessOrEqual", comparison, 2, RELATION(CLAMP_LE)},
    {"Greater", comparison, 2, RELATION(CLAMP_GT)},
    {"GreaterOrEqual", comparison, 2, RELATION(CLAMP_GE)},
    {"Xor", comparison, 2, RELATION(CLAMP_NE)},
    {"And", logical, 2, OPERATION(MIN)},
    {"Or", logical, 2, OPERATION(MAX)},
    {"Not", logical_not, 1},
    {"IsNaN", is_nan, 1},
    {"IsInf", is_inf, 1, .attributes = "detect_positive detect_negative"},
    {"Where", where, 3},
    {"Cast", cast, 1, .attributes = "to saturate round_mode", .since = 6},
    {"CastLike", cast, 1, 1, .attributes = "saturate round_mode"},
    {0},
};
