#include "support/test.h"

#include "tensor/generate.h"

TEST(writes_go_through_views)
{
    clamp_tensor *x = clamp_zeros(ctx, CLAMP_BF16, CLAMP_DIMS(2, 3));
    clamp_tensor_write(clamp_slice(x, 1, 1, 2, 1), CLAMP_U8, (uint8_t[]){7, 8}, 2);
    clamp_tensor_assign(clamp_slice(x, 1, 2, 3, 1), VECTOR(CLAMP_F32, 5));
    CHECK_VALUES(x, 0, 0, 7, 5, 0, 8, 5);
    CHECK_VALUES(clamp_transpose(x, 0, 1), 0, 0, 0, 7, 8, 5, 5);
    CHECK(clamp_tensor_size(x, -1) == 3 && clamp_tensor_count(x) == 6);
}

TEST(overlapping_copies_see_the_old_values)
{
    clamp_tensor *x = VECTOR(CLAMP_F32, 1, 2, 3, 4);
    clamp_tensor_assign(clamp_slice(x, 0, 1, 4, 1), clamp_slice(x, 0, 0, 3, 1));
    CHECK_VALUES(x, 0, 1, 1, 2, 3);
}

TEST(host_data_may_change_as_soon_as_a_write_returns)
{
    clamp_tensor *tensors[100];
    for (int32_t i = 0; i < 100; i++)
        tensors[i] = clamp_from_host(ctx, CLAMP_I32, CLAMP_SCALAR, &i);
    for (int i = 0; i < 100; i++)
        CHECK_EQ(clamp_tensor_item(tensors[i]), i);
}

TEST(bad_arguments_are_named)
{
    clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(2, -3));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "[2, -3]", "negative");
    clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(1, 1, 1, 1, 1, 1, 1));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "7 axes");
    clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(INT64_MAX, INT64_MAX, 0));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "past the limit");
    clamp_zeros(ctx, (clamp_dtype)9, CLAMP_DIMS(1));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "9 is not a clamp_dtype");
    clamp_full(ctx, CLAMP_F16, CLAMP_DIMS(1), -1e9);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "fp16 cannot hold -1e+09");
    clamp_from_host(ctx, CLAMP_F32, CLAMP_DIMS(1), NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "data is NULL");

    clamp_tensor *x = VECTOR(CLAMP_F32, 1, 2);
    float one = 0;
    clamp_tensor_read(x, CLAMP_F32, &one, 1);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "count is 1", "2 elements");
    clamp_tensor_item(x);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "one element");
    clamp_tensor_assign(clamp_expand(x, CLAMP_DIMS(3, 2)), x);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "expanded");
}

/* The first known answer of Random123's threefry2x32_20 is 0x6b200159 for a zero key and counter.
 */
TEST(random_numbers_are_threefry_and_repeat_with_the_seed)
{
    clamp_tensor *first = clamp_uniform(ctx, CLAMP_F32, CLAMP_DIMS(37), 0, 1);
    CHECK_VALUES(clamp_slice(first, 0, 0, 1, 1), 0, 0x6b2001p-24);
    CHECK(!same_bits(first, clamp_uniform(ctx, CLAMP_F32, CLAMP_DIMS(37), 0, 1)));
    clamp_seed(ctx, UINT64_C(1) << 32);
    CHECK(!same_bits(first, clamp_uniform(ctx, CLAMP_F32, CLAMP_DIMS(37), 0, 1)));
    clamp_seed(ctx, 0);
    CHECK(same_bits(first, clamp_uniform(ctx, CLAMP_F32, CLAMP_DIMS(37), 0, 1)));
}

LARGE_TEST(random_numbers_have_the_right_moments)
{
    enum { COUNT = 200001 };
    clamp_tensor *samples[] = {clamp_uniform(ctx, CLAMP_F32, CLAMP_DIMS(COUNT), 1, 5),
                               clamp_normal(ctx, CLAMP_F32, CLAMP_DIMS(COUNT), 3, 2)};
    const double variance[] = {16.0 / 12, 4}, kurtosis[] = {1.8, 3};
    for (int kind = 0; kind < 2; kind++) {
        double *values = values_of(samples[kind]), moments[5] = {0};
        for (int i = 0; i < COUNT; i++)
            for (int power = 1; power <= 4; power++)
                moments[power] += pow(values[i] - 3, power) / COUNT;
        CHECK_NEAR(moments[1], 0, 0.02);
        CHECK_NEAR(moments[2] / variance[kind], 1, 0.015);
        CHECK_NEAR(moments[4] / pow(moments[2], 2), kurtosis[kind], 0.05);
        free(values);
    }
}
