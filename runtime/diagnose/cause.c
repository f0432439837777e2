#include "diagnose/cause.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

static const double LARGE_INPUT = 100;

/* The operand with a restricted domain, if there is one. Each such op behaves as a power of it, and
 * this gives the lowest: a logarithm counts as a power just below 0. */
static const struct operand *base_of(const struct record *record, double *power)
{
    static const double powers[] = {
        [DOMAIN_DIVISOR] = -1, [DOMAIN_POSITIVE] = -DBL_MIN, [DOMAIN_NOT_NEGATIVE] = 0.5};
    *power = 1;
    for (int i = 0; i < record->operand_count; i++) {
        const struct operand *base = &record->operands[i];
        if (base->domain == DOMAIN_ALL)
            continue;
        *power = base->domain != DOMAIN_BASE     ? powers[base->domain]
                 : i + 1 < record->operand_count ? base[1].values.min
                                                 : record->constants[i + 1];
        return base;
    }
    return NULL;
}

/* The operand whose negative values explain a NaN in the result. */
static const struct operand *negative_operand(const struct record *record)
{
    double power;
    const struct operand *base = base_of(record, &power);
    bool explains = base && power != trunc(power) && base->values.min < 0;
    return explains && record->out.values.nans > 0 ? base : NULL;
}

/* The operand whose zeros would make the op, or its gradient, infinite. */
static const struct operand *singular_operand(const struct record *record, bool backward)
{
    double power;
    const struct operand *base = base_of(record, &power);
    return power < (backward ? 1 : 0) && !negative_operand(record) ? base : NULL;
}

/* Zeros that the same operand in fp32 lacks, or any zeros if there is no such run. */
static bool has_new_zeros(const struct record *record, int i, const struct trace *fp32)
{
    const struct record *in_fp32 = fp32 ? trace_find(fp32, record->site) : NULL;
    int64_t expected =
        in_fp32 && i < in_fp32->operand_count ? in_fp32->operands[i].values.zeros : 0;
    return dtype_is_float(record->operands[i].dtype) && record->operands[i].values.zeros > expected;
}

/* Records only ever lead to earlier ones, unless a site has run twice. */
static const struct record *earlier_producer(const struct record *record,
                                             const struct operand *operand)
{
    return operand->producer && operand->producer->index < record->index ? operand->producer : NULL;
}

static double share_of_zeros(const struct operand *operand)
{
    return (double)operand->values.zeros / (double)max64(operand->values.count, 1);
}

/* The operand that explains the zeros in a result; NULL if the op made most of them itself. A sum
 * passes a zero on only if both terms have it, and a product if either does. */
static const struct operand *source_of_zeros(const struct record *record, const struct trace *fp32)
{
    const struct operand *source = NULL;
    bool is_sum = record->op->zeros == ZEROS_FROM_ALL_INPUTS;
    double most = share_of_zeros(&record->out) / (is_sum ? 1 : 2);
    for (int i = 0; i < record->operand_count && record->op->zeros != ZEROS_FROM_UNDERFLOW; i++) {
        const struct operand *operand = &record->operands[i];
        if (has_new_zeros(record, i, fp32) && earlier_producer(record, operand) &&
            share_of_zeros(operand) >= most) {
            source = operand;
            most = share_of_zeros(operand);
        }
    }
    return source;
}

/* Upstream from an operand with zeros, to the op that made them from inputs with none. */
static void trace_zeros(struct finding *finding, const struct operand *zeros,
                        const struct trace *fp32)
{
    finding->zeros = zeros;
    finding->origin = earlier_producer(finding->record, zeros);
    while (finding->origin && (zeros = source_of_zeros(finding->origin, fp32)))
        finding->origin = zeros->producer;
    if (fp32 && finding->origin)
        finding->origin_in_fp32 = trace_find(fp32, finding->origin->site);
}

static struct finding blame(clamp_cause cause, const struct record *record, bool backward)
{
    const struct operand *gradient = record->made_bad_grad ? &record->bad_grad : &record->grad;
    return (struct finding){cause, record, backward, backward ? gradient : &record->out,
                            .negatives = negative_operand(record)};
}

static struct finding blame_with_zeros(clamp_cause cause, const struct record *record,
                                       bool backward)
{
    struct finding finding = blame(cause, record, backward);
    const struct operand *singular = singular_operand(record, backward);
    if (singular && singular->values.zeros > 0)
        trace_zeros(&finding, singular, NULL);
    return finding;
}

static struct finding blame_external(const struct record *reader, const struct operand *operand)
{
    return (struct finding){operand->is_parameter ? CLAMP_CAUSE_BAD_PARAMETER
                                                  : CLAMP_CAUSE_BAD_INPUT,
                            reader, false, operand};
}

/* Whether an operand's -infinities were put there on purpose: by a constant, or as a mask. */
static bool is_deliberate(const struct record *reader, const struct operand *operand)
{
    if (operand->flags & IN_MASK)
        return true;
    const struct record *record = earlier_producer(reader, operand);
    if (!record || record->masks)
        return record;
    for (int i = 0; i < record->operand_count; i++)
        if (record->operands[i].values.minus_infinities > 0)
            return is_deliberate(record, &record->operands[i]);
    return false;
}

/* The operand that brought the trouble in, if any did: NaN and +infinity come first. */
static const struct operand *bad_operand(const struct record *record)
{
    for (int i = 0; i < record->operand_count; i++)
        if (has_nan_or_plus_infinity(&record->operands[i].values))
            return &record->operands[i];
    for (int i = 0; i < record->operand_count; i++) {
        const struct operand *operand = &record->operands[i];
        if (operand->values.minus_infinities > 0 && !is_deliberate(record, operand))
            return operand;
    }
    return NULL;
}

/* The first op downstream of `source` that selects among values made from it. */
static const struct record *find_selector(const struct trace *trace, const struct record *source)
{
    bool *reached = host_alloc(trace->ctx, trace->count, sizeof *reached);
    const struct record *selector = NULL;
    for (size_t i = source->index; reached && i < trace->count && !selector; i++) {
        const struct record *record = trace->records[i];
        reached[i] = record == source;
        for (int k = 0; k < record->operand_count; k++) {
            const struct operand *operand = &record->operands[k];
            reached[i] |= operand->producer && reached[operand->producer->index] &&
                          !(operand->flags & IN_MASK);
        }
        if (reached[i] && record != source && record->op->selects)
            selector = record;
    }
    free(reached);
    return selector;
}

/* Upstream from the failure, so that a NaN which never mattered is not taken for its cause. */
struct finding find_fault(const struct rerun *fp32)
{
    const struct record *record = fp32->loss_record;
    bool backward = record && non_finite_in(&record->out.values) == 0;
    if (backward)
        record = fp32->blamed;
    if (!record)
        return (struct finding){CLAMP_CAUSE_UNKNOWN};

    /* The NaN of a branch that was not taken is its zero gradient times an infinite slope. */
    bool from_zero_gradient =
        backward && record->bad_grad.values.nans > 0 && record->grad.values.zeros > 0;
    for (const struct operand *bad; (bad = bad_operand(record)); backward = false) {
        if (!bad->producer)
            return blame_external(record, bad);
        if (!earlier_producer(record, bad))
            break;
        record = bad->producer;
    }
    struct finding finding = blame_with_zeros(CLAMP_CAUSE_FAILS_IN_FP32, record, backward);
    finding.selector = from_zero_gradient ? find_selector(&fp32->trace, record) : NULL;
    return finding;
}

struct finding find_overflow(const struct record *record, const struct record *in_fp32)
{
    return (struct finding){CLAMP_CAUSE_FORWARD_OVERFLOW,      record, false, &record->out, in_fp32,
                            value_beyond_type(record, in_fp32)};
}

static const struct record *first_forward_fault(const struct rerun *mixed, const struct rerun *fp32)
{
    const struct record *diverged = first_divergence(mixed, fp32);
    const struct record *flagged = trace_find(&mixed->trace, mixed->flags.forward);
    return flagged && (!diverged || flagged->index < diverged->index) ? flagged : diverged;
}

struct finding find_precision_fault(const struct rerun *mixed, const struct rerun *fp32)
{
    const struct record *diverged = first_forward_fault(mixed, fp32);
    const struct record *record = diverged ? diverged
                                  : mixed->blamed
                                      ? mixed->blamed
                                      : trace_find(&mixed->trace, mixed->flags.backward);
    if (!record)
        return (struct finding){CLAMP_CAUSE_UNKNOWN};
    const struct record *in_fp32 = trace_find(&fp32->trace, record->site);

    struct finding finding = blame(
        diverged ? CLAMP_CAUSE_FORWARD_OVERFLOW : CLAMP_CAUSE_BACKWARD_OVERFLOW, record, !diverged);
    finding.in_fp32 = in_fp32;
    finding.only_in_16_bits = !in_fp32;
    if (!in_fp32)
        return finding;
    const struct operand *singular = singular_operand(record, finding.backward);
    /* A norm, for one, has a division inside it. NaN is the evidence of that. */
    bool divides_inside = record->op->policy != OP_PRODUCT && !finding.negatives &&
                          finding.culprit->values.nans > 0 &&
                          value_beyond_type(record, in_fp32) == 0;
    for (int i = 0; i < record->operand_count; i++) {
        bool suspect = singular ? singular == &record->operands[i] : divides_inside;
        if (suspect && has_new_zeros(record, i, &fp32->trace)) {
            trace_zeros(&finding, &record->operands[i], &fp32->trace);
            bool cancels = finding.origin && finding.origin->op->zeros == ZEROS_FROM_ALL_INPUTS;
            finding.cause = cancels ? CLAMP_CAUSE_ROUNDING : CLAMP_CAUSE_UNDERFLOW;
            return finding;
        }
    }
    finding.too_large = diverged ? value_beyond_type(record, in_fp32) : 0;
    if (diverged && finding.too_large == 0 && record->site != mixed->flags.forward)
        finding.cause = CLAMP_CAUSE_ROUNDING;
    return finding;
}

bool is_large_activation(const struct operand *operand)
{
    return !(operand->flags & (IN_LABELS | IN_MASK)) && largest_in(&operand->values) >= LARGE_INPUT;
}

bool has_large_input(const struct trace *trace)
{
    for (size_t i = 0; i < trace->count; i++) {
        for (int k = 0; k < trace->records[i]->operand_count; k++) {
            const struct operand *operand = &trace->records[i]->operands[k];
            if (!operand->producer && !operand->is_parameter && dtype_is_float(operand->dtype) &&
                is_large_activation(operand))
                return true;
        }
    }
    return false;
}

struct finding find_anomaly(const struct record *record, bool backward)
{
    const struct finding nothing = {CLAMP_CAUSE_UNKNOWN};
    bool reads_minus_infinity = record->masks;
    for (int i = 0; i < record->operand_count; i++) {
        const struct operand *operand = &record->operands[i];
        if (has_nan_or_plus_infinity(&operand->values))
            return operand->producer || backward ? nothing : blame_external(record, operand);
        reads_minus_infinity |= operand->values.minus_infinities > 0;
    }

    const struct summary *out = &record->out.values;
    bool faulty = backward ? record->made_bad_grad && !has_nan_or_plus_infinity(out)
                           : has_nan_or_plus_infinity(out) ||
                                 (out->minus_infinities > 0 && !reads_minus_infinity);
    if (!faulty)
        return nothing;
    const struct operand *bad = bad_operand(record);
    if (bad) /* a -infinity that no mask explains */
        return bad->producer ? nothing : blame_external(record, bad);
    return blame_with_zeros(CLAMP_CAUSE_UNKNOWN, record, backward);
}
