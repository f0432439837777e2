#include "support/harness.h"

#define D CLAMP_DIMS

TEST_CASES(shape_cases)

TEST(reshape_gives_a_view_of_strided_tensors_where_it_can)
{
    clamp_tensor *x = VALUES(CLAMP_I32, D(2, 4), 0, 1, 2, 3, 4, 5, 6, 7);
    clamp_tensor *columns = clamp_transpose(x, 0, 1);
    clamp_tensor *split = clamp_reshape(columns, D(2, 2, 2)), *copy = clamp_reshape(columns, D(-1));
    clamp_tensor *merged = clamp_reshape(clamp_slice(x, 1, 1, 4, 2), D(-1));
    clamp_tensor *repeated = clamp_reshape(clamp_expand(clamp_slice(x, 1, 0, 1, 1), D(2, 2)), D(4));
    clamp_tensor_assign(x, VALUES(CLAMP_I32, D(2, 4), 10, 11, 12, 13, 14, 15, 16, 17));
    CHECK_VALUES(split, 0, 10, 14, 11, 15, 12, 16, 13, 17);
    CHECK_VALUES(merged, 0, 11, 13, 15, 17);
    CHECK_VALUES(copy, 0, 0, 4, 1, 5, 2, 6, 3, 7);
    CHECK_VALUES(repeated, 0, 0, 0, 4, 4);
}

TEST(bad_views_are_named)
{
    clamp_tensor *x = clamp_zeros(ctx, CLAMP_F32, D(2, 3));
    clamp_reshape(x, D(4, -1));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "reshape#", "6 elements", "[4, -1]");
    clamp_reshape(x, D(-1, -1));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "[-1, -1]");
    clamp_reshape(x, D(-2, -3));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "negative size");
    clamp_reshape(x, D(INT64_MAX, INT64_MAX, -1));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "cannot take the shape");
    clamp_reshape(x, D(1, 1, 1, 1, 1, 2, 3));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "7 axes");
    clamp_permute(x, D(0, 0));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "each axis once");
    clamp_transpose(x, 0, 2);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "no axis 2");
    clamp_expand(x, D(4, 3));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "does not broadcast to [4, 3]");
    clamp_expand(x, D(-1, 2, 3));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "negative size");
    clamp_slice(x, 0, 0, 1, 0);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "step must be positive");
    clamp_slice(clamp_zeros(ctx, CLAMP_F32, CLAMP_SCALAR), 0, 0, 1, 1);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "scalar");
    CHECK(!clamp_transpose(NULL, 0, 1) && !clamp_reshape(NULL, D(1)));
}

LARGE_TEST(stacking_undoes_selecting)
{
    clamp_tensor *x =
        clamp_set_requires_grad(VALUES(CLAMP_F16, CLAMP_DIMS(2, 3), 1, 2, 3, 4, 5, 6), true);
    clamp_tensor *columns[] = {clamp_select(x, 1, -1), clamp_select(x, -1, 0),
                               clamp_select(x, 1, 2)};
    CHECK_EQ(clamp_tensor_shape(columns[0]).count, 1);
    CHECK_VALUES(clamp_stack(columns, 3, 0), 0, 3, 6, 1, 4, 3, 6);
    clamp_tensor *stack = clamp_stack(columns, 3, -1);
    CHECK_VALUES(stack, 0, 3, 1, 3, 6, 4, 6);
    clamp_backward(clamp_sum(stack, CLAMP_ALL_AXES, false));
    CHECK_VALUES(clamp_grad(x), 0, 1, 0, 2, 1, 0, 2);
    CHECK_EQ(clamp_tensor_size(clamp_unsqueeze(x, -2), 1), 1);

    clamp_select(x, 0, 2);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "axis 0 of [2, 3] has no index 2");
    clamp_stack((clamp_tensor *[]){x, NULL}, 2, 0);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "NULL");
    clamp_unsqueeze(clamp_reshape(x, CLAMP_DIMS(1, 1, 1, 1, 2, 3)), 0);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "at most 6");
}
