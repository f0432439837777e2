/* The audit: what mixed precision does to a model on one batch, measured against fp32.
 * docs/audit.md says how to read it.
 *
 * The result structs are owned by the audit, and later versions add fields at their ends. */
#ifndef CLAMP_AUDIT_H
#define CLAMP_AUDIT_H

#include <clamp/trainer.h>

CLAMP_BEGIN_DECLS

#define CLAMP_EXPONENTS 255

/* A site's result, or the gradient of that. */
typedef struct clamp_audit_values {
    int64_t count;
    int64_t nans, infinities; /* in mixed precision, with no loss scale */
    int64_t fp32_non_finite;  /* how many of both there are in fp32, such as a mask's */
    double largest;           /* finite magnitude, in fp32 and with no loss scale */

    /* Gradients have these two at the audit's scale. For a matmul and its kin they cover the inputs
     * that it rounds, too. */
    double headroom; /* the factor left before `dtype` overflows; below 1 if it does */
    double flushed;  /* the share of fp32's non-zero values that are zero, from 0 to 1 */

    /* In fp32 and with no loss scale, [e] counts the magnitudes from 2^(e - 127) up to twice that.
     * [0] has all smaller ones but zero. There are CLAMP_EXPONENTS. */
    const int64_t *exponents;
    clamp_dtype dtype; /* that mixed precision stores them in */
    int reserved;
} clamp_audit_values;

typedef struct clamp_audit_site {
    const char *name, *op;
    const clamp_audit_values *result;
    const clamp_audit_values *gradient; /* NULL if none reaches it */
    const char *source;                 /* in an exported model, such as "model.py:12"; else "" */
} clamp_audit_site;

/* A gradient in mixed precision, taken at the audit's scale and then unscaled. NaN and infinity
 * show in its figures. */
typedef struct clamp_audit_gradient {
    const char *name; /* the parameter's */
    double norm, largest;
    double fp32_norm;
    double cosine;         /* to the fp32 gradient; 1 if both are zero, 0 if one is */
    double relative_error; /* |mixed - fp32| / |fp32| */

    /* The fp32 gradient is zero or mere rounding error, like that of a bias before batch norm, so
     * the two figures above mean nothing. */
    int is_noise;
    int disagrees; /* by more than the tolerance */
} clamp_audit_gradient;

typedef enum clamp_finding_kind {
    CLAMP_FINDING_NOT_FINITE,     /* the loss or a gradient is not, so the step would be skipped */
    CLAMP_FINDING_HIDDEN,         /* a NaN or an infinity that leaves the step finite */
    CLAMP_FINDING_FLUSHED,        /* 16 bits turn small values that matter into zero */
    CLAMP_FINDING_INACCURATE,     /* gradients are finite, but far from fp32's */
    CLAMP_FINDING_LOW_HEADROOM,   /* a 16-bit result is within a factor of 4 of overflowing */
    CLAMP_FINDING_NAN_IN_PYTORCH, /* only libclamp's rules survive this, not PyTorch's autocast */
} clamp_finding_kind;

/* Such as "low_headroom"; NULL for a number that is no kind. */
CLAMP_API const char *clamp_finding_name(clamp_finding_kind kind);

typedef struct clamp_audit_finding {
    const char *message;
    const char *where; /* a site; for CLAMP_FINDING_INACCURATE a parameter; or "" */
    clamp_finding_kind kind;
    clamp_cause cause; /* CLAMP_CAUSE_UNKNOWN where none applies */
} clamp_audit_finding;

/* How to run the batch at one precision, at the audit's level. It has been tried. */
typedef struct clamp_audit_plan {
    clamp_dtype precision;
    int works;               /* every site is as finite as in fp32, and no gradient disagrees */
    double scale;            /* to start from; 1 where a trainer uses none */
    double relative_error;   /* of all gradients together; NaN unless it works */
    const char *const *pins; /* to give CLAMP_RULE_FLOAT, besides the policy in force */
    int64_t pin_count;
} clamp_audit_plan;

typedef struct clamp_audit {
    const char *text; /* for people: several lines, each ending in a newline */
    const char *json; /* all of this struct, as one line of JSON */
    clamp_dtype precision;
    clamp_level level;
    double loss, fp32_loss;
    double scale; /* that gradients were measured at */

    /* The largest power of two that leaves the gradients and their norm finite: twice it does not.
     * 0 if none from 2^-24 up does. */
    double max_scale;

    const clamp_audit_finding *const *findings; /* none is a clean bill */
    int64_t finding_count;
    const clamp_audit_site *const *sites; /* that compute floats, in the order they run */
    int64_t site_count;
    const clamp_audit_gradient *const *gradients; /* of the parameters that get one */
    int64_t gradient_count;
    const clamp_audit_gradient *total; /* all of them as one vector, with the name "" */

    const clamp_audit_plan *const *plans; /* indexed by CLAMP_F32, CLAMP_F16 and CLAMP_BF16 */
    const clamp_audit_plan *recommended;  /* one of them; NULL if even fp32 fails */
    const char *advice;                   /* the recommendation in words */

    /* For an ONNX export: Python that keeps in fp32 each module that needs it under PyTorch's
     * autocast at `precision`. "" if none does, and for any other model. */
    const char *pytorch_fix;
} clamp_audit;

typedef struct clamp_audit_opts {
    size_t size;
    clamp_dtype precision; /* need not be the model's */
    clamp_level level;
    double scale;     /* to measure gradients at; 0 takes the one that it would recommend */
    double tolerance; /* the relative error allowed in each parameter's gradient */
} clamp_audit_opts;

#define CLAMP_AUDIT_DEFAULTS                                                                       \
    .size = sizeof(clamp_audit_opts), .precision = CLAMP_F16, .level = CLAMP_O1, .tolerance = 0.25
#define CLAMP_AUDIT_OPTS(...) CLAMP_OPTS(clamp_audit_opts, CLAMP_AUDIT_DEFAULTS, __VA_ARGS__)

/* Runs the batch some dozens of times, under the policy in force; the callback has the duties that
 * a trainer's has. Weights, accumulated gradients, running statistics, random numbers and the
 * policy are left as they were, so training goes on with the same bits. What it finds is no error.
 * NULL on failure. */
CLAMP_API const clamp_audit *clamp_audit_run(clamp_model *model, clamp_loss_fn *loss_fn, void *user,
                                             const clamp_audit_opts *opts);

/* Optional: clamp_close frees what is left. Sets *audit to NULL. */
CLAMP_API void clamp_audit_free(const clamp_audit **audit);

CLAMP_END_DECLS

#endif
