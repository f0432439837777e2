/* Runs op cases (tools/cases) as tests, on the context whose buffers are poisoned and guarded. */
#ifndef SUPPORT_HARNESS_H
#define SUPPORT_HARNESS_H

#include "cases/ops/ops.h"
#include "support/test.h"

/* One case, from the fields of a struct op_case. A failure is reported at the case's own line. */
#define CHECK_OP(...) check_op(NULL, OP_CASE(__VA_ARGS__))
void check_op(void *unused, const struct op_case *op_case);

#define CHECKER ((struct visitor){check_op})

/* The tests of a struct case_family. */
#define TEST_CASES(family)                                                                         \
    TEST(small_cases)                                                                              \
    {                                                                                              \
        (family).small(CHECKER);                                                                   \
    }                                                                                              \
    LARGE_TEST(large_cases)                                                                        \
    {                                                                                              \
        (family).large(CHECKER);                                                                   \
        if ((family).selftest)                                                                     \
            (family).selftest(CHECKER);                                                            \
    }

#endif
