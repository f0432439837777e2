#ifndef OPS_ATTENTION_GROUPED_H
#define OPS_ATTENTION_GROUPED_H

#include <clamp/ops/attention.h>

/* clamp_attention with enable_gqa. */
clamp_tensor *attention_grouped(clamp_tensor *query, clamp_tensor *key, clamp_tensor *value,
                                clamp_attention_opts opts);

#endif
