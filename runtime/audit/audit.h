/* The audit inside the library. measurement.c measures, and the other files read the results. */
#ifndef AUDIT_AUDIT_H
#define AUDIT_AUDIT_H

#include "probe/pin_search.h"

#include <clamp/audit.h>

enum { PLAN_COUNT = 3 }; /* fp32, fp16 and bf16, each at the index of its type */

enum { FINDING_KINDS = CLAMP_FINDING_NAN_IN_PYTORCH + 1 };

#define PYTORCH_FIX_HEADING "In PyTorch, run this once the model is built:"

/* Rounding alone makes fewer new zeros than this, in a difference or before a ReLU. */
#define NOTABLE_SHARE 0.02

/* Counted. It lives no longer than its context, whose names it points to. */
struct audit {
    struct object object;
    struct handle handle;
    clamp_context *ctx;
    clamp_audit public;
    const clamp_audit_finding **findings;
    int findings_of_kind[FINDING_KINDS];
    void **blocks; /* all that `public` points to */
    size_t block_count, block_capacity;
};

static inline struct audit *audit_of(const clamp_audit *public)
{
    return (struct audit *)((const char *)public - offsetof(struct audit, public));
}

/* Hands a block from the host's heap to the audit, and returns it. NULL on failure. */
void *audit_own(struct audit *audit, void *block);
#define AUDIT_NEW(audit, type, count)                                                              \
    audit_own(audit, host_alloc((audit)->ctx, count, sizeof(type)))

/* ---- measurement.c ---- */

/* The batch in fp32, which all else is measured against. */
struct reference {
    struct batch batch; /* at the audit's level */
    double tolerance;
    struct rerun fp32; /* probed, with its gradients */
    bool *is_noise;    /* for each parameter */
    double norm;       /* of all gradients */
};

struct reference reference_new(const struct batch *batch, double tolerance);
void reference_free(struct reference *reference);

/* The batch at one precision, with some pins. */
struct measurement {
    clamp_dtype precision;
    struct rerun unscaled, scaled; /* both probed */
    double max_scale, scale;
    clamp_audit_gradient *gradients; /* for each parameter; no name if it gets none */
    clamp_audit_gradient total;      /* `disagrees` if any does */
};

/* A scale of 0 asks for the one to recommend. Free it whether or not the context has failed. */
struct measurement measure(const struct reference *reference, clamp_dtype precision,
                           struct pins pins, double scale);
void measurement_free(struct measurement *measurement);

/* Whether the gradients alone agree with fp32's, which is much less work than a measurement. */
bool gradients_agree(const struct reference *reference, const struct batch *batch, struct pins pins,
                     double scale);

/* ---- sites.c ---- */

void audit_list_sites(struct audit *audit, const struct reference *reference,
                      const struct measurement *measurement);

/* `in_fp32` is the same site in fp32. As in clamp_audit_values. */
double result_headroom(const struct record *record, const struct record *in_fp32);
double result_flushed(const struct record *record, const struct record *in_fp32);
double share_flushed(const struct summary *mixed, const struct summary *fp32);

/* Not if its largest value is one of its constants, such as a mask's, which no batch can raise. */
bool nearly_overflows(const struct record *record, const struct record *in_fp32);

/* ---- Each of these needs those before it ---- */

void audit_list_findings(struct audit *audit, const struct reference *reference,
                         const struct measurement *measurement);

/* Only the first few of a kind are kept. A site's source is added to the message. */
void audit_add_finding(struct audit *audit, clamp_finding_kind kind, clamp_cause cause,
                       const char *where, const struct text *message);

/* `known` is a measurement with no pins at its recommended scale, to save running it again; or
 * NULL. */
void audit_make_plans(struct audit *audit, const struct reference *reference,
                      const struct measurement *known);

/* Adds findings, and writes the fix. */
void audit_try_pytorch(struct audit *audit, const struct reference *reference);

void audit_write_advice(struct audit *audit);
void audit_write_json(struct audit *owner);
void audit_write_text(struct audit *owner);

/* A loss scale as people read it: 1024, or 2^120. Valid to the end of the enclosing block. */
#define SCALE_TEXT(scale) scale_text(scale, (char[SCALE_TEXT_SIZE]){0})
enum { SCALE_TEXT_SIZE = 32 };
const char *scale_text(double scale, char *buffer);

/* Whether mixed precision has non-finite values here; NULL has none. */
static inline bool has_non_finite(const clamp_audit_values *values)
{
    return values && values->nans + values->infinities > 0;
}

#endif
