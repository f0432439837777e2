/* The benchmarks. Each prints a table and returns its figures, or NULL after a failure. */
#ifndef CLI_BENCH_H
#define CLI_BENCH_H

#include "timing.h"

/* A count or choice that was not given is -1. */
struct bench {
    clamp_context *ctx;
    double started; /* before the context was opened */
    double seconds; /* for each case */
    int precision;
    bool alone; /* with no ceiling and no stock CLBlast */

    struct gemm_shape product;
    int model, on_overflow;
    int64_t check_every, steps;
    int64_t batch, context;
    int64_t tensors, values;
    const char *pattern; /* or NULL */
};

json_t *bench_matmul(const struct bench *bench);
json_t *bench_step(const struct bench *bench);
json_t *bench_update(const struct bench *bench);
json_t *bench_ops(const struct bench *bench);
json_t *bench_checks(const struct bench *bench);

/* Whether the name of any of its cases has `pattern`. If not, reports the wrong usage. */
bool bench_ops_has(const char *pattern);

static inline bool bench_takes(const struct bench *bench, clamp_dtype dtype)
{
    return clamp_ok(bench->ctx) && (bench->precision < 0 || bench->precision == (int)dtype);
}

/* What a benchmark counts, and the most that the device can do of it in a second. */
struct metric {
    const char *key, *unit;
    double ceiling;
};

struct metric flops_metric(const struct bench *bench);
struct metric bandwidth_metric(const struct bench *bench);

/* Prints a row without ending its line, and adds it to `rows`. Returns it, for more fields. */
json_t *bench_row(json_t *rows, const char *name, double seconds, double amount,
                  struct metric metric);

/* Takes `rows`. */
json_t *bench_result(const struct bench *bench, struct metric metric, json_t *rows);

#endif
