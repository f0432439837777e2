#include "probe/compare.h"

#include <math.h>

const struct record *first_divergence(const struct rerun *mixed, const struct rerun *fp32)
{
    for (size_t i = 0; i < mixed->trace.count; i++) {
        const struct record *record = mixed->trace.records[i];
        const struct record *in_fp32 = trace_find(&fp32->trace, record->site);
        if (in_fp32 && non_finite_in(&record->out.values) > non_finite_in(&in_fp32->out.values))
            return record;
    }
    return NULL;
}

double largest_stored(const struct record *in_fp32)
{
    double largest = largest_in(&in_fp32->out.values);
    for (int i = 0; i < in_fp32->operand_count && in_fp32->op->policy == OP_PRODUCT; i++)
        if (in_fp32->operands[i].promotes_dtype)
            largest = fmax(largest, largest_in(&in_fp32->operands[i].values));
    return largest;
}

bool any_in_16_bits(const struct trace *trace)
{
    for (size_t i = 0; i < trace->count; i++)
        if (computes_in_16_bits(trace->records[i]))
            return true;
    return false;
}

double value_beyond_type(const struct record *record, const struct record *in_fp32)
{
    double limit = dtype_overflow_limit(dtype_is_float(record->dtype) ? record->dtype : CLAMP_F32);
    double largest = largest_in(&in_fp32->out.values);
    if (largest < limit)
        largest = largest_stored(in_fp32);
    return largest >= limit ? largest : 0;
}
