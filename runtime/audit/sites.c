/* Each site's values against the range of the type that they are stored in. */
#include "audit/audit.h"

#include <math.h>

_Static_assert(CLAMP_EXPONENTS == EXPONENTS, "the public histogram is the probe's");

static bool computes_floats(const struct record *record)
{
    return record->op->policy != OP_VIEW && dtype_is_float(record->dtype);
}

double share_flushed(const struct summary *mixed, const struct summary *fp32)
{
    int64_t lost = mixed->zeros - fp32->zeros, had = fp32->count - fp32->zeros;
    return lost > 0 && had > 0 ? (double)min64(lost, had) / (double)had : 0;
}

/* For values that are rounded where no probe sees them. */
static double share_too_small(const struct summary *fp32, clamp_dtype dtype)
{
    int64_t lost = 0;
    for (int e = 0; e < ilogb(dtype_underflow_limit(dtype)) + 127; e++)
        lost += fp32->exponents[e];
    return lost > 0 ? (double)lost / (double)(fp32->count - fp32->zeros) : 0;
}

static bool is_rounded(const struct record *record, const struct operand *operand)
{
    return record->op->policy == OP_PRODUCT && operand->promotes_dtype;
}

static double headroom_of(double largest, clamp_dtype dtype)
{
    return largest > 0 ? dtype_overflow_limit(dtype) / largest : INFINITY;
}

double result_headroom(const struct record *record, const struct record *in_fp32)
{
    return headroom_of(largest_stored(in_fp32), record->dtype);
}

bool nearly_overflows(const struct record *record, const struct record *in_fp32)
{
    for (int i = 0; i < MAX_CONSTANTS; i++)
        if (fabs(record->constants[i]) == largest_in(&in_fp32->out.values))
            return false;
    double headroom = result_headroom(record, in_fp32);
    return computes_in_16_bits(record) && headroom > 1 && headroom < SAFE_HEADROOM &&
           non_finite_in(&record->out.values) <= non_finite_in(&in_fp32->out.values);
}

double result_flushed(const struct record *record, const struct record *in_fp32)
{
    double share = share_flushed(&record->out.values, &in_fp32->out.values);
    for (int i = 0; i < in_fp32->operand_count; i++)
        if (is_rounded(record, &in_fp32->operands[i]))
            share = fmax(share, share_too_small(&in_fp32->operands[i].values, record->dtype));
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
                                          const struct summary *fp32, double headroom,
                                          double flushed)
{
    for (int e = 0; e < EXPONENTS; e++)
        to->exponents[e] = fp32->exponents[e];
    to->values = (clamp_audit_values){
        .count = mixed->values.count,
        .nans = mixed->values.nans,
        .infinities = mixed->values.plus_infinities + mixed->values.minus_infinities,
        .fp32_non_finite = non_finite_in(fp32),
        .largest = largest_in(fp32),
        .headroom = fp32->plus_infinities > 0 ? 0 : headroom,
        .flushed = flushed,
        .exponents = to->exponents,
        .dtype = mixed->dtype,
    };
    return &to->values;
}

static void describe_site(struct site_storage *to, const struct record *record,
                          const struct reference *reference, const struct measurement *measurement)
{
    /* A callback that branches on values may not run a site in fp32. It is then its own in_fp32. */
    const struct record *in_fp32 = trace_find(&reference->fp32.trace, record->site);
    const struct record *scaled = trace_find(&measurement->scaled.trace, record->site);
    in_fp32 = in_fp32 ? in_fp32 : record;
    to->site.name = name_string(reference->batch.model->ctx, record->site);
    to->site.op = record->op->name;
    to->site.source = site_source(reference->batch.model->ctx, record->site);
    to->site.result = describe(&to->result, &record->out, &in_fp32->out.values,
                               result_headroom(record, in_fp32), result_flushed(record, in_fp32));
    if (!record->has_grad || !in_fp32->has_grad || !scaled || !scaled->has_grad)
        return;
    const struct summary *fp32 = &in_fp32->grad.values;
    to->site.gradient =
        describe(&to->gradient, &record->grad, fp32,
                 headroom_of(largest_in(fp32) * measurement->scale, record->grad.dtype),
                 share_flushed(&scaled->grad.values, fp32));
}

void audit_list_sites(struct audit *audit, const struct reference *reference,
                      const struct measurement *measurement)
{
    const struct trace *trace = &measurement->unscaled.trace;
    struct site_storage *storage = AUDIT_NEW(audit, struct site_storage, trace->count);
    const clamp_audit_site **sites = AUDIT_NEW(audit, clamp_audit_site *, trace->count);
    for (size_t i = 0; i < trace->count && storage && sites; i++) {
        if (computes_floats(trace->records[i])) {
            describe_site(&storage[i], trace->records[i], reference, measurement);
            sites[audit->public.site_count++] = &storage[i].site;
        }
    }
    audit->public.sites = sites;
}
