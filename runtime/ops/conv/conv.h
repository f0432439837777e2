/* Convolution for layers, which read their settings once, and for its transpose. */
#ifndef OPS_CONV_CONV_H
#define OPS_CONV_CONV_H

#include "ops/conv/method.h"

struct conv_attrs {
    struct window window; /* the weight overrides its kernel */
    int64_t groups;
    int64_t output_padding[SPATIAL_AXES]; /* of a transposed convolution */
};

clamp_tensor *conv_apply(const struct conv_attrs *attrs, clamp_tensor *x, clamp_tensor *weight,
                         clamp_tensor *bias);
clamp_tensor *conv_transpose_apply(const struct conv_attrs *attrs, clamp_tensor *x,
                                   clamp_tensor *weight, clamp_tensor *bias);

/* Checks and copies a user's setting, once the window is read. `name` starts the messages. */
bool conv_read_output_padding(clamp_context *ctx, const char *name, clamp_dims given,
                              struct conv_attrs *attrs);

/* ---- What the two ops share ---- */

enum { INPUT, WEIGHT, BIAS };

#define CONV_OP(op_name, op_forward, op_backward)                                                  \
    {                                                                                              \
        .name = op_name, .policy = OP_PRODUCT,                                                     \
        .inputs = {{"input", IN_FLOAT, GRAD_OF(WEIGHT)},                                           \
                   {"weight", IN_FLOAT, GRAD_OF(INPUT)},                                           \
                   {"bias", IN_FLOAT | IN_OPTIONAL | IN_AS_IS}},                                   \
        .forward = op_forward, .backward = op_backward,                                            \
    }

/* Takes `args` with its tensors in the user's shapes, and no window. */
void conv_run_pass(const struct op_call *call, struct conv_args args);
void conv_add_bias_grad(struct op_call *call);

/* Fails unless the weight has two axes, which `layout` names, and then the kernel's. */
bool conv_check_weight(const struct op_call *call, const char *layout);

#endif
