/* Shared by the host and the kernels: a dropout mask, which is made again wherever it is needed. */
#ifndef CL_LIB_DROPOUT_MASK_H
#define CL_LIB_DROPOUT_MASK_H

#include "lib/random.h"

struct dropout_mask {
    struct draw draw;
    float p;    /* the chance that an element is dropped */
    float gain; /* for the others */
};

#ifdef __OPENCL_VERSION__

/* For elements i, i + 1, ... in row-major order. Multiplying by 0 keeps a NaN. */
INLINE vec dropout_factors(struct dropout_mask mask, int i)
{
    return unit_interval(random_at(mask.draw, i).first) < mask.p ? (vec)0.0f : (vec)mask.gain;
}

#endif
#endif
