/* What softmax and the norms have in common on the host. */
#ifndef OPS_NORM_SHARED_H
#define OPS_NORM_SHARED_H

#include "autograd/op.h"

#include "norm/lines.h"

/* The lines along a user's axis of input 0. */
bool lines_along(const struct op_call *call, int axis, struct lines *lines);

/* For a kernel that calls locate_line. */
struct grid grid_of_lines(const clamp_context *ctx, struct lines lines);
struct kernel_id kernel_for_lines(clamp_context *ctx, struct kernel_id id, struct lines lines);

/* The first inputs of a norm that has a weight. */
enum { NORM_INPUT, NORM_WEIGHT, NORM_BIAS };

#define NORM_INPUT_SPECS                                                                           \
    {"input", IN_FLOAT, GRAD_OF(NORM_INPUT) | GRAD_OF(NORM_WEIGHT)},                               \
        {"weight", IN_FLOAT | IN_OPTIONAL | IN_AS_IS, GRAD_OF(NORM_INPUT)},                        \
    {                                                                                              \
        "bias", IN_FLOAT | IN_OPTIONAL | IN_AS_IS                                                  \
    }

bool norm_check_eps(const struct op_call *call, double eps);

/* Fails unless every input after the first has this shape or is absent. */
bool norm_check_parameters(const struct op_call *call, struct shape shape);

/* In backward: input i, contiguous, or NULL if it is absent or its values were not saved. */
clamp_tensor *norm_saved_input(const struct op_call *call, int i);

/* Adds the sum of the rows of `parts` to the gradient of input i, if that is wanted. */
void norm_add_parts(struct op_call *call, int i, clamp_tensor *parts);

#define ZERO_EPS_ADVICE                                                                            \
    "It cannot take a line with no spread while its eps is 0: give it a positive eps."

#endif
