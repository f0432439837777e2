#include "support/harness.h"

#define D CLAMP_DIMS

TEST_CASES(pool_cases)

static clamp_tensor *variable(clamp_tensor *x)
{
    return clamp_set_requires_grad(x, true);
}

TEST(ties_go_to_the_first_and_nan_always_wins)
{
    for (clamp_dtype dtype = CLAMP_F32; dtype <= CLAMP_BF16; dtype++) {
        clamp_tensor *x = variable(VALUES(dtype, D(1, 12), 1, 5, 5, NAN, INFINITY, 2, NAN, 7, NAN,
                                          -INFINITY, -INFINITY, -INFINITY));
        clamp_tensor *y = clamp_max_pool1d(x, D(3), NULL);
        CHECK_VALUES(y, 0, 5, NAN, NAN, -INFINITY);
        clamp_backward_with(y,
                            CLAMP_BACKWARD_OPTS(.grad = VALUES(dtype, D(1, 4), INFINITY, 2, 3, 4)));
        CHECK_VALUES(clamp_grad(x), 0, 0, INFINITY, 0, 2, 0, 0, 0, 0, 3, 4, 0, 0);
        CHECK_VALUES(clamp_global_max_pool(clamp_reshape(x, D(1, 4, 3))), 0, 5, NAN, NAN,
                     -INFINITY);
    }
}

/* A second use of the input makes backward accumulate, and a transposed one is not contiguous: both
 * take the general kernels. */
LARGE_TEST(halving_agrees_with_the_general_kernels_on_ties_and_nan)
{
    enum { PLANES = 300, HIGH = 8, WIDE = 14 }; /* for several work-items */
    clamp_tensor *noise = clamp_uniform(ctx, CLAMP_F32, D(PLANES, WIDE, HIGH), -2, 3);
    clamp_tensor *values = clamp_log(clamp_cast(clamp_cast(noise, CLAMP_I32), CLAMP_F16));
    clamp_tensor *across = variable(clamp_detach(values));
    clamp_tensor *plain = variable(clamp_contiguous(clamp_transpose(values, 1, 2)));
    clamp_tensor *grad = clamp_uniform(ctx, CLAMP_F16, D(PLANES, HIGH / 2, WIDE / 2), 1, 2);

    clamp_tensor *view = clamp_transpose(across, 1, 2);
    clamp_tensor *general = clamp_max_pool2d(view, D(2), NULL);
    clamp_tensor *halved = clamp_max_pool2d(plain, D(2), NULL);
    clamp_backward_with(halved, CLAMP_BACKWARD_OPTS(.grad = grad));
    clamp_tensor *no_gradient = clamp_mul_scalar(clamp_sum(view, CLAMP_ALL_AXES, false), 0);
    clamp_backward_with(clamp_add(general, no_gradient), CLAMP_BACKWARD_OPTS(.grad = grad));
    double *expected = values_of(general);
    test_values(halved, expected, (size_t)clamp_tensor_count(general), 0, __FILE__, __LINE__);
    free(expected);
    CHECK(same_bits(clamp_transpose(clamp_grad(across), 1, 2), clamp_grad(plain)));
}

TEST(averages_count_padding_by_default_and_sum_in_fp32)
{
    clamp_tensor *x = clamp_full(ctx, CLAMP_F16, D(1, 3), 60000);
    CHECK_VALUES(clamp_avg_pool1d(x, D(2), CLAMP_AVG_POOL_OPTS(.padding = D(1))), 0, 30000, 60000);
}

LARGE_TEST(a_large_window_remembers_its_winner_exactly)
{
    clamp_tensor *x = clamp_zeros(ctx, CLAMP_BF16, D(1, 1, 5000));
    clamp_tensor_assign(clamp_slice(x, 2, 4099, 4100, 1), VECTOR(CLAMP_F32, 1));
    clamp_backward(clamp_global_max_pool(variable(x)));
    CHECK_VALUES(clamp_slice(clamp_grad(x), 2, 4098, 4101, 1), 0, 0, 1, 0);
    CHECK_VALUES(clamp_sum(clamp_grad(x), CLAMP_ALL_AXES, false), 0, 1);
}

TEST(bad_arguments_are_named)
{
    clamp_tensor *x = clamp_zeros(ctx, CLAMP_F32, D(1, 2, 4, 4));
    clamp_max_pool2d(x, D(5), NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "max_pool2d#", "spans 5", "only 4");
    clamp_max_pool1d(x, D(2), NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "[batch, channels, length]");
    clamp_avg_pool2d(x, D(0), NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "avg_pool2d: the kernel must be from 1");
    clamp_avg_pool2d(x, D(3), CLAMP_AVG_POOL_OPTS(.padding = D(2)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "more than half the kernel");
    clamp_max_pool2d(x, D(5000), CLAMP_MAX_POOL_OPTS(.padding = D(2500)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "at most 16777216");
    clamp_max_pool2d(clamp_zeros(ctx, CLAMP_I32, D(1, 2, 2)), D(2), NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "must be a float type");
    clamp_global_avg_pool(clamp_zeros(ctx, CLAMP_F32, D(2, 3)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "global_avg_pool", "[2, 3]");
    clamp_global_max_pool(clamp_zeros(ctx, CLAMP_F32, D(2, 3, 0)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "global_max_pool", "no size 0");
    CHECK(!clamp_global_max_pool(NULL) && !clamp_global_avg_pool(NULL));
    CHECK(!clamp_max_pool2d(NULL, D(2), NULL));
}
