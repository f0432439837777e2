/* The ways to compute a convolution and its gradients. Images are as_planes views, and weights are
 * [groups, outputs, inputs * taps]. */
#ifndef OPS_CONV_METHOD_H
#define OPS_CONV_METHOD_H

#include "blas/im2col/tiles.h"

struct conv_method {
    void (*forward)(const struct conv_plan *plan, clamp_tensor *out, const clamp_tensor *in,
                    const clamp_tensor *weight, const clamp_tensor *bias);
    void (*input_grad)(const struct conv_plan *plan, clamp_tensor *total, const clamp_tensor *grad,
                       const clamp_tensor *weight, bool accumulate);
    void (*weight_grad)(const struct conv_plan *plan, clamp_tensor *total, const clamp_tensor *grad,
                        const clamp_tensor *in, bool accumulate);
};

/* Products of packed matrices, a tile at a time. Unless the tiles are whole images, input_grad
 * must accumulate, and rounds more than once. */
extern const struct conv_method conv_by_products;

/* Direct kernels, for one input and one output channel per group. They need no tiles. */
extern const struct conv_method conv_depthwise;

/* Direct kernels for a CPU, where each output has only a few terms. There is no input_grad, as such
 * a layer usually comes first. */
extern const struct conv_method conv_shallow;
bool conv_is_shallow(const struct conv_plan *plan, const clamp_tensor *in,
                     const clamp_tensor *positions);

/* For both: sums the shares along the first axis of `parts` into the weights' gradient. */
void conv_add_weight_parts(clamp_tensor *total, clamp_tensor *parts, bool accumulate);

#endif
