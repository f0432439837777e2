#include "support/harness.h"

TEST_CASES(convert_cases)

TEST(casts_round_to_nearest_even)
{
    clamp_tensor *x = VECTOR(CLAMP_F32, 65519, 65520, 0x1p-25, 2049, 2051, NAN);
    CHECK_VALUES(clamp_cast(x, CLAMP_F16), 0, 65504, INFINITY, 0, 2048, 2052, NAN);
    CHECK_VALUES(clamp_cast(VECTOR(CLAMP_F16, 257, 259, NAN), CLAMP_BF16), 0, 256, 260, NAN);
}

TEST(casts_to_integers_truncate_and_saturate)
{
    clamp_tensor *x = VECTOR(CLAMP_F32, 2.9, -2.9, 300, 3e9, -INFINITY, NAN);
    CHECK_VALUES(clamp_cast(x, CLAMP_I32), 0, 2, -2, 300, INT32_MAX, INT32_MIN, 0);
    CHECK_VALUES(clamp_cast(x, CLAMP_U8), 0, 2, 0, 255, 255, 0, 0);
    CHECK_VALUES(clamp_cast(VECTOR(CLAMP_I32, 16777217), CLAMP_I32), 0, 16777217);
    CHECK_VALUES(clamp_cast(VECTOR(CLAMP_U8, 0, 255), CLAMP_I32), 0, 0, 255);
    CHECK(!clamp_requires_grad(clamp_cast(clamp_set_requires_grad(x, true), CLAMP_I32)));
}

TEST(a_gradient_passes_a_narrowing_cast_in_16_bits)
{
    clamp_tensor *x = clamp_set_requires_grad(VECTOR(CLAMP_F32, 1), true);
    clamp_backward_with(clamp_cast(x, CLAMP_F16),
                        CLAMP_BACKWARD_OPTS(.grad = VECTOR(CLAMP_F32, 2049)));
    CHECK_VALUES(clamp_grad(x), 0, 2048);
}

TEST(large_integers_are_compared_exactly)
{
    clamp_tensor *x = VECTOR(CLAMP_I32, 16777216, 16777217, INT32_MIN, INT32_MIN + 1, INT32_MAX);
    CHECK_VALUES(clamp_compare(x, CLAMP_EQ, VECTOR(CLAMP_I32, 16777217)), 0, 0, 1, 0, 0, 0);
    CHECK_VALUES(clamp_compare_scalar(x, CLAMP_GE, 16777217), 0, 0, 1, 0, 0, 1);
    CHECK_VALUES(clamp_compare_scalar(x, CLAMP_EQ, INT32_MIN), 0, 0, 0, 1, 0, 0);
    CHECK_VALUES(clamp_compare_scalar(x, CLAMP_LT, 0x1p31), 0, 1, 1, 1, 1, 1);
    CHECK_VALUES(clamp_compare(x, CLAMP_GT, VECTOR(CLAMP_F32, 16777216)), 0, 0, 1, 0, 0, 1);
}

TEST(nan_is_only_unequal)
{
    clamp_tensor *x = VECTOR(CLAMP_F16, NAN);
    for (clamp_relation relation = CLAMP_EQ; relation <= CLAMP_GE; relation++) {
        CHECK_VALUES(clamp_compare(x, relation, x), 0, relation == CLAMP_NE);
        CHECK_VALUES(clamp_compare_scalar(VECTOR(CLAMP_I32, 1), relation, NAN), 0,
                     relation == CLAMP_NE);
    }
}

TEST(bad_conversions_are_named)
{
    clamp_tensor *x = VECTOR(CLAMP_F32, 1, 2);
    clamp_cast(x, (clamp_dtype)9);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "9");
    clamp_compare(x, (clamp_relation)6, x);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "6 is not a clamp_relation");
    clamp_compare(x, CLAMP_EQ, VECTOR(CLAMP_F32, 1, 2, 3));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "do not broadcast", "[2]", "[3]");
    clamp_compare(x, CLAMP_EQ, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "b is NULL");
}
