/* Checking a backward pass against finite differences. */
#ifndef CLAMP_GRADCHECK_H
#define CLAMP_GRADCHECK_H

#include <clamp/autograd.h>

CLAMP_BEGIN_DECLS

typedef struct clamp_gradcheck_opts {
    size_t size;
    double step;          /* relative to an element, or to a tenth of its tensor's typical one */
    double tolerance;     /* relative, likewise, beyond what the differences themselves can tell */
    int64_t max_elements; /* of each input; a larger one is sampled */
} clamp_gradcheck_opts;

#define CLAMP_GRADCHECK_DEFAULTS                                                                   \
    .size = sizeof(clamp_gradcheck_opts), .step = 0.02, .tolerance = 1e-3, .max_elements = 256
#define CLAMP_GRADCHECK_OPTS(...)                                                                  \
    CLAMP_OPTS(clamp_gradcheck_opts, CLAMP_GRADCHECK_DEFAULTS, __VA_ARGS__)

/* Runs `function` in fp32 on copies of the inputs, and checks the gradient of each one that
 * requires one, for a random weighting of the result. At a kink, either side's slope passes. It
 * changes no tensor, gradient, running statistic or random number.
 *
 * A wrong gradient is CLAMP_ERROR_NUMERIC, which names the input, the element and both numbers. So
 * is a function that ignores an input, or whose rounding drowns the differences: nothing passes for
 * want of evidence. */
CLAMP_API bool clamp_gradcheck(clamp_tensor_fn *function, void *user, clamp_tensor *const *inputs,
                               int input_count, const clamp_gradcheck_opts *opts);

CLAMP_END_DECLS

#endif
