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
    int first_query; /* if it is a part of one matrix */
};

/* The fused kernels make scores for HEAD_BLOCK queries and at most KEY_TILE keys at a time. Forward
 * uses each tile of keys for up to QUERY_SPAN queries. */
#define HEAD_BLOCK 32
#define KEY_TILE 128
#define QUERY_SPAN 256

struct heads {
    int count, parts; /* a job is one part of one head */
    float scale;
    struct score_rows rows;
    struct matrices query, key, value, mask, out, full_out, key_grad, value_grad;

    /* A work-item's scratch memory has `scratch_size` floats. Its matrices are padded to these
     * sizes, which are multiples of a vector's; `pitch` is for rows of a tile's keys. */
    int scratch_size, queries, span, tile, pitch, size, value_size;
};

#endif
