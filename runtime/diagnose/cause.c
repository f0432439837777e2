#include "diagnose/cause.h"

#include <string.h>

/* The operand whose zeros make an op, or its gradient, infinite. */
static const struct operand *singular_operand(const struct record *record)
{
    static const struct {
        const char *op, *role;
    } singular[] = {
        {"div", "b"}, {"log", "input"}, {"sqrt", "input"}, {"rsqrt", "input"}, {"pow", "a"},
    };
    for (size_t row = 0; row < COUNT_OF(singular); row++)
        for (int i = 0; i < record->operand_count; i++)
            if (strcmp(record->op->name, singular[row].op) == 0 &&
                strcmp(record->operands[i].role, singular[row].role) == 0)
                return &record->operands[i];
    return NULL;
}

/* Zeros that the same operand in fp32 lacks, or any zeros if there is no such run. */
static bool has_new_zeros(const struct record *record, int i, const struct trace *exact)
{
    const struct record *twin = exact ? trace_find(exact, record->site) : NULL;
    int64_t expected = twin && i < twin->operand_count ? twin->operands[i].values.zeros : 0;
    return dtype_is_float(record->operands[i].dtype) && record->operands[i].values.zeros > expected;
}

/* Records only ever lead to earlier ones, unless a site has run twice. */
static const struct record *earlier_producer(const struct record *record,
                                             const struct operand *operand)
{
    return operand->producer && operand->producer->index < record->index ? operand->producer : NULL;
}

/* Upstream from an operand with zeros, to the op that made them from inputs with none. */
static void trace_zeros(struct finding *finding, int operand, const struct trace *exact)
{
    const struct record *record = finding->record;
    finding->zeros = &record->operands[operand];
    for (record = earlier_producer(record, finding->zeros); record;) {
        const struct record *source = NULL;
        for (int i = 0; i < record->operand_count && !source; i++)
            if (has_new_zeros(record, i, exact))
                source = earlier_producer(record, &record->operands[i]);
        finding->origin = record;
        record = source;
    }
    if (exact && finding->origin)
        finding->origin_twin = trace_find(exact, finding->origin->site);
}

static struct finding blame(clamp_cause cause, const struct record *record, bool backward)
{
    return (struct finding){cause, record, backward, backward ? &record->bad_grad : &record->out};
}

static struct finding blame_with_zeros(clamp_cause cause, const struct record *record,
                                       bool backward)
{
    struct finding finding = blame(cause, record, backward);
    const struct operand *singular = singular_operand(record);
    if (singular && singular->values.zeros > 0)
        trace_zeros(&finding, (int)(singular - record->operands), NULL);
    return finding;
}

static struct finding blame_outsider(const struct record *reader, const struct operand *operand)
{
    return (struct finding){operand->is_parameter ? CLAMP_CAUSE_BAD_PARAMETER
                                                  : CLAMP_CAUSE_BAD_INPUT,
                            reader, false, operand};
}

/* Whether an operand's -infinities were put there on purpose: by a constant, or as a mask. */
static bool is_deliberate(const struct record *reader, const struct operand *operand)
{
    if (strcmp(operand->role, "mask") == 0)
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
        if (is_spoiled(&record->operands[i].values))
            return &record->operands[i];
    for (int i = 0; i < record->operand_count; i++) {
        const struct operand *operand = &record->operands[i];
        if (operand->values.minus_infinities > 0 && !is_deliberate(record, operand))
            return operand;
    }
    return NULL;
}

/* Upstream from the failure, so that a NaN which never mattered is not taken for its cause. */
struct finding find_fault(const struct trial *exact)
{
    const struct record *record = exact->loss_record;
    bool backward = record && non_finite_in(&record->out.values) == 0;
    if (backward)
        record = exact->blamed;
    if (!record)
        return (struct finding){CLAMP_CAUSE_UNKNOWN};

    for (const struct operand *bad; (bad = bad_operand(record)); backward = false) {
        if (!bad->producer)
            return blame_outsider(record, bad);
        if (!earlier_producer(record, bad))
            break;
        record = bad->producer;
    }
    return blame_with_zeros(CLAMP_CAUSE_FAILS_IN_FP32, record, backward);
}

bool outgrows_its_type(const struct record *record, const struct record *twin)
{
    double limit = dtype_overflow_limit(dtype_is_float(record->dtype) ? record->dtype : CLAMP_F32);
    bool outgrows = largest_in(&twin->out.values) >= limit;
    for (int i = 0;
         i < twin->operand_count && i < record->operand_count && record->op->policy == OP_PRODUCT;
         i++)
        outgrows |= record->operands[i].has_a_say && largest_in(&twin->operands[i].values) >= limit;
    return outgrows;
}

struct finding find_precision_fault(const struct trial *mixed, const struct trial *exact)
{
    const struct record *diverged = first_divergence(mixed, exact);
    const struct record *record = diverged ? diverged : mixed->blamed;
    const struct record *twin = record ? trace_find(&exact->trace, record->site) : NULL;
    if (!twin)
        return (struct finding){CLAMP_CAUSE_UNKNOWN};

    struct finding finding = blame(
        diverged ? CLAMP_CAUSE_FORWARD_OVERFLOW : CLAMP_CAUSE_BACKWARD_OVERFLOW, record, !diverged);
    finding.twin = twin;
    const struct operand *singular = singular_operand(record);
    for (int i = 0; i < record->operand_count; i++) {
        /* Any op may have a division inside it, but only NaN or a known one is evidence of that. */
        bool suspect = singular
                           ? singular == &record->operands[i]
                           : finding.culprit->values.nans > 0 && !outgrows_its_type(record, twin);
        if (suspect && has_new_zeros(record, i, &exact->trace)) {
            finding.cause = CLAMP_CAUSE_UNDERFLOW;
            trace_zeros(&finding, i, &exact->trace);
            break;
        }
    }
    return finding;
}

struct finding find_anomaly(const struct record *record, bool backward)
{
    const struct finding nothing = {CLAMP_CAUSE_UNKNOWN};
    bool reads_minus_infinity = record->masks;
    for (int i = 0; i < record->operand_count; i++) {
        const struct operand *operand = &record->operands[i];
        if (is_spoiled(&operand->values))
            return operand->producer || backward ? nothing : blame_outsider(record, operand);
        reads_minus_infinity |= operand->values.minus_infinities > 0;
    }

    const struct summary *out = &record->out.values;
    bool faulty = backward
                      ? record->spoiled_a_grad && !is_spoiled(out)
                      : is_spoiled(out) || (out->minus_infinities > 0 && !reads_minus_infinity);
    if (!faulty)
        return nothing;
    const struct operand *bad = bad_operand(record);
    if (bad && !bad->producer)
        return blame_outsider(record, bad);
    return blame_with_zeros(CLAMP_CAUSE_UNKNOWN, record, backward);
}
