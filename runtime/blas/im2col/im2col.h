/* Copying an image's windows into a matrix, and back. Tensors are as_planes views. */
#ifndef BLAS_IM2COL_IM2COL_H
#define BLAS_IM2COL_IM2COL_H

#include "tensor/window.h"

/* The matrix has an element for each channel, tap and output position. */
struct columns {
    clamp_tensor *positions; /* the elements of the first tap */
    int64_t tap_stride;
};

/* Copies what each tap touches, or zero. */
void im2col(const struct window *window, const clamp_tensor *image, struct columns columns);

/* The reverse, which sums. */
void col2im(const struct window *window, clamp_tensor *image, struct columns columns,
            bool accumulate);

#endif
