#include "support/harness.h"

#define D CLAMP_DIMS

TEST_CASES(join_cases)

TEST(concat_takes_any_number_of_tensors)
{
    enum { COUNT = 40 };
    clamp_tensor *x = clamp_set_requires_grad(VECTOR(CLAMP_F32, 1, 2), true), *parts[COUNT];
    clamp_tensor *doubled = clamp_add(x, x);
    for (int i = 0; i < COUNT; i++)
        parts[i] = i % 2 ? x : doubled;
    clamp_tensor *sum = clamp_sum(clamp_concat(parts, COUNT, 0), CLAMP_ALL_AXES, false);
    clamp_backward(sum);
    CHECK_VALUES(sum, 0, 180);
    CHECK_VALUES(clamp_grad(x), 0, 60, 60);
}

static clamp_tensor *join(clamp_tensor *a, clamp_tensor *b, int axis)
{
    return clamp_concat((clamp_tensor *[]){a, b}, 2, axis);
}

TEST(mixed_types_widen)
{
    clamp_tensor *half = VECTOR(CLAMP_F16, 2047), *byte = VECTOR(CLAMP_U8, 255);
    CHECK_VALUES(join(half, VECTOR(CLAMP_BF16, 0x1p20), 0), 0, 2047, 0x1p20);
    CHECK_VALUES(join(byte, VECTOR(CLAMP_I32, 16777217), 0), 0, 255, 16777217);
    CHECK_EQ(clamp_tensor_dtype(join(half, half, 0)), CLAMP_F16);
    CHECK_EQ(clamp_tensor_dtype(join(byte, byte, 0)), CLAMP_U8);
}

TEST(split_gives_any_number_of_parts)
{
    clamp_tensor *parts[8];
    CHECK(clamp_split(VECTOR(CLAMP_I32, 0, 1, 2, 3, 4, 5, 6, 7, 8), D(1, 1, 1, 1, 1, 1, 1, 2), 0,
                      parts));
    CHECK_VALUES(parts[7], 0, 7, 8);
}

TEST(bad_joins_are_named)
{
    clamp_tensor *x = clamp_zeros(ctx, CLAMP_F32, D(2, 3)),
                 *scalar = clamp_zeros(ctx, CLAMP_F32, CLAMP_SCALAR);
    join(x, clamp_transpose(x, 0, 1), 0);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "concat#", "tensor 1 is [3, 2]", "only on axis 0");
    join(x, VECTOR(CLAMP_F32, 1, 2), 1);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "tensor 1 is [2]");
    join(x, clamp_cast(x, CLAMP_I32), 0);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "tensor 1 is i32", "clamp_cast");
    join(scalar, scalar, 0);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "scalars");
    join(x, x, 2);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "no axis 2");
    join(NULL, x, 0);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "NULL");
    CHECK(!clamp_concat(NULL, 2, 0) && !clamp_concat(&x, 0, 0) && !clamp_concat(&x, -1, 0));
}

TEST(bad_splits_are_named)
{
    clamp_tensor *x = clamp_zeros(ctx, CLAMP_F32, D(2, 3)), *parts[2] = {0};
    const clamp_dims wrong[] = {D(1, 1), D(-1, 4), D(INT64_MAX, INT64_MAX)};
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        CHECK(!clamp_split(x, wrong[i], 1, parts) && parts[0] && parts[1]);
        CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "clamp_split", "add up to 3");
    }
    clamp_split(x, D(1, 1), 0, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "room for a part");
    clamp_split(x, (clamp_dims){2, NULL}, 0, parts);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "needs sizes");
    CHECK(!clamp_split(NULL, D(1, 1), 0, parts));
}
