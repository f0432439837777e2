/* Ops of the program's own. They follow the autocast policy, have sites, and are probed, audited
 * and healed like the built-in ones. docs/user-ops.md is the manual.
 *
 * An op lives as long as its context. Its name is letters, digits and underscores, and may be that
 * of a built-in op, with which it then shares its rules. Its kernels compile when it is made: a
 * mistake is CLAMP_ERROR_KERNEL, with the compiler's log, and gives NULL. */
#ifndef CLAMP_USER_OP_H
#define CLAMP_USER_OP_H

#include <clamp/base.h>

CLAMP_BEGIN_DECLS

typedef struct clamp_op clamp_op;

#define CLAMP_OP_MAX_INPUTS 8
#define CLAMP_OP_MAX_CONSTANTS 8
#define CLAMP_OP_MAX_SAVED 8

/* An op's row of the policy table in docs/precision.md. */
typedef enum clamp_op_kind {
    CLAMP_OP_PLAIN,      /* as safe as its inputs, like add */
    CLAMP_OP_PRODUCT,    /* faster in 16 bits, like matmul: its inputs are rounded to its type */
    CLAMP_OP_WIDE_RANGE, /* its results or gradients outgrow 16 bits, like exp */
    CLAMP_OP_REDUCTION,  /* a sum or a loss */
} clamp_op_kind;

typedef struct clamp_op_args {
    size_t size;
    clamp_tensor *inputs[CLAMP_OP_MAX_INPUTS];
    /* Numbers that it computes with. One that 16 bits cannot hold makes the result fp32. */
    double constants[CLAMP_OP_MAX_CONSTANTS];
    const void *settings; /* any other bytes that its callbacks need, such as an axis; copied */
    size_t settings_size;
} clamp_op_args;

#define CLAMP_OP_ARGS_DEFAULTS .size = sizeof(clamp_op_args)
#define CLAMP_OP_ARGS(...) CLAMP_OPTS(clamp_op_args, CLAMP_OP_ARGS_DEFAULTS, __VA_ARGS__)

/* clamp_op_apply(snake, CLAMP_OP_ARGS(.inputs = {x}, .constants = {0.5})) */
CLAMP_API clamp_tensor *clamp_op_apply(const clamp_op *op, const clamp_op_args *args);

/* ---- An elementwise op, from expressions ---- */

/* Each is one OpenCL C expression in floats: the inputs a, b and c, which broadcast, and the
 * first three constants k0, k1 and k2. Where an input is NaN the result is too, whatever the
 * expression. */
typedef struct clamp_elementwise_opts {
    size_t size;
    const char *forward;
    /* Of the result with respect to a, b and c, which may also use the result y. The op has as many
     * inputs as derivatives. */
    const char *derivatives[3];
    clamp_op_kind kind;
    int reserved;
} clamp_elementwise_opts;

#define CLAMP_ELEMENTWISE_DEFAULTS .size = sizeof(clamp_elementwise_opts)
#define CLAMP_ELEMENTWISE_OPTS(...)                                                                \
    CLAMP_OPTS(clamp_elementwise_opts, CLAMP_ELEMENTWISE_DEFAULTS, __VA_ARGS__)

CLAMP_API clamp_op *clamp_elementwise_op_new(clamp_context *ctx, const char *name,
                                             const clamp_elementwise_opts *opts);

/* ---- Any op, from kernels and callbacks ---- */

/* One run of a callback. Owned by the library; later versions add fields at the end. Every tensor
 * that a callback is given is contiguous, may be of any float type, and must not be written to. */
typedef struct clamp_op_call {
    clamp_context *ctx;
    void *user;
    clamp_tensor *inputs[CLAMP_OP_MAX_INPUTS]; /* NULL for an optional one that is absent */
    double constants[CLAMP_OP_MAX_CONSTANTS];
    const void *settings; /* NULL if there are none */
    size_t settings_size;
    clamp_dtype dtype; /* that the policy chose; a float result of another type is converted */
    int reserved;

    /* Forward sets the first and may set the others. Backward gets them back. */
    clamp_tensor *output;
    clamp_tensor *saved[CLAMP_OP_MAX_SAVED];

    /* Backward gets the output's gradient, and sets one of any float type for each input that wants
     * one. */
    clamp_tensor *output_grad;
    int wants_grad[CLAMP_OP_MAX_INPUTS];
    clamp_tensor *grads[CLAMP_OP_MAX_INPUTS];
} clamp_op_call;

/* It runs in a scope of its own. It may make tensors, launch the op's kernels and use other ops,
 * which then give fp32 and are neither recorded nor probed. A batch may be run several times, so it
 * must do the same each time and change nothing else. It cannot call backward. */
typedef void clamp_op_fn(clamp_op_call *call);

enum {
    CLAMP_INPUT_OPTIONAL = 1 << 0,
    CLAMP_INPUT_NO_GRAD = 1 << 1,
    CLAMP_INPUT_AS_IS = 1 << 2, /* is never rounded and has no say in the type, like a bias */
    CLAMP_INPUT_I32 = 1 << 3,   /* and not floats; it gets no gradient */
    CLAMP_INPUT_U8 = 1 << 4,    /* likewise; with CLAMP_INPUT_I32, either */
};

typedef struct clamp_op_input {
    const char *name; /* for messages; NULL ends the list */
    uint64_t flags;
} clamp_op_input;

typedef struct clamp_op_opts {
    size_t size;
    const char *source; /* OpenCL C 1.2; NULL if the callbacks only use other ops */
    clamp_op_input inputs[CLAMP_OP_MAX_INPUTS];
    clamp_op_fn *forward;
    clamp_op_fn *backward; /* may be NULL only if no input takes a gradient */
    void *user;            /* must live as long as the op is used */
    clamp_op_kind kind;
    int reserved;
} clamp_op_opts;

#define CLAMP_OP_DEFAULTS .size = sizeof(clamp_op_opts)
#define CLAMP_OP_OPTS(...) CLAMP_OPTS(clamp_op_opts, CLAMP_OP_DEFAULTS, __VA_ARGS__)

CLAMP_API clamp_op *clamp_op_new(clamp_context *ctx, const char *name, const clamp_op_opts *opts);

/* Refuses the call: the error has the site, `why`, and the inputs' types and shapes. */
CLAMP_API void clamp_op_fail(clamp_op_call *call, const char *why);

typedef enum clamp_arg_kind {
    CLAMP_ARG_TENSOR, /* contiguous, or NULL, for a CLAMP_TENSOR parameter */
    CLAMP_ARG_INT,    /* for an int; a value that does not fit is an error */
    CLAMP_ARG_FLOAT,
    CLAMP_ARG_BYTES, /* for any other parameter that is no pointer */
} clamp_arg_kind;

/* A kernel's argument. Make it with the functions below. */
typedef struct clamp_arg {
    int64_t kind;
    const void *pointer;
    int64_t integer;
    double real;
} clamp_arg;

static inline clamp_arg clamp_arg_tensor(const clamp_tensor *tensor)
{
    const clamp_arg arg = {CLAMP_ARG_TENSOR, tensor, 0, 0};
    return arg;
}

static inline clamp_arg clamp_arg_int(int64_t value)
{
    const clamp_arg arg = {CLAMP_ARG_INT, NULL, value, 0};
    return arg;
}

static inline clamp_arg clamp_arg_float(double value)
{
    const clamp_arg arg = {CLAMP_ARG_FLOAT, NULL, 0, value};
    return arg;
}

static inline clamp_arg clamp_arg_bytes(const void *value, size_t size)
{
    const clamp_arg arg = {CLAMP_ARG_BYTES, value, (int64_t)size, 0};
    return arg;
}

/* Runs a kernel of the op's source with get_global_id(0) from 0 to items - 1, and no further.
 *
 * With a `group_size` of 0 the work-items are independent, and that id is all they may ask for.
 * Otherwise `items` is a multiple of it, and the kernel may use barriers and local memory. */
CLAMP_API bool clamp_op_launch(clamp_op_call *call, const char *kernel, int64_t items,
                               int group_size, const clamp_arg *args, int arg_count);

#define CLAMP_OP_LAUNCH(call, kernel, items, group_size, ...)                                      \
    clamp_op_launch(call, kernel, items, group_size, (const clamp_arg[]){__VA_ARGS__},             \
                    (int)(sizeof((const clamp_arg[]){__VA_ARGS__}) / sizeof(clamp_arg)))

CLAMP_END_DECLS

#endif
