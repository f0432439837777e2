/* Numbers on the host: rounding them, moving them to and from tensors, and comparing them. */
#ifndef CASES_VALUES_H
#define CASES_VALUES_H

#include <clamp/clamp.h>

#ifndef COUNT_OF
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#endif

/* To nearest even, and to infinity past the type's range. Integer types truncate. */
double round_to_dtype(double value, clamp_dtype dtype);

/* The largest relative error of one rounding. */
double unit_roundoff(clamp_dtype dtype);

/* A repeatable stream of numbers in [low, high). */
double random_between(uint64_t *state, double low, double high);

clamp_tensor *upload_values(clamp_context *ctx, clamp_dtype dtype, clamp_dims shape,
                            const double *values);

/* All elements, to be freed by the caller. NaN after an error. */
double *values_of(const clamp_tensor *tensor);

/* Within `tolerance`, or the same infinity. NaN is close only to an expected NaN. */
bool is_close(double actual, double expected, double tolerance);

/* An element may be off by absolute + relative * |expected|. */
struct tolerance {
    double absolute, relative;
};

/* The outcome of any number of comparisons. */
struct tally {
    int64_t values;     /* that were compared */
    double worst;       /* error, as a share of what was allowed */
    char failure[1024]; /* the first, or "" */
};

/* Keeps the message unless there is one already. Returns false. */
bool tally_fail(struct tally *tally, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Whether every element is close. `what` starts the message of one that is not. */
bool tally_compare(struct tally *tally, const char *what, const double *actual,
                   const double *expected, int64_t count, struct tolerance tolerance);

/* `share` of the sum of an element's magnitude and the root mean square of all. */
struct tolerance rms_tolerance(const double *expected, int64_t count, double share);

/* The share that the self-test allows a type: a few roundings, on any device. */
double selftest_share(clamp_dtype dtype);

#endif
