/* Views. */
#include "family.h"

clamp_tensor *run_view(clamp_tensor **in, const void *args)
{
    const struct view *view = args;
    return view->op(in[0], view->list);
}

struct array view_reference(const struct array *in, const void *args)
{
    const struct view *view = args;
    return array_strided(in, view->shape, view->strides.values, view->offset);
}

clamp_tensor *transpose_by_list(clamp_tensor *x, clamp_dims list)
{
    return clamp_transpose(x, (int)list.values[0], (int)list.values[1]);
}

clamp_tensor *slice_by_list(clamp_tensor *x, clamp_dims list)
{
    return clamp_slice(x, (int)list.values[0], list.values[1], list.values[2], list.values[3]);
}

static clamp_tensor *copy_of_slice(clamp_tensor *x, clamp_dims list)
{
    return clamp_contiguous(slice_by_list(x, list));
}

/* After the input come the fields of a struct view. */
#define VIEW(name, input, ...)                                                                     \
    CASE(name, run_view, view_reference, &(struct view){__VA_ARGS__}, {input})

static void small(struct visitor visitor)
{
    VIEW("reshape", VAR(2, 3, 4), clamp_reshape, D(4, -1), D(4, 6), D(6, 1));
    VIEW("permute", VAR(2, 3, 4), clamp_permute, D(2, 0, -2), D(4, 2, 3), D(1, 12, 4));
    VIEW("permute by clamp_transpose", VAR(2, 3, 4), transpose_by_list, D(0, -1), D(4, 3, 2),
         D(1, 4, 12));
    VIEW("expand", VAR(3, 1), clamp_expand, D(2, -1, 5), D(2, 3, 5), D(0, 1, 0));
    VIEW("slice", VAR(3, 9), slice_by_list, D(1, 1, -1, 3), D(3, 3), D(9, 3), 1);
    VIEW("contiguous", VAR(3, 9), copy_of_slice, D(1, 1, -1, 3), D(3, 3), D(9, 3), 1);
}

static void large(struct visitor visitor)
{
    VIEW("reshape", VAR(6, 35), clamp_reshape, D(2, 3, 1, 5, 7), D(2, 3, 1, 5, 7),
         D(105, 35, 0, 7, 1));
    VIEW("reshape", VAR(1, 1), clamp_reshape, CLAMP_SCALAR, CLAMP_SCALAR, CLAMP_SCALAR);
    VIEW("reshape", VAR(0, 4), clamp_reshape, D(2, -1), D(2, 0), D(0, 0));
    VIEW("permute by clamp_transpose", VAR(0, 4), transpose_by_list, D(0, 1), D(4, 0), D(0, 0));
    VIEW("expand", VAR(1, 4), clamp_expand, D(0, 4), D(0, 4), D(0, 0));
    VIEW("expand", VAR(4), clamp_expand, D(1, 1, 4), D(1, 1, 4), D(0, 0, 1));
    VIEW("slice", VAR(5, 37), slice_by_list, D(0, -2, CLAMP_END, 1), D(2, 37), D(37, 1), 111);
    VIEW("slice", VAR(5, 3), slice_by_list, D(0, INT64_MIN, 9, INT64_MAX), D(1, 3), D(0, 1));
    VIEW("slice", VAR(5, 3), slice_by_list, D(-1, 2, 1, 1), D(5, 0), D(0, 0));
}

static void selftest(struct visitor visitor)
{
    VIEW("contiguous slice", VAR(5, RAGGED), copy_of_slice, D(1, 1, CLAMP_END, 1), D(5, RAGGED - 1),
         D(RAGGED, 1), 1);
}

const struct case_family shape_cases = {"shape", "indexing", small, large, selftest};
