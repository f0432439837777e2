#include "support/harness.h"

TEST_CASES(rotary_cases)

TEST(bad_arguments_are_named)
{
    clamp_tensor *x = clamp_zeros(ctx, CLAMP_F16, CLAMP_DIMS(2, 5)), *at = VECTOR(CLAMP_I32, 0, 1);
    clamp_rotary(x, at, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "5 features cannot be turned in pairs");
    clamp_rotary(x, VECTOR(CLAMP_I32, 0, 1, 2), CLAMP_ROTARY_OPTS(.features = 4));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "positions must broadcast");
    clamp_rotary(x, at, CLAMP_ROTARY_OPTS(.features = 4, .frequencies = VECTOR(CLAMP_F32, 1)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "frequencies must be [2]");
    clamp_rotary(x, at, CLAMP_ROTARY_OPTS(.features = 4, .base = 0));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "base must be positive");
}
