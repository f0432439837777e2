/* Ops that are one expression for the result and one for each gradient: see
 * cl/elementwise/elementwise.cl. */
#ifndef OPS_ELEMENTWISE_ELEMENTWISE_H
#define OPS_ELEMENTWISE_ELEMENTWISE_H

#include "autograd/op.h"

#include "elementwise/integer_kinds.h"

struct elementwise {
    struct op op;
    const char *grads[3];   /* "g" passes the gradient on, with no kernel */
    struct prelude prelude; /* ends with ELEMENTWISE_DEFINES */
    enum integer_kind on_integers;
};

struct elementwise_attrs {
    double constants[4];
};

/* integer.c: runs the call if its operands are integers and whole constants, or if it is logic.
 * False if it is for floats. */
bool integer_forward(struct op_call *call, enum integer_kind kind, struct shape shape);

/* What cl/elementwise/elementwise.cl needs defined, as one literal. */
#define ELEMENTWISE_DEFINES(forward, a, b, c, ...)                                                 \
    "#define FORWARD " forward "\n#define GRAD_A " a "\n#define GRAD_B " b "\n#define GRAD_C " c   \
    "\n"

/* The start of a descriptor; add .inputs and .reads_output. */
#define ELEMENTWISE_OP(op_name, op_class)                                                          \
    .name = op_name, .policy = op_class, .forward = elementwise_forward,                           \
    .backward = elementwise_backward

void elementwise_forward(struct op_call *call);
void elementwise_backward(struct op_call *call);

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
