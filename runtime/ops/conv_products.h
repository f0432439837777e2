/* A convolution and its gradients as products of packed matrices, a tile at a time. Images are
 * as_planes views, and weights are [groups, outputs, inputs * taps]. */
#ifndef OPS_CONV_PRODUCTS_H
#define OPS_CONV_PRODUCTS_H

#include "ops/conv_tiles.h"

void convolve(const struct conv_plan *plan, clamp_tensor *out, const clamp_tensor *in,
              const clamp_tensor *weight, const clamp_tensor *bias);

/* Unless the plan's tiles are whole images, this must accumulate, and rounds more than once. */
void convolve_input_grad(const struct conv_plan *plan, clamp_tensor *total,
                         const clamp_tensor *grad, const clamp_tensor *weight, bool accumulate);

void convolve_weight_grad(const struct conv_plan *plan, clamp_tensor *total,
                          const clamp_tensor *grad, const clamp_tensor *in, bool accumulate);

#endif
