/* The rows of `clamp selftest`. Those of ops come from tools/cases, and the others are here. */
#ifndef CLI_SELFTEST_H
#define CLI_SELFTEST_H

#include "cases/values.h"
#include "console.h"

struct row {
    const char *name;
    void (*run)(clamp_context *ctx); /* NULL for a row of ops */
};

/* Each ends with a row that has no name. */
extern const struct row value_rows[], step_rows[];

/* ---- expect.c ---- */

/* Of the one row that this process runs. */
extern struct tally row_tally;

/* An error of `share` of the expected magnitude is allowed. */
void expect_near(const char *what, double actual, double expected, double share);

/* Likewise, where the magnitude is the element's plus the root mean square of all. */
void expect_tensor(const char *what, const clamp_tensor *actual, const double *expected,
                   int64_t count, double share);
#define EXPECT_EXACTLY(what, tensor, ...)                                                          \
    expect_tensor(what, tensor, (const double[]){__VA_ARGS__},                                     \
                  COUNT_OF(((const double[]){__VA_ARGS__})), 0)

#endif
