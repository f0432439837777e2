/* The ways to compute a convolution and its gradients: see device/method.h. They save nothing, so
 * each pass chooses its own. */
#ifndef OPS_CONV_METHOD_H
#define OPS_CONV_METHOD_H

#include "device/method.h"
#include "ops/conv/window.h"

enum conv_pass { CONV_FORWARD, CONV_INPUT_GRAD, CONV_WEIGHT_GRAD, CONV_PASS_COUNT };

/* Forward writes `out`. In backward that is the result's gradient, and the pass writes its own
 * gradient in the place of `in` or of `weight`. Any of them may be empty. */
struct conv_args {
    enum conv_pass pass;
    struct window window;
    clamp_tensor *in, *out; /* as_planes views */
    clamp_tensor *weight;   /* [groups, outputs, inputs * taps] */
    clamp_tensor *bias;     /* contiguous, or NULL; for the channels of the image that is written */
    bool accumulate;        /* backward only */
};

/* `supports` is given the conv_args. */
struct conv_method {
    struct method method;
    void (*run[CONV_PASS_COUNT])(const struct conv_args *args);
};

extern const struct conv_method conv_depthwise, conv_shallow, conv_winograd, conv_by_gemm;

/* For direct kernels: sums the first axis of `parts` into the weight's gradient. */
void conv_add_weight_parts(const struct conv_args *args, clamp_tensor *parts);

#endif
