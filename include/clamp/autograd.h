/* Gradients. Ops record what backward needs, in the precision it was computed in; backward frees it
 * as it passes. */
#ifndef CLAMP_AUTOGRAD_H
#define CLAMP_AUTOGRAD_H

#include <clamp/base.h>

CLAMP_BEGIN_DECLS

/* Makes a float tensor a leaf that collects a gradient, or stops that: this also freezes and thaws
 * a parameter, which docs/fine-tuning.md has more on. Returns the tensor. */
CLAMP_API clamp_tensor *clamp_set_requires_grad(clamp_tensor *tensor, bool required);
CLAMP_API bool clamp_requires_grad(const clamp_tensor *tensor);

/* Adds the gradient of `loss`, which has one element, to every leaf that it depends on. */
CLAMP_API bool clamp_backward(clamp_tensor *loss);

typedef struct clamp_backward_opts {
    size_t size;
    const clamp_tensor *grad; /* the gradient of `output`, of its shape; NULL is 1 for a loss */
    int64_t retain_graph;     /* keep what was recorded, for another backward */
} clamp_backward_opts;

#define CLAMP_BACKWARD_DEFAULTS .size = sizeof(clamp_backward_opts)
#define CLAMP_BACKWARD_OPTS(...)                                                                   \
    CLAMP_OPTS(clamp_backward_opts, CLAMP_BACKWARD_DEFAULTS, __VA_ARGS__)

CLAMP_API bool clamp_backward_with(clamp_tensor *output, const clamp_backward_opts *opts);

/* A copy of a leaf's gradient, always in fp32; zeros if it has none. It carries the loss scale
 * until clamp_scaler_unscale, and shows clipping once that is asked for. */
CLAMP_API clamp_tensor *clamp_grad(const clamp_tensor *leaf);
CLAMP_API bool clamp_zero_grad(clamp_tensor *leaf);

/* Nothing is recorded between these two. They nest. */
CLAMP_API void clamp_no_grad_begin(clamp_context *ctx);
CLAMP_API void clamp_no_grad_end(clamp_context *ctx);

/* A view of the same elements that no gradient flows through. */
CLAMP_API clamp_tensor *clamp_detach(const clamp_tensor *tensor);

typedef clamp_tensor *clamp_tensor_fn(void *user, clamp_tensor *const *inputs);

/* Activation checkpointing: the result of `function`, with nothing kept of its inner values.
 * Backward calls it again, with the same precision, sites and random numbers and with no effect on
 * running statistics, and gives the bits that a plain call would have.
 *
 * There is at least one input. The function may use parameters directly; any other tensor that
 * needs a gradient must be an input. `user` must stay valid, and mean the same, until backward. */
CLAMP_API clamp_tensor *clamp_recompute(clamp_tensor_fn *function, void *user,
                                        clamp_tensor *const *inputs, int input_count);

CLAMP_END_DECLS

#endif
