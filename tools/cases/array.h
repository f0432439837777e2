/* A reference's tensors: row-major arrays of reals, in scratch memory. */
#ifndef CASES_ARRAY_H
#define CASES_ARRAY_H

#include "real.h"
#include "scratch.h"
#include "values.h"

/* One with no data is only a shape, or ends a list of arrays. */
struct array {
    int rank;
    int64_t dims[CLAMP_MAX_RANK];
    int64_t count;
    real *data;
};

struct array array_new(int rank, const int64_t *dims); /* zeros */
clamp_dims array_shape(const struct array *array);
bool array_has_shape(const struct array *array, clamp_dims shape);

/* Without their bounds and nodes. */
double *array_values(const struct array *array);

/* Counts a negative axis from the end. */
int array_axis(const struct array *array, int64_t axis);

/* The number of elements in the axes from `axis` on. */
int64_t array_count_from(const struct array *array, int axis);
void array_strides(const struct array *array, int64_t *strides);

/* The coordinates of an element, and back. array_at lines the last axes up and broadcasts. */
void array_coordinates(const struct array *array, int64_t index, int64_t *coordinates);
real *array_at(const struct array *array, int rank, const int64_t *coordinates);

/* Zeros of the shape that all of the list `in` broadcast to. */
struct array array_broadcast(const struct array *in);

/* element() of the list's elements at each position, after broadcasting. At most four arrays. */
struct array array_map(const struct array *in, real (*element)(const real *x, const void *args),
                       const void *args);

/* The elements of x from `offset` on, `strides` apart: PyTorch's as_strided. */
struct array array_strided(const struct array *x, clamp_dims shape, const int64_t *strides,
                           int64_t offset);
struct array array_transpose(const struct array *x, int axis_a, int axis_b);

/* `axes` has a bit for each axis. The result is [rows, length]: a row has the elements of x that
 * differ only in those axes. array_from_rows puts such rows back into x's order. */
struct array array_to_rows(const struct array *x, unsigned axes);
struct array array_from_rows(const struct array *rows, const struct array *x, unsigned axes);

#endif
