/* The error bounds of cl/lib/exponentials.h. */
#include "support/test.h"

#include <float.h>

enum { POINTS = 400000 };

/* The worst error over [low, high], as a share of what `bound` allows. */
static double worst_error(clamp_tensor *(*op)(clamp_tensor *), double (*reference)(double),
                          double (*bound)(double), double low, double high)
{
    clamp_tensor *inputs = clamp_uniform(ctx, CLAMP_F32, CLAMP_DIMS(POINTS), low, high);
    double *x = values_of(inputs), *y = values_of(op(inputs)), worst = 0;
    for (int i = 0; i < POINTS; i++) {
        double exact = reference(x[i]);
        double error = fabs(y[i] - exact) / (bound(x[i]) * fmax(fabs(exact), FLT_MIN));
        worst = error <= worst || isnan(worst) ? worst : error;
    }
    free(x);
    free(y);
    return worst;
}

static double exp_bound(double x)
{
    (void)x;
    return 0x1p-22;
}

static double tanh_bound(double x)
{
    return 2 * exp_bound(x);
}

static double gelu_bound(double x)
{
    return (8 + x * x / 2) * 0x1p-23;
}

static double gelu(double x)
{
    return x * erfc(-x / sqrt(2)) / 2;
}

LARGE_TEST(errors_stay_within_their_bounds)
{
    CHECK(worst_error(clamp_exp, exp, exp_bound, -110, 88.7) <= 1);
    CHECK(worst_error(clamp_exp, exp, exp_bound, -1, 1) <= 1);
    CHECK(worst_error(clamp_tanh, tanh, tanh_bound, -12, 12) <= 1);
    CHECK(worst_error(clamp_tanh, tanh, tanh_bound, -0.7, 0.7) <= 1);
    CHECK(worst_error(clamp_gelu, gelu, gelu_bound, -12, 12) <= 1);
    CHECK(worst_error(clamp_gelu, gelu, gelu_bound, -1, 1) <= 1);
}

TEST(the_ends_of_the_range_are_exact)
{
    CHECK_VALUES(
        clamp_exp(VECTOR(CLAMP_F32, -INFINITY, -1e30, -104.5, 0, 88.73, 1e30, INFINITY, NAN)), 0, 0,
        0, 0, 1, INFINITY, INFINITY, INFINITY, NAN);
    CHECK_VALUES(clamp_tanh(VECTOR(CLAMP_F32, -INFINITY, -1e30, 0, 0x1p-100, 20, NAN)), 0, -1, -1,
                 0, 0x1p-100, 1, NAN);
    CHECK_VALUES(clamp_gelu(VECTOR(CLAMP_F32, -1e30, 0, 0x1p100, INFINITY, NAN)), 0, 0, 0, 0x1p100,
                 INFINITY, NAN);
}
