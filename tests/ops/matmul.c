#include "support/harness.h"

TEST_CASES(matmul_cases)

LARGE_TEST(panels_share_the_slices_that_are_kept_and_pack_the_rest_again)
{
    static const int64_t sizes[][4] = {{1, 150, 200, 170}, {1, 70, 900, 170}};
    const char *usual = clamp_tuning_get(ctx);
    clamp_tuning_set(ctx, "SIDE=64 DEPTH=64");
    visit_exact_products(CHECKER, sizes, COUNT_OF(sizes));
    clamp_tuning_set(ctx, usual);
}

LARGE_TEST(sums_accumulate_in_fp32)
{
    clamp_tensor *ones = clamp_full(ctx, CLAMP_F16, CLAMP_DIMS(4096), 1);
    CHECK_VALUES(clamp_matmul(ones, ones), 0, 4096);
}

LARGE_TEST(weight_gradients_are_never_rounded_to_16_bits)
{
    clamp_tensor *weight = clamp_set_requires_grad(VALUES(CLAMP_F32, CLAMP_DIMS(1, 1), 0.25), true);
    clamp_tensor *x = VALUES(CLAMP_F32, CLAMP_DIMS(3, 1), 60000, 60000, 1);
    clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O1);
    clamp_backward(clamp_sum(clamp_linear(x, weight, NULL), CLAMP_ALL_AXES, false));
    clamp_autocast_end(ctx);
    CHECK_VALUES(clamp_grad(weight), 0, 120001);
}

LARGE_TEST(an_infinity_stays_in_its_row)
{
    clamp_tensor *a = VALUES(CLAMP_F16, CLAMP_DIMS(2, 2), INFINITY, 1, 2, 3);
    CHECK_VALUES(clamp_matmul(a, VALUES(CLAMP_F16, CLAMP_DIMS(2, 1), 1, 1)), 0, INFINITY, 5);
}

TEST(bad_shapes_are_named)
{
    clamp_tensor *a = clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(2, 3));
    clamp_matmul(a, a);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "matmul#", "inner sizes differ: 3 and 2", "[2, 3]");
    clamp_matmul(clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(2, 1, 1)),
                 clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(3, 1, 1)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "batch axes");
    clamp_matmul(a, clamp_zeros(ctx, CLAMP_F32, CLAMP_SCALAR));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "scalar");
    clamp_linear(a, clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(5, 4)), NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "3 features", "takes 4");
    clamp_linear(a, a, VECTOR(CLAMP_F32, 1, 2, 3));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "bias must be [2]");
}
