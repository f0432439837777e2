/* What the embedding op and its layer share. */
#ifndef OPS_SHAPE_INDEX_H
#define OPS_SHAPE_INDEX_H

#include <clamp/ops/index.h>

/* Fails unless a user's padding_idx suits a table of this many rows. */
bool padding_check(clamp_context *ctx, int64_t padding_idx, int64_t rows);

/* The row that a checked padding_idx names, or -1. */
int64_t padding_row(int64_t padding_idx, int64_t rows);

#endif
