/* Shared by the host and cl/attention.cl. */
#ifndef CL_ATTENTION_TYPES_H
#define CL_ATTENTION_TYPES_H

#include "dropout_mask.h"

/* A run of score matrices, each [queries][keys]. */
struct score_rows {
    int queries, keys, causal;
    int first; /* the index of its first score in the whole call, which dropout goes by */
    struct dropout_mask dropout;
};

#define MASK_ROW_RANK 5

/* Where a mask keeps each row. The axes that count rows are listed innermost first. */
struct mask_rows {
    int step, size[MASK_ROW_RANK], stride[MASK_ROW_RANK];
};

#endif
