/* Shared by the host and attention's kernels. */
#ifndef CL_ATTENTION_TYPES_H
#define CL_ATTENTION_TYPES_H

#include "lib/dropout_mask.h"
#include "lib/matrices.h"

/* A run of score matrices, each [queries][keys]. */
struct score_rows {
    int queries, keys, causal;
    int first; /* its first score's index in the whole call, for the dropout mask */
    struct dropout_mask dropout;
};

/* The fused kernels take this many queries at a time. */
#define HEAD_BLOCK 32

struct heads {
    int count;
    float scale;
    struct score_rows rows;
    struct matrices query, key, value, mask, out;
    struct matrices query_grad, key_grad, value_grad;

    /* A work-item's scratch memory has `scratch_size` floats. Its matrices are padded to these
     * sizes, which are multiples of a vector's; `pitch` is for rows of keys. */
    int scratch_size, keys, pitch, size, value_size;
};

#endif
