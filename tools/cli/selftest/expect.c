#include "selftest.h"

#include <stdlib.h>

struct tally row_tally;

void expect_near(const char *what, double actual, double expected, double share)
{
    tally_compare(&row_tally, what, &actual, &expected, 1, (struct tolerance){.relative = share});
}

void expect_tensor(const char *what, const clamp_tensor *actual, const double *expected,
                   int64_t count, double share)
{
    clamp_context *ctx = clamp_tensor_context(actual);
    double *values = values_of(actual);
    if (!clamp_ok(ctx))
        tally_fail(&row_tally, "%s: %s", what, clamp_error_message(ctx));
    else if (clamp_tensor_count(actual) != count)
        tally_fail(&row_tally, "%s: the shape is wrong", what);
    else
        tally_compare(&row_tally, what, values, expected, count,
                      rms_tolerance(expected, count, share));
    free(values);
}
