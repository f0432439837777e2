/* Ops that pick or place elements by index, and give copies. Indices are i32, from 0 up.
 *
 * An index that is out of range gives NaN (0 in an integer tensor) and touches no other memory. The
 * error that names it comes when the host next hears from the device. Where indices repeat,
 * gradients add up in fp32, in the order of the indices. */
#ifndef CLAMP_OPS_INDEX_H
#define CLAMP_OPS_INDEX_H

#include <clamp/base.h>

CLAMP_BEGIN_DECLS

/* For axis 1, out[i][j][k] = x[i][indices[i][j][k]][k]. `indices` has the rank of `x`, and on other
 * axes is no larger. `x` may have any type. */
CLAMP_API clamp_tensor *clamp_gather(clamp_tensor *x, int axis, clamp_tensor *indices);

/* For axis 1, out[i][j][k] = x[i][indices[j]][k]. `x` may have any type. */
CLAMP_API clamp_tensor *clamp_index_select(clamp_tensor *x, int axis, clamp_tensor *indices);

/* A copy of x in which, for axis 1, out[i][indices[i][j][k]][k] = source[i][j][k]. `indices` is as
 * for clamp_gather, and `source` has its shape. x and `source` are both floats, or of one integer
 * type. Where indices repeat, the last wins, and only it gets a gradient. An index that is out of
 * range has no element of its own, so it makes all of a float result NaN. */
CLAMP_API clamp_tensor *clamp_scatter(clamp_tensor *x, int axis, clamp_tensor *indices,
                                      clamp_tensor *source);

/* The same with +=, for floats. Sums are fp32, in the order of the indices, and are rounded once.
 */
CLAMP_API clamp_tensor *clamp_scatter_add(clamp_tensor *x, int axis, clamp_tensor *indices,
                                          clamp_tensor *source);

#define CLAMP_NO_PADDING INT64_MIN

typedef struct clamp_embedding_opts {
    size_t size;
    int64_t padding_idx; /* a row that gets no gradient; a negative one counts from the end */
} clamp_embedding_opts;

#define CLAMP_EMBEDDING_DEFAULTS                                                                   \
    .size = sizeof(clamp_embedding_opts), .padding_idx = CLAMP_NO_PADDING
#define CLAMP_EMBEDDING_OPTS(...)                                                                  \
    CLAMP_OPTS(clamp_embedding_opts, CLAMP_EMBEDDING_DEFAULTS, __VA_ARGS__)

/* Rows of weight [rows, width], as [the shape of `indices`..., width]. The indices may be u8. */
CLAMP_API clamp_tensor *clamp_embedding(clamp_tensor *indices, clamp_tensor *weight,
                                        const clamp_embedding_opts *opts);

CLAMP_END_DECLS

#endif
