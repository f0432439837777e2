#include "family.h"

clamp_tensor *run_softmax(clamp_tensor **in, const void *args)
{
    const struct softmax_args *softmax = args;
    return (softmax->logarithm ? clamp_log_softmax : clamp_softmax)(in[0], softmax->axis);
}

struct array softmax_reference(const struct array *in, const void *args)
{
    const struct softmax_args *softmax = args;
    unsigned axes = 1u << array_axis(in, softmax->axis);
    struct array rows = array_to_rows(in, axes);
    int64_t length = rows.dims[1];
    for (real *x = rows.data; x < rows.data + rows.count; x += length) {
        real total = logsumexp_of(x, length, 0);
        for (int64_t i = 0; i < length; i++)
            x[i] = softmax->logarithm ? r_sub(x[i], total) : r_exp(r_sub(x[i], total));
    }
    return array_from_rows(&rows, in, axes);
}

#define SOFTMAX(name, axis, logarithm, ...)                                                        \
    CASE(name, run_softmax, softmax_reference, &(struct softmax_args){axis, logarithm},            \
         {__VA_ARGS__})
#define BOTH(axis, ...)                                                                            \
    (SOFTMAX("softmax", axis, false, __VA_ARGS__), SOFTMAX("log_softmax", axis, true, __VA_ARGS__))

static void small(struct visitor visitor)
{
    BOTH(-1, VAR(2, 37));
    BOTH(1, VAR(2, 3, 19));
}

static void large(struct visitor visitor)
{
    BOTH(1, VAR(2, 5001));
    BOTH(0, VAR(3, 1031));
    BOTH(0, VAR(300, 2));
    BOTH(-2, VAR(2, 1, 2, 1, 3, 2));
    BOTH(1, VAR(4, 1));
    BOTH(0, VAR_IN(200, 210, 9));
    BOTH(0, VAR(0, 3));
    BOTH(1, VAR(0, 3));
}

static void selftest(struct visitor visitor)
{
    SOFTMAX("softmax", 1, false, VAR(5, RAGGED));
}

static void bench(struct visitor visitor)
{
    SOFTMAX("softmax", -1, false, VAR(12, 512, 512));
    SOFTMAX("log_softmax", -1, true, VAR(64, 50257));
}

const struct case_family softmax_cases = {"softmax", "softmax", small, large, selftest, bench};
