/* Losses. They compute in fp32 from inputs of any float type. */
#ifndef CLAMP_OPS_LOSS_H
#define CLAMP_OPS_LOSS_H

#include <clamp/base.h>

CLAMP_BEGIN_DECLS

typedef enum clamp_reduction {
    CLAMP_REDUCE_MEAN,
    CLAMP_REDUCE_SUM,
    CLAMP_REDUCE_NONE,
} clamp_reduction;

typedef struct clamp_cross_entropy_opts {
    size_t size;
    double label_smoothing;
    int64_t ignore_index; /* labels with this value add nothing, and the mean leaves them out */
    clamp_reduction reduction;
    int class_axis; /* of the logits: -1 suits [batch, time, classes]. A vector has only one */
} clamp_cross_entropy_opts;

#define CLAMP_CROSS_ENTROPY_DEFAULTS                                                               \
    .size = sizeof(clamp_cross_entropy_opts), .ignore_index = -100, .class_axis = 1
#define CLAMP_CROSS_ENTROPY_OPTS(...)                                                              \
    CLAMP_OPTS(clamp_cross_entropy_opts, CLAMP_CROSS_ENTROPY_DEFAULTS, __VA_ARGS__)

/* `target` holds i32 or u8 labels, and has the logits' shape without the class axis. A label that
 * is out of range gives NaN, and an error when the host next hears from the device.
 *
 * Or it holds a float probability for each logit, and may take a gradient. Then nothing is ignored.
 * A class with probability 0 adds nothing, even if its logit is -INFINITY. */
CLAMP_API clamp_tensor *clamp_cross_entropy(clamp_tensor *logits, clamp_tensor *target,
                                            const clamp_cross_entropy_opts *opts);

typedef struct clamp_nll_loss_opts {
    size_t size;
    int64_t ignore_index;
    clamp_reduction reduction;
    int class_axis;
} clamp_nll_loss_opts;

#define CLAMP_NLL_LOSS_DEFAULTS                                                                    \
    .size = sizeof(clamp_nll_loss_opts), .ignore_index = -100, .class_axis = 1
#define CLAMP_NLL_LOSS_OPTS(...)                                                                   \
    CLAMP_OPTS(clamp_nll_loss_opts, CLAMP_NLL_LOSS_DEFAULTS, __VA_ARGS__)

/* Minus the log-probability of each label. Labels and options are as for clamp_cross_entropy. */
CLAMP_API clamp_tensor *clamp_nll_loss(clamp_tensor *log_probabilities, clamp_tensor *labels,
                                       const clamp_nll_loss_opts *opts);

typedef struct clamp_loss_opts {
    size_t size;
    clamp_reduction reduction;
    int reserved;
} clamp_loss_opts;

#define CLAMP_LOSS_DEFAULTS .size = sizeof(clamp_loss_opts)
#define CLAMP_LOSS_OPTS(...) CLAMP_OPTS(clamp_loss_opts, CLAMP_LOSS_DEFAULTS, __VA_ARGS__)

/* In the losses below both tensors may take a gradient.
 * Their shapes must be equal: broadcasting [n, 1] against [n] is never what was meant. */
CLAMP_API clamp_tensor *clamp_mse_loss(clamp_tensor *input, clamp_tensor *target,
                                       const clamp_loss_opts *opts);
CLAMP_API clamp_tensor *clamp_l1_loss(clamp_tensor *input, clamp_tensor *target,
                                      const clamp_loss_opts *opts);

/* Of sigmoid(input), for logits of any size. */
CLAMP_API clamp_tensor *clamp_binary_cross_entropy_with_logits(clamp_tensor *input,
                                                               clamp_tensor *target,
                                                               const clamp_loss_opts *opts);

/* Of probabilities; fp32 at every level. Logarithms stop at -100, and an input or target outside
 * [0, 1] gives NaN. Prefer logits: 16 bits round a probability near 1 to 1. */
CLAMP_API clamp_tensor *clamp_binary_cross_entropy(clamp_tensor *input, clamp_tensor *target,
                                                   const clamp_loss_opts *opts);

typedef struct clamp_huber_loss_opts {
    size_t size;
    clamp_reduction reduction;
    int reserved;
    double delta; /* the error at which the loss turns from quadratic to linear */
} clamp_huber_loss_opts;

#define CLAMP_HUBER_LOSS_DEFAULTS .size = sizeof(clamp_huber_loss_opts), .delta = 1
#define CLAMP_HUBER_LOSS_OPTS(...)                                                                 \
    CLAMP_OPTS(clamp_huber_loss_opts, CLAMP_HUBER_LOSS_DEFAULTS, __VA_ARGS__)

CLAMP_API clamp_tensor *clamp_huber_loss(clamp_tensor *input, clamp_tensor *target,
                                         const clamp_huber_loss_opts *opts);

CLAMP_END_DECLS

#endif
