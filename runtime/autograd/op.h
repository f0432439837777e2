/* What an op is, and the one dispatch point that every op passes.
 *
 * An op is a descriptor, a forward and a backward function. Dispatch checks the inputs, names the
 * site, picks the type, casts, runs forward inside a scope of its own, and records the call.
 * Forward and backward free nothing, and check only the user's arguments: tensor functions do
 * nothing once the context has failed. */
#ifndef AUTOGRAD_OP_H
#define AUTOGRAD_OP_H

#include "device/method.h"
#include "tensor/tensor.h"

/* An op's row of the policy table (policy.c). */
enum op_class {
    OP_PLAIN,        /* as safe as its inputs */
    OP_PRODUCT,      /* faster in 16 bits; its inputs are cast to its type */
    OP_WIDE_RANGE,   /* exp, log, norms, softmax: results or gradients outgrow 16 bits */
    OP_REDUCTION,    /* sums and losses */
    OP_ALWAYS_FLOAT, /* fp32 at every level */
    OP_VIEW,         /* only moves elements, so it keeps its first input's type */
    OP_CONTAINER,    /* runs other ops, which have rules of their own */
};

enum input_flags {
    IN_FLOAT = 1 << 0,
    IN_I32 = 1 << 1,
    IN_U8 = 1 << 2,
    IN_ANY = IN_FLOAT | IN_I32 | IN_U8,
    IN_OPTIONAL = 1 << 3,
    IN_AS_IS = 1 << 4,   /* is never rounded and has no say in the type: a bias, a mask */
    IN_NO_GRAD = 1 << 5, /* gets no gradient */
    IN_REPEATS = 1 << 6, /* describes all later inputs too */
    IN_LABELS = 1 << 7,  /* classes or indices, whose size says nothing about precision */
    IN_MASK = 1 << 8,    /* its -infinities are deliberate */
};

/* The values of an input at which the op and its gradient are finite. */
enum op_domain {
    DOMAIN_ALL,
    DOMAIN_DIVISOR,      /* not zero */
    DOMAIN_POSITIVE,     /* log, rsqrt */
    DOMAIN_NOT_NEGATIVE, /* sqrt, whose gradient is infinite at zero */
    DOMAIN_BASE, /* of a power: it depends on the next input, or the constant in its place */
};

/* Where a zero in the result can come from. */
enum op_zeros {
    ZEROS_FROM_ANY_INPUT,  /* or from the op itself, as in a ReLU */
    ZEROS_FROM_ALL_INPUTS, /* a sum */
    ZEROS_FROM_FACTOR,     /* a product: with no zero input, it has underflowed */
    ZEROS_FROM_UNDERFLOW,  /* the exact result is never zero */
};

enum { MAX_INPUT_SPECS = 8, MAX_SAVED = 8, MAX_CONSTANTS = 8 };

#define GRAD_OF(input) (1u << (input))
#define ANY_GRAD (~0u)
#define READS_INPUT(input) (1u << (input))
#define READS_OUTPUT (1u << 31)

struct input_spec {
    const char *name;
    unsigned flags;
    unsigned read_for; /* the gradients that need its values; otherwise they are not saved */
    enum op_domain domain;
};

struct op_call;

struct op {
    const char *name;
    enum op_class policy;
    struct input_spec inputs[MAX_INPUT_SPECS];
    bool reads_output; /* in backward */
    bool recomputes;   /* forward is cheap, and can run again on what backward keeps: see cast.c */
    bool is_users;     /* made by the program */
    enum op_zeros zeros;
    bool is_bounded; /* its result fits any type that its inputs and constants do */
    bool selects;    /* it passes on one of its inputs, and gives the other a gradient of zero */

    /* What it could not take, and what to do, when finite inputs give NaN or infinity in fp32 and
     * no domain says why. Sentences, or NULL. */
    const char *nan_advice, *infinity_advice;

    /* For an op that gives zeros for a line that is all masked, where PyTorch gives NaN: the
     * largest score or mask value of each line. NULL for other ops, or if the call has no mask. */
    clamp_tensor *(*line_maxima)(const struct op_call *call);

    void (*forward)(struct op_call *call);
    void (*backward)(struct op_call *call); /* NULL if no gradient flows */

    /* Of a view that shows each element once: the same view of a tensor of the input's shape. */
    clamp_tensor *(*same_view)(const struct op_call *call, const clamp_tensor *whole);
};

struct op_call {
    clamp_context *ctx;
    const struct op *op;
    int site;          /* a name id */
    clamp_dtype dtype; /* that the policy chose for a float result */
    const void *attrs; /* the op's own settings */

    /* Inputs have any strides and, unless the op is OP_PRODUCT, any mix of the allowed types. An
     * optional one may be NULL. In backward, values that were not saved have no storage. */
    int input_count;
    clamp_tensor **in;

    clamp_tensor *out;              /* forward sets it, to a tensor that it made */
    clamp_tensor *saved[MAX_SAVED]; /* forward may set these for backward */
    void *kept;                     /* and this, to a counted object that its scope owns */

    /* Forward may set these too, if the op has several methods. */
    const struct method *method; /* that it chose */
    unsigned reads; /* READS_INPUT and READS_OUTPUT: values to keep beyond the descriptor's */

    bool recorded;      /* whether backward may follow */
    clamp_tensor *grad; /* in backward: of `out`, with any strides. Must not be written to */

    /* An op with several results has these in place of `out` and `grad`. Forward sets every result,
     * and backward has only their shapes. A result that was not used has a NULL gradient. */
    int result_count; /* 0 for any other op */
    clamp_tensor **results, **grads;
};

struct op_request {
    const struct op *op;
    clamp_tensor *const *inputs;
    int input_count;
    const void *attrs; /* copied byte for byte if the call is recorded */
    size_t attrs_size;
    double constants[MAX_CONSTANTS]; /* scalars that the op computes with */
    unsigned constant_inputs;        /* bit i: input i is NULL because a constant stands for it */
    const clamp_dtype *dtype;        /* for a cast: overrides the op's rule, but not a site's */
    clamp_tensor **results;          /* for an op with several: filled in, even on failure */
    int result_count;
};

#define INPUTS(...)                                                                                \
    .inputs = (clamp_tensor *const[]){__VA_ARGS__},                                                \
    .input_count = sizeof((clamp_tensor *const[]){__VA_ARGS__}) / sizeof(clamp_tensor *)
#define ATTRS(variable) .attrs = &(variable), .attrs_size = sizeof(variable)
#define DISPATCH(...) dispatch(&(struct op_request){.op = __VA_ARGS__})

/* Gives the result, or the first of several. They belong to the caller's scope. */
clamp_tensor *dispatch(const struct op_request *request);

/* Fails with the site, the message, and the inputs' types and shapes. Returns false. */
void op_record_error(const struct op_call *call, const char *format, ...) PRINTF_LIKE(2);
#define op_fail(...) (op_record_error(__VA_ARGS__), returned_false())

/* Inside clamp_eval_begin. */
bool op_is_evaluating(clamp_context *ctx);

/* mean += momentum * (the batch's mean - mean), and likewise with its variance times `unbias`. */
struct running_update {
    clamp_tensor *mean, *variance; /* fp32 vectors; NULL to update nothing */
    double momentum, unbias;
};

/* The update that an op is to make in place, for a batch of `count` values in each channel. A rerun
 * makes none, and one of several ranks writes its batch's moments elsewhere, to be pooled. */
struct running_update op_running_update(const struct op_call *call, clamp_tensor *mean,
                                        clamp_tensor *variance, double momentum, double count);

/* ---- For backward. Each adds to the gradient of input i; call them only if it is wanted. ---- */

bool grad_wanted(const struct op_call *call, int i);

/* The type that the gradient is stored in: fp32 for a leaf or its views, else the type that the
 * input had before any cast. */
clamp_dtype grad_dtype(const struct op_call *call, int i);

/* Whether the op may write over `call->grad` after all, as it is contiguous and nothing else will
 * read it. */
bool grad_is_spare(const struct op_call *call);

/* Adds a tensor of the input's shape, of any float type and strides. It is taken without a copy
 * where possible, so it must not be written to afterwards. */
void grad_add(struct op_call *call, int i, clamp_tensor *grad);

/* The running total itself, contiguous and of grad_dtype or fp32, to save a pass over memory. If
 * *accumulate comes back false it holds nothing yet, and every element must be written; else add to
 * it. */
clamp_tensor *grad_total(struct op_call *call, int i, bool *accumulate);

/* If the input is such a view of a leaf, as a transposed weight is, the same view of the leaf's
 * total, which spares the view's backward a copy. Otherwise NULL. */
clamp_tensor *grad_total_of_leaf(struct op_call *call, int i, bool *accumulate);

/* grad_total for an op that adds to only some elements: it holds zeros if nothing else. */
clamp_tensor *grad_total_or_zeros(struct op_call *call, int i);

#endif
