#include "scalars.h"

#include <float.h>

enum { MAX_SCALARS = 1 << 21 };

/* Relative errors in fp32: an ulp for arithmetic, and four for functions, as OpenCL allows. */
static const double ARITHMETIC = 0x1p-23, FUNCTION = 0x1p-21;

static struct entry {
    struct bounded value, slopes[2];
    scalar inputs[2];
    int input_count;
    enum { PLAIN, OPERAND, TOTAL } role;
    clamp_dtype grad_dtype;
} tape[MAX_SCALARS];

static struct gradient {
    struct bounded sum;
    double size; /* the sum of the terms' sizes, which no partial sum exceeds */
    int terms;
} gradients[MAX_SCALARS];

static scalar length;

static double size_of(struct bounded x)
{
    return fabs(x.value) + x.error;
}

static struct bounded computed(double value, double error, double relative)
{
    return (struct bounded){value, error + relative * (fabs(value) + error) + FLT_MIN};
}

struct bounded bounded_sum(struct bounded a, struct bounded b)
{
    return computed(a.value + b.value, a.error + b.error, ARITHMETIC);
}

static struct bounded product(struct bounded a, struct bounded b)
{
    return computed(a.value * b.value, a.error * size_of(b) + b.error * fabs(a.value), ARITHMETIC);
}

static struct bounded exactly(double value)
{
    return (struct bounded){value, 0};
}

static struct bounded through(double (*monotonic)(double), struct bounded x)
{
    double y = monotonic(x.value);
    double moved =
        fmax(fabs(monotonic(x.value - x.error) - y), fabs(monotonic(x.value + x.error) - y));
    return computed(y, moved, FUNCTION);
}

static double reciprocal(double x)
{
    return 1 / x;
}

static double rounding_error(double size, clamp_dtype dtype)
{
    double half_a_subnormal = dtype == CLAMP_F16 ? 0x1p-25 : FLT_MIN;
    return isfinite(round_to_dtype(size, dtype)) ? unit_roundoff(dtype) * size + half_a_subnormal
                                                 : INFINITY;
}

struct bounded bounded_stored(struct bounded x, clamp_dtype dtype)
{
    double low = round_to_dtype(x.value - x.error, dtype);
    double high = round_to_dtype(x.value + x.error, dtype);
    return (struct bounded){x.value, fmax(x.error, fmax(x.value - low, high - x.value))};
}

scalar scalar_next(void)
{
    return length;
}

void scalars_forget_from(scalar first)
{
    length = first;
}

struct bounded scalar_value(scalar x)
{
    return tape[x].value;
}

bool scalars_are_tame(scalar first, double limit)
{
    for (const struct entry *entry = tape + first; entry < tape + length; entry++)
        if (!isfinite(size_of(entry->value)) ||
            !(size_of(entry->slopes[0]) <= limit && size_of(entry->slopes[1]) <= limit))
            return false;
    return true;
}

static scalar record(struct entry entry)
{
    if (length == MAX_SCALARS)
        abort();
    tape[length] = entry;
    return length++;
}

static scalar unary(scalar x, struct bounded value, struct bounded slope)
{
    return record((struct entry){value, {slope}, {x}, 1});
}

scalar s_constant(double value)
{
    return record((struct entry){{value, fabs(value - (float)value)}});
}

scalar s_add(scalar a, scalar b)
{
    return record((struct entry){bounded_sum(tape[a].value, tape[b].value), {{1}, {1}}, {a, b}, 2});
}

scalar s_sub(scalar a, scalar b)
{
    return s_add(
        a, unary(b, (struct bounded){-tape[b].value.value, tape[b].value.error}, exactly(-1)));
}

scalar s_mul(scalar a, scalar b)
{
    struct bounded left = tape[a].value, right = tape[b].value;
    return record((struct entry){product(left, right), {right, left}, {a, b}, 2});
}

scalar s_div(scalar a, scalar b)
{
    struct bounded y = through(reciprocal, tape[b].value);
    return s_mul(a, unary(b, y, product(y, (struct bounded){-y.value, y.error})));
}

scalar s_exp(scalar x)
{
    struct bounded y = through(exp, tape[x].value);
    return unary(x, y, y);
}

scalar s_log(scalar x)
{
    return unary(x, through(log, tape[x].value), through(reciprocal, tape[x].value));
}

scalar s_sqrt(scalar x)
{
    struct bounded y = through(sqrt, tape[x].value);
    return unary(x, y, product(exactly(0.5), through(reciprocal, y)));
}

scalar s_tanh(scalar x)
{
    struct bounded y = through(tanh, tape[x].value);
    return unary(x, y, bounded_sum(exactly(1), product(y, (struct bounded){-y.value, y.error})));
}

static double normal_cdf(double x)
{
    return erfc(-x * M_SQRT1_2) / 2;
}

/* With the error that cl/lib/exponentials.h states for it. */
scalar s_normal_cdf(scalar x)
{
    struct bounded v = tape[x].value, y = through(normal_cdf, v);
    y.error += ((8 + v.value * v.value / 2) * 0x1p-23 - FUNCTION) * y.value;
    struct bounded bell = through(exp, product(v, (struct bounded){-v.value / 2, v.error / 2}));
    return unary(x, y, product(exactly(1 / sqrt(2 * M_PI)), bell));
}

scalar s_sum(const scalar *terms, int count)
{
    scalar sum = s_constant(0);
    double error = 0;
    for (int i = 0; i < count; i++) {
        sum = s_add(sum, terms[i]);
        struct bounded term = tape[terms[i]].value;
        error += term.error + count * unit_roundoff(CLAMP_F32) * size_of(term);
    }
    tape[sum].value.error = error;
    return sum;
}

scalar s_operand(scalar x, double value, clamp_dtype grad_dtype)
{
    return record((struct entry){{value}, {{1}}, {x}, 1, OPERAND, grad_dtype});
}

scalar s_total(scalar x, double value, clamp_dtype grad_dtype)
{
    return record((struct entry){{value}, {{1}}, {x}, 1, TOTAL, grad_dtype});
}

static void add_term(scalar x, struct bounded term)
{
    struct gradient *gradient = &gradients[x];
    gradient->sum.value += term.value;
    gradient->sum.error += term.error;
    gradient->size += size_of(term);
    gradient->terms++;
}

/* Once all terms are in. */
static void allow_for_rounding(const struct entry *entry, struct gradient *gradient)
{
    clamp_dtype added_in = entry->role == TOTAL ? entry->grad_dtype : CLAMP_F32;
    if (gradient->terms > 1)
        gradient->sum.error += (gradient->terms - 1) * rounding_error(gradient->size, added_in);
    if (entry->role == OPERAND)
        gradient->sum = bounded_stored(gradient->sum, entry->grad_dtype);
}

void scalars_backward(scalar first, const double *grads, int64_t count)
{
    memset(gradients, 0, (size_t)length * sizeof *gradients);
    for (int i = 0; i < count; i++)
        add_term(first + i, exactly(grads[i]));
    for (scalar x = length - 1; x >= 0; x--) {
        if (gradients[x].terms == 0)
            continue;
        const struct entry *entry = &tape[x];
        allow_for_rounding(entry, &gradients[x]);
        for (int i = 0; i < entry->input_count; i++)
            add_term(entry->inputs[i], product(gradients[x].sum, entry->slopes[i]));
    }
}

struct bounded scalar_grad(scalar x)
{
    return gradients[x].sum;
}
