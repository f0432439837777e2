/* The rows of `clamp selftest`. Each runs in a process of its own, and fails by complaining. */
#ifndef CLI_SELFTEST_H
#define CLI_SELFTEST_H

#include "exact.h"

enum { MAX_INPUTS = 4 };

/* An op, and the same on the host. It is checked in each float type, forward and backward. */
struct op_case {
    const char *name;
    int64_t shapes[MAX_INPUTS][5]; /* of the inputs, each ended by a 0 */
    clamp_tensor *(*run)(clamp_tensor **in);
    void (*exact)(real **in); /* emits the result in row-major order */
};

void emit(real element);

/* Either may be NULL. The cases end with one that has no name. */
struct row {
    const char *name;
    const struct op_case *cases;
    void (*run)(clamp_context *ctx);
};

/* Each ends with a row that has no name. */
extern const struct row value_rows[], op_rows[], layer_rows[], step_rows[];

/* ---- selftest_compare.c ---- */

struct tally {
    int64_t values; /* that were compared */
    double worst;   /* error, as a share of what was allowed */
};

struct tally check_row(clamp_context *ctx, const struct row *row);

/* An error of `tolerance` times the expected magnitude is allowed. */
void expect_near(const char *what, double actual, double expected, double tolerance);

/* Likewise, where the magnitude is the element's plus the root mean square of all. */
void expect_tensor(const char *what, const clamp_tensor *actual, const double *expected,
                   int64_t count, double tolerance);
#define EXPECT_EXACTLY(what, tensor, ...)                                                          \
    expect_tensor(what, tensor, (const double[]){__VA_ARGS__},                                     \
                  COUNT_OF(((const double[]){__VA_ARGS__})), 0)

/* What a result of this type may be off by, after a few roundings. */
double tolerance_of(clamp_dtype dtype);

/* The values, rounded to fp32 by the host and then to `dtype` by the device. */
clamp_tensor *upload(clamp_context *ctx, clamp_dtype dtype, clamp_dims shape, const double *values);

#endif
