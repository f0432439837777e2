#include "array.h"

struct array array_new(int rank, const int64_t *dims)
{
    struct array array = {.rank = rank, .count = 1};
    for (int axis = 0; axis < rank; axis++)
        array.count *= array.dims[axis] = dims[axis];
    array.data = scratch_new(array.count, sizeof *array.data);
    return array;
}

clamp_dims array_shape(const struct array *array)
{
    return (clamp_dims){array->rank, array->dims};
}

bool array_has_shape(const struct array *array, clamp_dims shape)
{
    bool same = shape.count == array->rank;
    for (int axis = 0; axis < array->rank && same; axis++)
        same = shape.values[axis] == array->dims[axis];
    return same;
}

double *array_values(const struct array *array)
{
    double *values = scratch_new(array->count, sizeof *values);
    for (int64_t i = 0; i < array->count; i++)
        values[i] = array->data[i].value;
    return values;
}

int array_axis(const struct array *array, int64_t axis)
{
    return (int)(axis < 0 ? axis + array->rank : axis);
}

int64_t array_count_from(const struct array *array, int axis)
{
    int64_t count = 1;
    for (; axis < array->rank; axis++)
        count *= array->dims[axis];
    return count;
}

void array_strides(const struct array *array, int64_t *strides)
{
    for (int axis = 0; axis < array->rank; axis++)
        strides[axis] = array_count_from(array, axis + 1);
}

void array_coordinates(const struct array *array, int64_t index, int64_t *coordinates)
{
    for (int axis = array->rank - 1; axis >= 0; axis--) {
        coordinates[axis] = index % array->dims[axis];
        index /= array->dims[axis];
    }
}

real *array_at(const struct array *array, int rank, const int64_t *coordinates)
{
    int64_t index = 0;
    for (int axis = 0; axis < array->rank; axis++)
        if (array->dims[axis] != 1)
            index = index * array->dims[axis] + coordinates[axis + rank - array->rank];
    return &array->data[index];
}

struct array array_broadcast(const struct array *in)
{
    int64_t dims[CLAMP_MAX_RANK] = {1, 1, 1, 1, 1, 1};
    int rank = 0;
    for (; in->data; in++) {
        rank = in->rank > rank ? in->rank : rank;
        for (int axis = 0; axis < in->rank; axis++)
            if (in->dims[axis] != 1)
                dims[CLAMP_MAX_RANK - in->rank + axis] = in->dims[axis];
    }
    return array_new(rank, dims + CLAMP_MAX_RANK - rank);
}

struct array array_map(const struct array *in, real (*element)(const real *x, const void *args),
                       const void *args)
{
    struct array out = array_broadcast(in);
    for (int64_t i = 0, at[CLAMP_MAX_RANK] = {0}; i < out.count; i++) {
        real x[4] = {{0}};
        array_coordinates(&out, i, at);
        for (int k = 0; in[k].data; k++)
            x[k] = *array_at(&in[k], out.rank, at);
        out.data[i] = element(x, args);
    }
    return out;
}

struct array array_strided(const struct array *x, clamp_dims shape, const int64_t *strides,
                           int64_t offset)
{
    struct array out = array_new((int)shape.count, shape.values);
    for (int64_t i = 0, at[CLAMP_MAX_RANK] = {0}; i < out.count; i++) {
        int64_t source = offset;
        array_coordinates(&out, i, at);
        for (int axis = 0; axis < out.rank; axis++)
            source += at[axis] * strides[axis];
        out.data[i] = x->data[source];
    }
    return out;
}

struct array array_transpose(const struct array *x, int axis_a, int axis_b)
{
    int64_t dims[CLAMP_MAX_RANK] = {0}, strides[CLAMP_MAX_RANK] = {0};
    for (int axis = 0; axis < x->rank; axis++) {
        int source = axis == axis_a ? axis_b : axis == axis_b ? axis_a : axis;
        dims[axis] = x->dims[source];
        strides[axis] = array_count_from(x, source + 1);
    }
    return array_strided(x, (clamp_dims){x->rank, dims}, strides, 0);
}

/* Where element i of x lies among its rows. */
static int64_t index_in_rows(const struct array *x, unsigned axes, int64_t length, int64_t i)
{
    int64_t at[CLAMP_MAX_RANK], row = 0, column = 0;
    array_coordinates(x, i, at);
    for (int axis = 0; axis < x->rank; axis++) {
        int64_t *index = axes >> axis & 1 ? &column : &row;
        *index = *index * x->dims[axis] + at[axis];
    }
    return row * length + column;
}

struct array array_to_rows(const struct array *x, unsigned axes)
{
    int64_t dims[2] = {1, 1};
    for (int axis = 0; axis < x->rank; axis++)
        dims[axes >> axis & 1] *= x->dims[axis];
    struct array rows = array_new(2, dims);
    for (int64_t i = 0; i < x->count; i++)
        rows.data[index_in_rows(x, axes, dims[1], i)] = x->data[i];
    return rows;
}

struct array array_from_rows(const struct array *rows, const struct array *x, unsigned axes)
{
    struct array out = array_new(x->rank, x->dims);
    for (int64_t i = 0; i < out.count; i++)
        out.data[i] = rows->data[index_in_rows(x, axes, rows->dims[1], i)];
    return out;
}
