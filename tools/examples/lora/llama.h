/* A Llama-family model under transformers' names: frozen in 16 bits, with adapters on the query and
 * value projections, as PEFT has them by default. */
#ifndef LORA_LLAMA_H
#define LORA_LLAMA_H

#include "config.h"

struct block {
    clamp_layer *attention_norm, *query, *key, *value, *out;
    clamp_layer *mlp_norm, *gate, *up, *down;
    clamp_tensor *keys, *values; /* the KV cache, [1, room, key heads, head size], or NULL */
};

struct llama {
    clamp_context *ctx;
    clamp_model *model;
    struct config config;
    clamp_tensor *frequencies;
    clamp_layer *embedding, *norm, *head; /* no head if the embedding is tied to it */
    struct block blocks[];
};

/* From a Hugging Face folder, stored in `dtype`. For free(); NULL if the context has failed. */
struct llama *llama_load(clamp_context *ctx, const char *folder, clamp_dtype dtype,
                         const clamp_lora_opts *lora);

/* From tokens [batch, length] to logits [batch, length, vocabulary]. */
clamp_tensor *llama_logits(const struct llama *llama, clamp_tensor *tokens);

/* Makes a cache for `room` tokens, in the current scope. */
void llama_start_cache(struct llama *llama, clamp_dtype dtype, int64_t room);

/* The logits [vocabulary] of what follows `tokens` [1, length]. Those are either a prompt, with
 * nothing cached, or one token after the `cached` before it. */
clamp_tensor *llama_next_logits(const struct llama *llama, clamp_tensor *tokens, int64_t cached);

#endif
