#include "exact.h"

#include <math.h>
#include <stdlib.h>

static struct node {
    size_t from[2];
    double slope[2], gradient;
} * tape;
static size_t length = 1, capacity;

/* With no room it gives a constant, and the command has failed. */
static real record(double value, real a, double slope_a, real b, double slope_b)
{
    if (length >= capacity) {
        size_t wanted = 2 * capacity + 4096;
        struct node *grown = realloc(tape, wanted * sizeof *tape);
        if (!grown) {
            note_failure("the host is out of memory for the reference");
            return constant(value);
        }
        grown[0] = (struct node){0};
        tape = grown;
        capacity = wanted;
    }
    tape[length] = (struct node){{a.node, b.node}, {slope_a, slope_b}};
    return (real){value, length++};
}

real variable(double value)
{
    return derived(constant(0), value, 0);
}

real derived(real x, double value, double slope)
{
    return record(value, x, slope, constant(0), 0);
}

real plus(real a, real b)
{
    return record(a.value + b.value, a, 1, b, 1);
}

real minus(real a, real b)
{
    return record(a.value - b.value, a, 1, b, -1);
}

real times(real a, real b)
{
    return record(a.value * b.value, a, b.value, b, a.value);
}

real scaled(real x, double factor)
{
    return derived(x, x.value * factor, factor);
}

real power(real x, double exponent)
{
    return derived(x, pow(x.value, exponent), exponent * pow(x.value, exponent - 1));
}

real exponential(real x)
{
    return derived(x, exp(x.value), exp(x.value));
}

real logarithm(real x)
{
    return derived(x, log(x.value), 1 / x.value);
}

real sum_of(const real *x, int count, int step)
{
    const real one = constant(1);
    return dot_of(x, step, &one, 0, count);
}

real dot_of(const real *a, int a_step, const real *b, int b_step, int count)
{
    real total = constant(0);
    for (int64_t i = 0; i < count; i++)
        total = plus(total, times(a[i * a_step], b[i * b_step]));
    return total;
}

real log_sum_exp(const real *x, int count, int step)
{
    real total = constant(0);
    for (int64_t i = 0; i < count; i++)
        total = plus(total, exponential(x[i * step]));
    return logarithm(total);
}

void tape_backward(real total)
{
    if (!total.node)
        return;
    tape[total.node].gradient = 1;
    for (size_t i = total.node; i > 0; i--)
        for (int k = 0; k < 2; k++)
            tape[tape[i].from[k]].gradient += tape[i].gradient * tape[i].slope[k];
}

double gradient_of(real x)
{
    return x.node ? tape[x.node].gradient : 0;
}

void tape_clear(void)
{
    length = 1;
}

double rounded(double value, clamp_dtype dtype)
{
    int bits = dtype == CLAMP_F16 ? 11 : dtype == CLAMP_BF16 ? 8 : 24, exponent;
    frexp(value, &exponent);
    if (dtype == CLAMP_F16 && exponent < -13)
        exponent = -13; /* subnormal */
    return ldexp(nearbyint(ldexp(value, bits - exponent)), exponent - bits);
}

double next_random(void)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (double)(state >> 11) * 0x1p-52 - 1;
}
