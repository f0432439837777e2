/* One harness for every op. It runs a case in fp32, fp16 and bf16, on plain, offset and strided
 * inputs, and compares values with a double-precision reference and gradients with that
 * reference's finite differences. Buffers are poisoned beforehand and guarded (support/test.h). */
#ifndef SUPPORT_HARNESS_H
#define SUPPORT_HARNESS_H

#include "support/test.h"

enum { MAX_CASE_INPUTS = 6 };

/* Row-major, on the host. */
struct array {
    int rank;
    int64_t dims[CLAMP_MAX_RANK];
    int64_t count;
    double *data;
};

enum input_kind {
    NO_INPUT,
    VARIABLE, /* of the float type under test; its gradient is checked */
    FIXED,    /* likewise, with no gradient */
    INDICES,  /* i32 */
    MASK,     /* u8 */
};

struct case_input {
    enum input_kind kind;
    double low, high; /* values are uniform in [low, high) */
    clamp_dims shape;
};

#define VAR(...)                                                                                   \
    {                                                                                              \
        VARIABLE, -2, 2, CLAMP_DIMS(__VA_ARGS__)                                                   \
    }
#define VAR_IN(low, high, ...)                                                                     \
    {                                                                                              \
        VARIABLE, low, high, CLAMP_DIMS(__VA_ARGS__)                                               \
    }
#define FIXED_IN(low, high, ...)                                                                   \
    {                                                                                              \
        FIXED, low, high, CLAMP_DIMS(__VA_ARGS__)                                                  \
    }
#define INDICES_BELOW(limit, ...)                                                                  \
    {                                                                                              \
        INDICES, 0, limit, CLAMP_DIMS(__VA_ARGS__)                                                 \
    }
#define MASK_OF(...)                                                                               \
    {                                                                                              \
        MASK, 0, 2, CLAMP_DIMS(__VA_ARGS__)                                                        \
    }

struct op_case {
    const char *name;
    /* `in` ends with NULL, and the reference's with an array whose data is NULL. */
    clamp_tensor *(*run)(clamp_tensor **in, const void *args);
    struct array (*reference)(const struct array *in, const void *args);
    const void *args;
    struct case_input inputs[MAX_CASE_INPUTS];

    /* For ops that store 16-bit values on the way: how many such roundings, each relative to the
     * largest value, may reach a result. Otherwise one rounding of the result is all it gets. */
    int inner_roundings;
};

#define CHECK_OP(...) check_op(&(const struct op_case){__VA_ARGS__}, __FILE__, __LINE__)
void check_op(const struct op_case *op_case, const char *file, int line);

/* The largest relative error of one rounding. */
double unit_roundoff(clamp_dtype dtype);

/* For references. The harness frees the array that a reference returns. */
struct array array_new(int rank, const int64_t *dims); /* zeros */
#define ARRAY(...) array_new((int)CLAMP_DIMS(__VA_ARGS__).count, CLAMP_DIMS(__VA_ARGS__).values)

/* The coordinates of an element, and back. array_at lines the last axes up and broadcasts. */
void array_coordinates(const struct array *array, int64_t index, int64_t *coordinates);
double *array_at(const struct array *array, int rank, const int64_t *coordinates);

/* Zeros of the shape that all of `in` broadcast to. */
struct array array_broadcast(const struct array *in);

#endif
