/* Each site's values against the range of the type that they are stored in. */
#include "audit/audit.h"

#include <math.h>

_Static_assert(CLAMP_EXPONENTS == EXPONENTS, "the public histogram is the probe's");

static bool computes_floats(const struct record *record)
{
    return record->op->policy != OP_VIEW && dtype_is_float(record->dtype);
}

bool computes_in_16_bits(const struct record *record)
{
    return computes_floats(record) && dtype_is_16_bit(record->dtype);
}

double share_flushed(const struct summary *mixed, const struct summary *exact)
{
    int64_t lost = mixed->zeros - exact->zeros, had = exact->count - exact->zeros;
    return lost > 0 && had > 0 ? (double)min64(lost, had) / (double)had : 0;
}

/* For values that are rounded where no probe sees them. */
static double share_too_small(const struct summary *exact, clamp_dtype dtype)
{
    int64_t lost = 0;
    for (int e = 0; e < ilogb(dtype_underflow_limit(dtype)) + 127; e++)
        lost += exact->exponents[e];
    return lost > 0 ? (double)lost / (double)(exact->count - exact->zeros) : 0;
}

static bool is_rounded(const struct record *record, const struct operand *operand)
{
    return record->op->policy == OP_PRODUCT && operand->has_a_say;
}

static double headroom_of(double largest, clamp_dtype dtype)
{
    return largest > 0 ? dtype_overflow_limit(dtype) / largest : INFINITY;
}

double result_headroom(const struct record *record, const struct record *twin)
{
    double largest = largest_in(&twin->out.values);
    for (int i = 0; i < twin->operand_count; i++)
        if (is_rounded(record, &twin->operands[i]))
            largest = fmax(largest, largest_in(&twin->operands[i].values));
    return headroom_of(largest, record->dtype);
}

bool nearly_overflows(const struct record *record, const struct record *twin)
{
    for (int i = 0; i < MAX_CONSTANTS; i++)
        if (fabs(record->constants[i]) == largest_in(&twin->out.values))
            return false;
    double headroom = result_headroom(record, twin);
    return computes_in_16_bits(record) && headroom > 1 && headroom < SAFE_HEADROOM &&
           non_finite_in(&record->out.values) <= non_finite_in(&twin->out.values);
}

double result_flushed(const struct record *record, const struct record *twin)
{
    double share = share_flushed(&record->out.values, &twin->out.values);
    for (int i = 0; i < twin->operand_count; i++)
        if (is_rounded(record, &twin->operands[i]))
            share = fmax(share, share_too_small(&twin->operands[i].values, record->dtype));
    return share;
}

struct site_storage {
    clamp_audit_site site;
    struct values_storage {
        clamp_audit_values values;
        int64_t exponents[EXPONENTS];
    } result, gradient;
};

static const clamp_audit_values *describe(struct values_storage *to, const struct operand *mixed,
                                          const struct summary *exact, double headroom,
                                          double flushed)
{
    for (int e = 0; e < EXPONENTS; e++)
        to->exponents[e] = exact->exponents[e];
    to->values = (clamp_audit_values){
        .count = mixed->values.count,
        .nans = mixed->values.nans,
        .infinities = mixed->values.plus_infinities + mixed->values.minus_infinities,
        .fp32_non_finite = non_finite_in(exact),
        .largest = largest_in(exact),
        .headroom = exact->plus_infinities > 0 ? 0 : headroom,
        .flushed = flushed,
        .exponents = to->exponents,
        .dtype = mixed->dtype,
    };
    return &to->values;
}

static void describe_site(struct site_storage *to, const struct record *record,
                          const struct reference *reference, const struct exam *exam)
{
    /* A callback that branches on values may not run a site in fp32. It is then its own twin. */
    const struct record *twin = trace_find(&reference->exact.trace, record->site);
    const struct record *scaled = trace_find(&exam->scaled.trace, record->site);
    twin = twin ? twin : record;
    to->site.name = name_string(reference->subject.model->ctx, record->site);
    to->site.op = record->op->name;
    to->site.result = describe(&to->result, &record->out, &twin->out.values,
                               result_headroom(record, twin), result_flushed(record, twin));
    if (!record->has_grad || !twin->has_grad || !scaled || !scaled->has_grad)
        return;
    const struct summary *exact = &twin->grad.values;
    to->site.gradient = describe(&to->gradient, &record->grad, exact,
                                 headroom_of(largest_in(exact) * exam->scale, record->grad.dtype),
                                 share_flushed(&scaled->grad.values, exact));
}

void audit_list_sites(struct audit *audit, const struct reference *reference,
                      const struct exam *exam)
{
    const struct trace *trace = &exam->unscaled.trace;
    struct site_storage *storage = AUDIT_NEW(audit, struct site_storage, trace->count);
    const clamp_audit_site **sites = AUDIT_NEW(audit, clamp_audit_site *, trace->count);
    for (size_t i = 0; i < trace->count && storage && sites; i++) {
        if (computes_floats(trace->records[i])) {
            describe_site(&storage[i], trace->records[i], reference, exam);
            sites[audit->public.site_count++] = &storage[i].site;
        }
    }
    audit->public.sites = sites;
}
