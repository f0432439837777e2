#include "support/harness.h"

struct array array_new(int rank, const int64_t *dims)
{
    struct array array = {.rank = rank, .count = 1};
    for (int axis = 0; axis < rank; axis++)
        array.count *= array.dims[axis] = dims[axis];
    array.data = calloc((size_t)array.count + 1, sizeof *array.data);
    if (!array.data)
        abort();
    return array;
}

void array_coordinates(const struct array *array, int64_t index, int64_t *coordinates)
{
    for (int axis = array->rank - 1; axis >= 0; axis--) {
        coordinates[axis] = index % array->dims[axis];
        index /= array->dims[axis];
    }
}

double *array_at(const struct array *array, int rank, const int64_t *coordinates)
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
