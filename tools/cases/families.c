#include "cases/ops/ops.h"

/* In the order of the self-test's rows. */
const struct case_family *const case_families[] = {
    &arithmetic_cases, &convert_cases,        &integer_cases,
    &dropout_cases,    &reduce_cases,         &select_cases,
    &softmax_cases,    &index_cases,          &scatter_cases,
    &join_cases,       &shape_cases,          &cross_entropy_cases,
    &loss_cases,       &norm_cases,           &matmul_cases,
    &conv_cases,       &conv_transpose_cases, &pool_cases,
    &attention_cases,  &rotary_cases,         NULL,
};
