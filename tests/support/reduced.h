/* For the references of losses. */
#ifndef SUPPORT_REDUCED_H
#define SUPPORT_REDUCED_H

#include "support/harness.h"

/* Takes over `terms`. Their mean is their sum over `count`. */
static inline struct array array_reduced(struct array terms, int64_t reduction, int64_t count)
{
    if (reduction == CLAMP_REDUCE_NONE)
        return terms;
    struct array total = array_new(0, NULL);
    for (int64_t i = 0; i < terms.count; i++)
        total.data[0] += terms.data[i];
    total.data[0] /= reduction == CLAMP_REDUCE_MEAN ? (double)count : 1;
    free(terms.data);
    return total;
}

#endif
