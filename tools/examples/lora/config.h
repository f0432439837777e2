/* What a Llama, Mistral or Qwen2 model's config.json says. */
#ifndef LORA_CONFIG_H
#define LORA_CONFIG_H

#include <clamp/clamp.h>

enum { MAX_HEAD_SIZE = 512, MAX_STOP_TOKENS = 8 };

struct config {
    int vocabulary, width, hidden, layers, heads, key_heads, head_size;
    int max_length; /* within which every token sees all before it */
    double norm_eps;
    bool ties_embeddings, qkv_bias, out_bias, mlp_bias;
    float frequencies[MAX_HEAD_SIZE / 2]; /* of the rotary embedding */
    int stop_tokens[MAX_STOP_TOKENS], stop_count;
};

/* Fails, on the context, for a model that llama.c would get wrong. */
bool config_read(struct config *config, clamp_context *ctx, const char *folder);

/* clamp_fail with a format. Gives false. */
bool refuse(clamp_context *ctx, const char *format, ...) __attribute__((format(printf, 2, 3)));

#endif
