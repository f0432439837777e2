/* What the ops that take indices share, with each other and with the embedding layer. */
#ifndef OPS_SHAPE_INDEX_H
#define OPS_SHAPE_INDEX_H

#include "autograd/op.h"

#include <clamp/ops/index.h>

/* Of a call whose first inputs are the tensor that is indexed and the indices. */
struct index_attrs {
    int64_t axis;
    int64_t padding_idx; /* of the row that gets no gradient */
};

/* Fails unless the indices suit a gather or a scatter, which have one for each element. */
bool index_check_elements(const struct op_call *call, int *axis);

/* Adds `terms` to `total` at the call's indices, in their order and in fp32, and skips those that
 * are out of range. `total` is contiguous. With `own_indices` each term has an index; else each has
 * the one at its position along the axis. */
void index_add(const struct op_call *call, clamp_tensor *total, clamp_tensor *terms, int axis,
               bool own_indices);

/* Fails unless a user's padding_idx suits a table of this many rows. */
bool padding_check(clamp_context *ctx, int64_t padding_idx, int64_t rows);

/* The row that a checked padding_idx names, or -1. */
int64_t padding_row(int64_t padding_idx, int64_t rows);

#endif
