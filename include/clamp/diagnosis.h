/* Why a step was not finite, or not what fp32 gives. docs/nan.md goes from symptom to cause to
 * cure. */
#ifndef CLAMP_DIAGNOSIS_H
#define CLAMP_DIAGNOSIS_H

#include <clamp/base.h>

CLAMP_BEGIN_DECLS

typedef enum clamp_cause {
    CLAMP_CAUSE_UNKNOWN,          /* the batch was not rerun, or did not fail again when it was */
    CLAMP_CAUSE_SCALE_TOO_HIGH,   /* routine */
    CLAMP_CAUSE_FORWARD_OVERFLOW, /* 16 bits overflow where fp32 is finite */
    CLAMP_CAUSE_UNDERFLOW,        /* 16 bits lose a small value that a later op cannot do without */
    CLAMP_CAUSE_BACKWARD_OVERFLOW,  /* a gradient overflows 16 bits even at the lowest scale */
    CLAMP_CAUSE_BAD_INPUT,          /* a tensor from outside holds NaN or infinity */
    CLAMP_CAUSE_FAILS_IN_FP32,      /* precision is not the cause */
    CLAMP_CAUSE_BAD_PARAMETER,      /* a parameter holds NaN or infinity */
    CLAMP_CAUSE_ROUNDING,           /* 16 bits round away digits that a later op needs */
    CLAMP_CAUSE_GRADIENT_UNDERFLOW, /* gradients are too small for fp16 at this loss scale */
    CLAMP_CAUSE_DIVERGED,           /* updates made the loss explode, as they would in fp32 */
} clamp_cause;

#define CLAMP_MAX_CAUSES 16 /* room for later versions to add some */

/* Such as "forward_overflow"; NULL for a number that is no cause. */
CLAMP_API const char *clamp_cause_name(clamp_cause cause);

typedef enum clamp_action {
    CLAMP_ACTION_NONE,
    CLAMP_ACTION_LOWERED_SCALE, /* and replayed the batch */
    CLAMP_ACTION_PINNED,        /* sites to fp32, and replayed the batch */
    CLAMP_ACTION_SKIPPED,       /* the batch */
    CLAMP_ACTION_STOPPED,       /* with an error */
    CLAMP_ACTION_RAISED_SCALE,  /* and replayed the batch */
} clamp_action;

/* The structs here are owned by the library, and later versions add fields at their ends. A string
 * that does not apply is "", and an index -1. */

/* One tensor, as an op saw it. */
typedef struct clamp_operand {
    const char *role; /* the op's name for it, such as "weight" */
    const char *name; /* the parameter's, or from clamp_tensor_set_name */
    clamp_dims shape;
    double min, max; /* of the finite elements; NaN if there are none */
    int64_t zeros, nans, infinities;
    /* The row-major index of the first NaN or +infinity; failing those, of the first -infinity. */
    int64_t first_bad;
    clamp_dtype dtype;
    int reserved;
} clamp_operand;

typedef struct clamp_diagnosis {
    const char *message; /* what happened, where, why, what was done and what to change */
    const char *json;    /* all of this struct, as one line of JSON */
    int64_t step;        /* the batch's number, from 1; 0 outside a trainer */
    clamp_cause cause;
    clamp_action action;

    /* The op that turned finite inputs into a non-finite result, or that first read a bad tensor. A
     * fault in backward names the forward op that it belongs to. */
    const char *site;
    const char *op;
    int backward;
    int operand_count;
    const clamp_operand *const *operands; /* its inputs, and in backward the incoming gradient */
    const clamp_operand *culprit;         /* its result, the gradient it made, or the bad tensor */

    const char *origin; /* for a division by zero and its kin: the site that made the zeros; for
                           rounding, the first that rounds */
    const char *const *pins;
    int64_t pin_count;

    /* Numbers that do not apply are NaN. */
    double largest_in_fp32; /* after a forward overflow: the magnitude that did not fit */
    double scale;           /* the loss scale that the batch failed at */
    double next_scale;      /* and what it is after the action */

    int64_t rank; /* of several, the one whose part of the batch failed; else -1 */

    double relative_error; /* of a result or a gradient that is finite, against fp32's */
    double lr, loss,
        loss_before; /* for a divergence: the last update's rate, and the loss's rise */

    const char *source; /* of the site in an exported model, such as "model.py:12" */
} clamp_diagnosis;

/* The diagnosis lives until the callback returns. It must not call libclamp on the same context. */
typedef void clamp_diagnosis_fn(void *user, const clamp_diagnosis *diagnosis);

typedef struct clamp_anomaly_opts {
    size_t size;
    clamp_diagnosis_fn *on_anomaly;
    void *user;
    int64_t stop; /* also make an anomaly an error */
} clamp_anomaly_opts;

#define CLAMP_ANOMALY_DEFAULTS .size = sizeof(clamp_anomaly_opts)
#define CLAMP_ANOMALY_OPTS(...) CLAMP_OPTS(clamp_anomaly_opts, CLAMP_ANOMALY_DEFAULTS, __VA_ARGS__)

/* Anomaly mode, for the manual loop: looks at every op's result and gradients, which is slow, and
 * logs a warning for each op that makes a NaN or an infinity or is the first to read one. A
 * deliberate -infinity mask raises no alarm, nor does a 16-bit gradient that overflows while the
 * loss scale can still fall. CLAMP_ANOMALY=1 switches it on in clamp_open, and CLAMP_ANOMALY=stop
 * does so with `stop`; so does 1 if warnings are silenced. */
CLAMP_API bool clamp_anomaly_begin(clamp_context *ctx, const clamp_anomaly_opts *opts);
CLAMP_API void clamp_anomaly_end(clamp_context *ctx);

/* Does nothing. It is called for each anomaly from within the op's call, so a debugger's breakpoint
 * here shows the line of the program that is at fault. */
CLAMP_API void clamp_anomaly_breakpoint(const clamp_diagnosis *diagnosis);

CLAMP_END_DECLS

#endif
