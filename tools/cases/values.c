#include "values.h"

#include "cli/splitmix.h"
#include "scratch.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

double round_to_dtype(double value, clamp_dtype dtype)
{
    if (dtype == CLAMP_I32 || dtype == CLAMP_U8)
        return trunc(value);
    if (dtype == CLAMP_F32 || !isfinite(value) || value == 0)
        return (float)value;
    int digits = dtype == CLAMP_F16 ? 11 : 8, max_exponent = dtype == CLAMP_F16 ? 15 : 127;
    int exponent = ilogb(value) < 1 - max_exponent ? 1 - max_exponent : ilogb(value);
    double spacing = ldexp(1, exponent - digits + 1),
           rounded = nearbyint(value / spacing) * spacing;
    return fabs(rounded) < ldexp(2, max_exponent) ? rounded : copysign(INFINITY, value);
}

double unit_roundoff(clamp_dtype dtype)
{
    return dtype == CLAMP_F16 ? 0x1p-11 : dtype == CLAMP_BF16 ? 0x1p-8 : 0x1p-24;
}

double random_between(uint64_t *state, double low, double high)
{
    return low + (high - low) * ((double)(splitmix64(state) >> 11) * 0x1p-53);
}

/* i32 is transferred as it is, and every other type as fp32. */
union word {
    float real;
    int32_t integer;
};

clamp_tensor *upload_values(clamp_context *ctx, clamp_dtype dtype, clamp_dims shape,
                            const double *values)
{
    clamp_tensor *tensor = clamp_zeros(ctx, dtype, shape);
    int64_t count = clamp_tensor_count(tensor);
    union word *words = or_exit(calloc((size_t)count + 1, sizeof *words));
    for (int64_t i = 0; i < count; i++) {
        if (dtype == CLAMP_I32)
            words[i].integer = (int32_t)values[i];
        else
            words[i].real = (float)values[i];
    }
    clamp_tensor_write(tensor, dtype == CLAMP_I32 ? CLAMP_I32 : CLAMP_F32, words, count);
    free(words);
    return tensor;
}

double *values_of(const clamp_tensor *tensor)
{
    int64_t count = clamp_tensor_count(tensor);
    bool integers = clamp_tensor_dtype(tensor) == CLAMP_I32;
    union word *words = or_exit(calloc((size_t)count + 1, sizeof *words));
    double *values = or_exit(calloc((size_t)count + 1, sizeof *values));
    bool read = clamp_tensor_read(tensor, integers ? CLAMP_I32 : CLAMP_F32, words, count);
    for (int64_t i = 0; i < count; i++)
        values[i] = !read ? NAN : integers ? (double)words[i].integer : words[i].real;
    free(words);
    return values;
}

bool is_close(double actual, double expected, double tolerance)
{
    if (!isfinite(expected))
        return isnan(expected) ? isnan(actual) : actual == expected;
    return fabs(actual - expected) <= tolerance;
}

bool tally_fail(struct tally *tally, const char *format, ...)
{
    if (*tally->failure)
        return false;
    va_list args;
    va_start(args, format);
    vsnprintf(tally->failure, sizeof tally->failure, format, args);
    va_end(args);
    return false;
}

bool tally_compare(struct tally *tally, const char *what, const double *actual,
                   const double *expected, int64_t count, struct tolerance tolerance)
{
    for (int64_t i = 0; i < count; i++) {
        double allowed = tolerance.absolute + tolerance.relative * fabs(expected[i]);
        tally->values++;
        if (!is_close(actual[i], expected[i], allowed))
            return tally_fail(tally, "%s: element %lld is %.9g, not %.9g within %.2g", what,
                              (long long)i, actual[i], expected[i], allowed);
        if (isfinite(expected[i]) && actual[i] != expected[i])
            tally->worst = fmax(tally->worst, fabs(actual[i] - expected[i]) / allowed);
    }
    return true;
}

struct tolerance rms_tolerance(const double *expected, int64_t count, double share)
{
    double squares = 0;
    for (int64_t i = 0; i < count; i++)
        squares += isfinite(expected[i]) ? expected[i] * expected[i] : 0;
    return (struct tolerance){share * sqrt(squares / (double)count), share};
}

double selftest_share(clamp_dtype dtype)
{
    return dtype == CLAMP_F16 ? 0x1p-8 : dtype == CLAMP_BF16 ? 0x1p-5 : 0x1p-15;
}
