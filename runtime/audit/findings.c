/* What in a measurement deserves attention, in words. A healthy network flushes a few values and
 * rounds all of them, so a figure is a finding only with evidence that it does harm. */
#include "audit/audit.h"
#include "diagnose/explain.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_OF_A_KIND = 10 };

struct review {
    struct audit *audit;
    const struct reference *reference;
    const struct measurement *measurement;
};

const char *clamp_finding_name(clamp_finding_kind kind)
{
    static const char *const names[FINDING_KINDS] = {
        "not_finite", "hidden", "flushed", "inaccurate", "low_headroom", "nan_in_pytorch"};
    return (size_t)kind < COUNT_OF(names) ? names[kind] : NULL;
}

void audit_add_finding(struct audit *audit, clamp_finding_kind kind, clamp_cause cause,
                       const char *where, const struct text *message)
{
    if (audit->findings_of_kind[kind]++ >= MAX_OF_A_KIND)
        return;
    clamp_audit_finding *finding = AUDIT_NEW(audit, clamp_audit_finding, 1);
    if (!finding)
        return;
    const char *source = site_source(audit->ctx, name_find(audit->ctx, where));
    struct text placed = *message;
    if (!strstr(placed.chars, source))
        text_add(&placed, " The op is at %s.", source);
    *finding = (clamp_audit_finding){audit_own(audit, host_string(audit->ctx, placed.chars)), where,
                                     kind, cause};
    audit->findings[audit->public.finding_count++] = finding;
}

static const char *site_of(const struct review *review, const struct record *record)
{
    return record ? name_string(review->audit->ctx, record->site) : "";
}

static const struct record *in_fp32_of(const struct review *review, const struct record *record)
{
    return trace_find(&review->reference->fp32.trace, record->site);
}

/* ---- NaN and infinity ---- */

static bool reads(const struct record *reader, const struct record *source)
{
    for (int i = 0; i < reader->operand_count; i++)
        if (reader->operands[i].producer == source)
            return true;
    return false;
}

/* Downstream to the op that makes them finite again; NULL if none does. */
static const struct record *hider_of(const struct trace *trace, const struct record *record)
{
    for (size_t i = record->index + 1; i < trace->count; i++) {
        if (!reads(trace->records[i], record))
            continue;
        record = trace->records[i];
        if (non_finite_in(&record->out.values) == 0)
            return record;
    }
    return NULL;
}

static void add_fault(struct review *review, const struct rerun *rerun, struct finding finding)
{
    struct text message = {0};
    const struct record *hider =
        finding.record && !finding.backward ? hider_of(&rerun->trace, finding.record) : NULL;
    incident_describe(review->audit->ctx, &(struct incident){.finding = finding, .lowest_scale = 1},
                      &message);
    if (rerun->finite && hider)
        text_add(&message, " %s hides it, so the step looks healthy.", site_of(review, hider));
    else if (rerun->finite)
        text_add(&message, " The step is finite all the same.");
    audit_add_finding(review->audit,
                      rerun->finite ? CLAMP_FINDING_HIDDEN : CLAMP_FINDING_NOT_FINITE,
                      finding.cause, site_of(review, finding.record), &message);
}

/* It overflows on inputs that fit, or that come from outside. */
static bool is_origin_of_overflow(const struct record *record, const struct record *in_fp32)
{
    if (!in_fp32 || !computes_in_16_bits(record) || value_beyond_type(record, in_fp32) == 0)
        return false;
    for (int i = 0; i < in_fp32->operand_count; i++) {
        const struct operand *operand = &in_fp32->operands[i];
        if (operand->producer &&
            largest_in(&operand->values) >= dtype_overflow_limit(record->dtype))
            return false;
    }
    return true;
}

static int largest_first(const void *a, const void *b)
{
    const struct finding *left = a, *right = b;
    if (left->too_large != right->too_large)
        return left->too_large < right->too_large ? 1 : -1;
    return (left->record->index > right->record->index) -
           (left->record->index < right->record->index);
}

/* The first fault spoils all that follows it, so later ones are read from the ranges in fp32. */
static void find_origins(struct review *review, struct finding first)
{
    const struct rerun *mixed = &review->measurement->unscaled;
    struct finding *found = host_alloc(review->audit->ctx, mixed->trace.count + 1, sizeof *found);
    size_t count = 0;
    for (size_t i = 0; found && i < mixed->trace.count; i++) {
        const struct record *record = mixed->trace.records[i],
                            *in_fp32 = in_fp32_of(review, record);
        const struct finding finding = record == first.record ? first
                                       : is_origin_of_overflow(record, in_fp32)
                                           ? find_overflow(record, in_fp32)
                                           : find_anomaly(record, false);
        if (finding.record)
            found[count++] = finding;
    }
    if (count > 0)
        qsort(found, count, sizeof *found, largest_first);
    bool first_leads = first.record && first.too_large == 0;
    if (first_leads)
        add_fault(review, mixed, first);
    for (size_t i = 0; i < count; i++)
        if (!first_leads || found[i].record != first.record)
            add_fault(review, mixed, found[i]);
    free(found);
}

static void find_faults(struct review *review)
{
    const struct rerun *fp32 = &review->reference->fp32, *mixed = &review->measurement->unscaled;
    if (!fp32->finite) {
        add_fault(review, fp32, find_fault(fp32));
        return;
    }
    struct finding first = {0};
    if (!mixed->finite || mixed->flags.forward || first_divergence(mixed, fp32))
        first = find_precision_fault(mixed, fp32);
    if (!first.record && !mixed->finite)
        add_fault(review, mixed, first);
    find_origins(review, first);
}

static void check_scale(struct review *review)
{
    const struct measurement *measurement = review->measurement;
    if (!measurement->unscaled.finite ||
        (measurement->scaled.finite && measurement->scale < 2 * measurement->max_scale))
        return;
    struct text message = {0};
    text_add(&message, "The gradients overflow at a loss scale of %s. They are finite up to %s.",
             SCALE_TEXT(measurement->scale), SCALE_TEXT(measurement->max_scale));
    audit_add_finding(review->audit, CLAMP_FINDING_NOT_FINITE, CLAMP_CAUSE_SCALE_TOO_HIGH,
                      site_of(review, measurement->scaled.blamed), &message);
}

/* ---- Values that become zero ---- */

static bool inherits_zeros(const struct record *record, const struct record *in_fp32)
{
    for (int i = 0; i < record->operand_count && i < in_fp32->operand_count; i++)
        if (record->operands[i].producer &&
            share_flushed(&record->operands[i].values, &in_fp32->operands[i].values) >=
                NOTABLE_SHARE)
            return true;
    return false;
}

/* A tensor that vanishes whole, such as an epsilon, matters even if this batch does without it. */
static void find_flushed_results(struct review *review)
{
    const struct measurement *measurement = review->measurement;
    bool harm = (measurement->total.disagrees && measurement->scaled.finite) ||
                !measurement->unscaled.finite ||
                first_divergence(&measurement->unscaled, &review->reference->fp32);
    for (size_t i = 0; i < measurement->unscaled.trace.count; i++) {
        const struct record *record = measurement->unscaled.trace.records[i];
        const struct record *in_fp32 = in_fp32_of(review, record);
        if (!in_fp32 || !computes_in_16_bits(record) || inherits_zeros(record, in_fp32))
            continue;
        double share = result_flushed(record, in_fp32);
        if (share < (harm ? NOTABLE_SHARE : 1))
            continue;
        struct text message = {0};
        text_add(&message,
                 "%s loses %.3g%% of its non-zero values in %s: they become zero, where fp32 keeps "
                 "them. If they are an epsilon, it guards nothing. Compute them in fp32, or make "
                 "them larger.",
                 site_of(review, record), 100 * share, clamp_dtype_name(record->dtype));
        audit_add_finding(review->audit, CLAMP_FINDING_FLUSHED, CLAMP_CAUSE_UNDERFLOW,
                          site_of(review, record), &message);
    }
}

/* Backward runs last to first, so that is where the loss of a gradient begins. */
static void find_flushed_gradient(struct review *review)
{
    const struct measurement *measurement = review->measurement;
    for (size_t i = measurement->scaled.trace.count; i-- > 0;) {
        const struct record *record = measurement->scaled.trace.records[i];
        const struct record *in_fp32 = in_fp32_of(review, record);
        if (!in_fp32 || !in_fp32->has_grad || !record->has_grad || !computes_in_16_bits(record))
            continue;
        double share = share_flushed(&record->grad.values, &in_fp32->grad.values);
        if (share < review->reference->tolerance)
            continue;
        struct text message = {0};
        text_add(&message,
                 "The gradient of %s loses %.3g%% of its non-zero values in %s, at a loss scale of "
                 "%s. Scales up to %s do not overflow.",
                 site_of(review, record), 100 * share, clamp_dtype_name(record->grad.dtype),
                 SCALE_TEXT(measurement->scale), SCALE_TEXT(measurement->max_scale));
        audit_add_finding(review->audit, CLAMP_FINDING_FLUSHED, CLAMP_CAUSE_UNDERFLOW,
                          site_of(review, record), &message);
        return;
    }
}

/* ---- Finite, but wrong or nearly too large ---- */

static void find_worst_gradient(struct review *review)
{
    const clamp_audit *audit = &review->audit->public;
    const clamp_audit_gradient *worst = NULL;
    int64_t count = 0;
    for (int64_t i = 0; i < audit->gradient_count; i++) {
        const clamp_audit_gradient *gradient = audit->gradients[i];
        count += gradient->disagrees;
        if (gradient->disagrees && (!worst || gradient->relative_error > worst->relative_error))
            worst = gradient;
    }
    if (!worst)
        return;
    struct text message = {0};
    text_add(&message,
             "The gradient of %s is finite but far from fp32's: norm %.3g against %.3g, cosine "
             "%.3f. Of %lld parameters, %lld %s off by more than %.3g%%.",
             worst->name, worst->norm, worst->fp32_norm, worst->cosine,
             (long long)audit->gradient_count, (long long)count, count == 1 ? "is" : "are",
             100 * review->reference->tolerance);
    audit_add_finding(review->audit, CLAMP_FINDING_INACCURATE, CLAMP_CAUSE_UNKNOWN, worst->name,
                      &message);
}

static void find_low_headroom(struct review *review)
{
    const struct trace *trace = &review->measurement->unscaled.trace;
    const struct record *worst = NULL;
    double least = INFINITY;
    for (size_t i = 0; i < trace->count; i++) {
        const struct record *record = trace->records[i], *in_fp32 = in_fp32_of(review, record);
        if (in_fp32 && nearly_overflows(record, in_fp32) &&
            result_headroom(record, in_fp32) < least) {
            worst = record;
            least = result_headroom(record, in_fp32);
        }
    }
    if (!worst)
        return;
    struct text message = {0};
    text_add(&message,
             "%s reaches %.0f%% of the largest %s number. Another batch, or larger weights, may "
             "overflow it.",
             site_of(review, worst), 100 / least, clamp_dtype_name(worst->dtype));
    audit_add_finding(review->audit, CLAMP_FINDING_LOW_HEADROOM, CLAMP_CAUSE_UNKNOWN,
                      site_of(review, worst), &message);
}

/* ---- What only libclamp's rules survive ---- */

static void find_masked_lines(struct review *review)
{
    const struct trace *trace = &review->reference->fp32.trace;
    for (size_t i = 0; i < trace->count; i++) {
        const struct operand *maxima = &trace->records[i]->line_maxima;
        if (!maxima->role)
            continue;
        const char *site = site_of(review, trace->records[i]);
        int64_t lines =
            maxima->dtype == CLAMP_U8 ? maxima->values.zeros : maxima->values.minus_infinities;
        struct text message = {0};
        if (lines > 0)
            text_add(&message,
                     "%s has %lld of %lld lines that are wholly masked. libclamp gives them no "
                     "weight, but PyTorch's softmax would give NaN there. In PyTorch, leave one "
                     "place of each line unmasked.",
                     site, (long long)lines, (long long)maxima->values.count);
        else if (review->audit->public.precision == CLAMP_F16 &&
                 maxima->values.min <= -dtype_overflow_limit(CLAMP_F16))
            text_add(&message,
                     "%s has a line that is wholly masked with %.3g. libclamp keeps that in fp32, "
                     "but added in fp16 it is -infinity, and PyTorch would give NaN there. In "
                     "PyTorch, add the mask in fp32, or leave one place of each line unmasked.",
                     site, maxima->values.min);
        else
            continue;
        audit_add_finding(review->audit, CLAMP_FINDING_NAN_IN_PYTORCH, CLAMP_CAUSE_UNKNOWN, site,
                          &message);
    }
}

void audit_list_findings(struct audit *audit, const struct reference *reference,
                         const struct measurement *measurement)
{
    struct review review = {audit, reference, measurement};
    audit->findings =
        AUDIT_NEW(audit, clamp_audit_finding *, (size_t)FINDING_KINDS * MAX_OF_A_KIND);
    audit->public.findings = audit->findings;
    if (!clamp_ok(audit->ctx))
        return;
    find_faults(&review);
    if (!reference->fp32.finite)
        return;
    check_scale(&review);
    find_flushed_results(&review);
    if (measurement->scaled.finite && measurement->total.disagrees) {
        if (audit->public.finding_count == 0)
            find_flushed_gradient(&review);
        find_worst_gradient(&review);
    }
    find_low_headroom(&review);
    find_masked_lines(&review);
}
