#include "probe/compare.h"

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

double value_beyond_type(const struct record *record, const struct record *in_fp32)
{
    double limit = dtype_overflow_limit(dtype_is_float(record->dtype) ? record->dtype : CLAMP_F32);
    double largest = largest_in(&in_fp32->out.values);
    int64_t rounded =
        record->op->policy == OP_PRODUCT ? min64(in_fp32->operand_count, record->operand_count) : 0;
    for (int i = 0; i < rounded && largest < limit; i++)
        if (record->operands[i].promotes_dtype)
            largest = largest_in(&in_fp32->operands[i].values);
    return largest >= limit ? largest : 0;
}
