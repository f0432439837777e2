/* Ops that are one expression for the result and one for each gradient: see
 * cl/elementwise/elementwise.cl. */
#ifndef OPS_ELEMENTWISE_ELEMENTWISE_H
#define OPS_ELEMENTWISE_ELEMENTWISE_H

#include "autograd/op.h"

struct elementwise {
    struct op op;
    const char *forward;
    const char *grads[3]; /* "g" passes the gradient on, with no kernel */
    const char *prelude;  /* a user's op has its own, written once; else NULL */
};

/* The start of a descriptor; add .inputs and .reads_output. */
#define ELEMENTWISE_OP(op_name, op_class)                                                          \
    .name = op_name, .policy = op_class, .forward = elementwise_forward,                           \
    .backward = elementwise_backward

void elementwise_forward(struct op_call *call);
void elementwise_backward(struct op_call *call);

/* Adds the definitions that cl/elementwise/elementwise.cl needs. */
void elementwise_define(const struct elementwise *op, struct text *prelude);

/* For a request with no attributes yet. */
clamp_tensor *elementwise_dispatch(struct op_request request);

/* An operand is a tensor or a constant. */
struct operand {
    clamp_tensor *tensor;
    double constant;
    bool is_constant;
};

#define OF(t) ((struct operand){.tensor = (t)})
#define CONSTANT(value) ((struct operand){.constant = (value), .is_constant = true})

#define ELEMENTWISE(op, ...)                                                                       \
    elementwise_apply(op, (const struct operand[]){__VA_ARGS__},                                   \
                      sizeof((const struct operand[]){__VA_ARGS__}) / sizeof(struct operand))
clamp_tensor *elementwise_apply(const struct elementwise *op, const struct operand *operands,
                                int count);

#endif
