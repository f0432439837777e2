#include "support/harness.h"

TEST_CASES(dropout_cases)

LARGE_TEST(the_mean_is_kept_and_seeds_replay)
{
    clamp_tensor *ones = clamp_expand(VECTOR(CLAMP_F32, 1), CLAMP_DIMS(1 << 18));
    clamp_tensor *first = clamp_dropout(ones, 0.1), *second = clamp_dropout(ones, 0.1);
    CHECK_VALUES(clamp_mean(first, CLAMP_ALL_AXES, false), 3e-3, 1);
    CHECK(!same_bits(first, second));

    clamp_seed(ctx, 0);
    CHECK(same_bits(clamp_dropout(ones, 0.1), first));
    clamp_dropout(ones, 0);
    CHECK(same_bits(clamp_dropout(ones, 0.1), second));
    clamp_seed(ctx, 1);
    CHECK(!same_bits(clamp_dropout(ones, 0.1), first));
}

TEST(a_dropped_nan_stays)
{
    CHECK_VALUES(clamp_dropout(VECTOR(CLAMP_F16, NAN, INFINITY, 1), 1), 0, NAN, NAN, 0);
}

TEST(bad_probabilities_are_named)
{
    const double bad[] = {-0.1, 1.5, NAN};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        clamp_dropout(VECTOR(CLAMP_F32, 1), bad[i]);
        CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "clamp_dropout", "from 0 to 1");
    }
    CHECK(clamp_dropout(NULL, 0.5) == NULL);
}
