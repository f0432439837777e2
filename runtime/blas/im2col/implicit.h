/* Implicit im2col, for a back end whose kernel gathers the windows as it loads them. `planes` are
 * as_planes views, and their points are the images' elements in one channel. */
#ifndef BLAS_IM2COL_IMPLICIT_H
#define BLAS_IM2COL_IMPLICIT_H

#include "blas/splits.h"

int64_t spatial_dim(const clamp_tensor *planes, int axis);
int64_t plane_size(const clamp_tensor *planes);
int64_t point_count(const clamp_tensor *planes);
struct index_space point_space(const clamp_tensor *planes);

/* Along the images, z, y and x. */
void point_strides(int strides[4], const clamp_tensor *planes);

/* From [groups, outputs, inputs * taps], with the taps as points. */
clamp_tensor *filter_planes(const clamp_tensor *w, const struct window *window,
                            bool inputs_are_images);

/* The weights of a forward pass or of the input's gradient, with the product's rows as images and
 * the taps as points. */
clamp_tensor *weight_planes(const struct gemm *gemm);

/* Of a product whose result is planes. */
struct destination destination_of_planes(const struct gemm *gemm);

bool fits_a_buffer(const clamp_context *ctx, clamp_dtype dtype, struct shape shape);

/* ---- The input's gradient ----
 *
 * The elements whose coordinates leave the same remainders by the strides are a phase. They are
 * touched by the same taps, so each phase is a convolution of its own, with a stride of 1. */

/* Each takes a launch, so explicit im2col is quicker for more. */
enum { MAX_PHASES = 16 };

/* gemm.out = weights @ im2col(gemm.b). The padding and dilation may be negative, and there may be
 * no taps. `gemm` points to `window`. */
struct phase {
    struct gemm gemm;
    struct window window;
    clamp_tensor *weights;
};

int64_t phase_count(const struct gemm *gemm);

/* False if this phase leaves its elements as they are. */
bool find_phase(struct phase *phase, const struct gemm *gemm, int64_t index);

#endif
