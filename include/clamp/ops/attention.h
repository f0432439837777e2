/* Scaled dot-product attention, and rotary position embeddings. */
#ifndef CLAMP_OPS_ATTENTION_H
#define CLAMP_OPS_ATTENTION_H

#include <clamp/base.h>

CLAMP_BEGIN_DECLS

typedef struct clamp_attention_opts {
    size_t size;
    /* NULL, or broadcasts to [batch..., heads, queries, keys]. If u8, true means that the query may
     * attend to the key. If float, it is added to the scaled scores, and can have a gradient. */
    clamp_tensor *mask;
    int64_t causal; /* query i attends only to keys 0 to i; a mask applies as well */
    double scale;   /* of the scores; 0 stands for 1 / sqrt(size) */
    double dropout; /* of the weights, as by clamp_dropout */
    /* The key and the value may have fewer heads than the query: each serves a run of the query's,
     * with no copy. */
    int64_t enable_gqa;
} clamp_attention_opts;

#define CLAMP_ATTENTION_DEFAULTS .size = sizeof(clamp_attention_opts)
#define CLAMP_ATTENTION_OPTS(...)                                                                  \
    CLAMP_OPTS(clamp_attention_opts, CLAMP_ATTENTION_DEFAULTS, __VA_ARGS__)

/* softmax(query @ key^T * scale + mask) @ value, for query [batch..., heads, queries, size], key
 * [batch..., heads, keys, size] and value [batch..., heads, keys, any size]. The axes before the
 * last two broadcast, and need not be there.
 *
 * Scores are fp32 in every precision. A query that may attend to nothing gives zeros and zero
 * gradients.
 *
 * Memory is linear in the lengths. Only a mask that takes a gradient needs the scores' gradients
 * at once during backward: all of them on a CPU, and a head's on tensor cores. Elsewhere, and for
 * heads too wide for those (a key and a value of over 1024 together; either of over 128), weights
 * are rounded to the result's type. In fp16, those below 6e-5 then lose digits, which shows past
 * about 100,000 keys: use bf16 there.
 *
 * Views cost nothing extra, and the result's axes lie in memory in the order of the query's: heads
 * that were split off with a reshape and a transpose are joined again without a copy. */
CLAMP_API clamp_tensor *clamp_attention(clamp_tensor *query, clamp_tensor *key, clamp_tensor *value,
                                        const clamp_attention_opts *opts);

typedef struct clamp_rotary_opts {
    size_t size;
    double base;               /* pair i has the frequency base^(-2i / features) */
    clamp_tensor *frequencies; /* NULL, or [features / 2] in place of those: keep them fp32 */
    int64_t features;          /* how many are turned, from the first; 0 stands for all */
    int64_t interleaved;       /* pairs are neighbours, as in GPT-J, not half the features apart */
} clamp_rotary_opts;

#define CLAMP_ROTARY_DEFAULTS .size = sizeof(clamp_rotary_opts), .base = 10000
#define CLAMP_ROTARY_OPTS(...) CLAMP_OPTS(clamp_rotary_opts, CLAMP_ROTARY_DEFAULTS, __VA_ARGS__)

/* Turns each pair of features along the last axis by its position times its frequency, by default
 * as transformers' Llama does. `positions` are of any type, and broadcast to the other axes:
 * [length] for [batch, heads, length, size]. Angles are fp32 in every precision, and get no
 * gradient. */
CLAMP_API clamp_tensor *clamp_rotary(clamp_tensor *x, clamp_tensor *positions,
                                     const clamp_rotary_opts *opts);

CLAMP_END_DECLS

#endif
