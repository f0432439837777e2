#include "support/harness.h"

/* What a view is asked for, and the elements that it should show: those of a row-major input, from
 * `first` on and `strides` apart. */
struct view {
    clamp_tensor *(*op)(clamp_tensor *x, clamp_dims list);
    clamp_dims list, shape, strides;
    int64_t first;
};

static clamp_tensor *run_view(clamp_tensor **in, const void *args)
{
    const struct view *view = args;
    return view->op(in[0], view->list);
}

static struct array view_reference(const struct array *in, const void *args)
{
    const struct view *view = args;
    struct array out = array_new((int)view->shape.count, view->shape.values);
    for (int64_t i = 0, at[CLAMP_MAX_RANK]; i < out.count; i++) {
        int64_t source = view->first;
        array_coordinates(&out, i, at);
        for (int axis = 0; axis < out.rank; axis++)
            source += at[axis] * view->strides.values[axis];
        out.data[i] = in->data[source];
    }
    return out;
}

#define D CLAMP_DIMS
#define CHECK_VIEW(input, op, ...)                                                                 \
    CHECK_OP(#op, run_view, view_reference, &(struct view){op, __VA_ARGS__}, {input})

static clamp_tensor *transpose(clamp_tensor *x, clamp_dims axes)
{
    return clamp_transpose(x, (int)axes.values[0], (int)axes.values[1]);
}

static clamp_tensor *slice(clamp_tensor *x, clamp_dims list)
{
    return clamp_slice(x, (int)list.values[0], list.values[1], list.values[2], list.values[3]);
}

TEST(views)
{
    CHECK_VIEW(VAR(2, 3, 4), clamp_reshape, D(4, -1), D(4, 6), D(6, 1));
    CHECK_VIEW(VAR(2, 3, 4), clamp_permute, D(2, 0, -2), D(4, 2, 3), D(1, 12, 4));
    CHECK_VIEW(VAR(2, 3, 4), transpose, D(0, -1), D(4, 3, 2), D(1, 4, 12));
    CHECK_VIEW(VAR(3, 1), clamp_expand, D(2, -1, 5), D(2, 3, 5), D(0, 1, 0));
    CHECK_VIEW(VAR(3, 9), slice, D(1, 1, -1, 3), D(3, 3), D(9, 3), 1);
}

LARGE_TEST(odd_and_empty_views)
{
    CHECK_VIEW(VAR(6, 35), clamp_reshape, D(2, 3, 1, 5, 7), D(2, 3, 1, 5, 7), D(105, 35, 0, 7, 1));
    CHECK_VIEW(VAR(1, 1), clamp_reshape, CLAMP_SCALAR, CLAMP_SCALAR, CLAMP_SCALAR);
    CHECK_VIEW(VAR(0, 4), clamp_reshape, D(2, -1), D(2, 0), D(0, 0));
    CHECK_VIEW(VAR(0, 4), transpose, D(0, 1), D(4, 0), D(0, 0));
    CHECK_VIEW(VAR(1, 4), clamp_expand, D(0, 4), D(0, 4), D(0, 0));
    CHECK_VIEW(VAR(4), clamp_expand, D(1, 1, 4), D(1, 1, 4), D(0, 0, 1));
    CHECK_VIEW(VAR(5, 37), slice, D(0, -2, CLAMP_END, 1), D(2, 37), D(37, 1), 111);
    CHECK_VIEW(VAR(5, 3), slice, D(0, INT64_MIN, 9, INT64_MAX), D(1, 3), D(0, 1));
    CHECK_VIEW(VAR(5, 3), slice, D(-1, 2, 1, 1), D(5, 0), D(0, 0));
}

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
