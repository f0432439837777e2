#include "llama.h"

#include <stdio.h>
#include <stdlib.h>

enum { NAME_SIZE = 96, NO_CACHE = -1 };

static clamp_layer *linear_new(const struct llama *llama, const char *prefix, const char *name,
                               int64_t in, int64_t out, bool bias)
{
    char full[2 * NAME_SIZE];
    snprintf(full, sizeof full, "%s%s", prefix, name);
    return clamp_linear_new(llama->model, full, in, out, CLAMP_LINEAR_OPTS(.bias = bias));
}

static clamp_layer *norm_new(const struct llama *llama, const char *prefix, const char *name)
{
    char full[2 * NAME_SIZE];
    snprintf(full, sizeof full, "%s%s", prefix, name);
    return clamp_rms_norm_new(llama->model, full, CLAMP_DIMS(llama->config.width),
                              CLAMP_RMS_NORM_OPTS(.eps = llama->config.norm_eps));
}

static struct block block_new(const struct llama *llama, int index, const clamp_lora_opts *lora)
{
    const struct config *c = &llama->config;
    int64_t queries = (int64_t)c->heads * c->head_size, keys = (int64_t)c->key_heads * c->head_size;
    char at[NAME_SIZE];
    snprintf(at, sizeof at, "model.layers.%d.", index);

    struct block block = {0};
    block.attention_norm = norm_new(llama, at, "input_layernorm");
    block.query = linear_new(llama, at, "self_attn.q_proj", c->width, queries, c->qkv_bias);
    block.key = linear_new(llama, at, "self_attn.k_proj", c->width, keys, c->qkv_bias);
    block.value = linear_new(llama, at, "self_attn.v_proj", c->width, keys, c->qkv_bias);
    block.out = linear_new(llama, at, "self_attn.o_proj", queries, c->width, c->out_bias);
    block.mlp_norm = norm_new(llama, at, "post_attention_layernorm");
    block.gate = linear_new(llama, at, "mlp.gate_proj", c->width, c->hidden, c->mlp_bias);
    block.up = linear_new(llama, at, "mlp.up_proj", c->width, c->hidden, c->mlp_bias);
    block.down = linear_new(llama, at, "mlp.down_proj", c->hidden, c->width, c->mlp_bias);

    block.query = clamp_lora_new(block.query, lora);
    block.value = clamp_lora_new(block.value, lora);
    return block;
}

struct llama *llama_load(clamp_context *ctx, const char *folder, clamp_dtype dtype,
                         const clamp_lora_opts *lora)
{
    struct config c;
    if (!config_read(&c, ctx, folder))
        return NULL;
    struct llama *llama = calloc(1, sizeof *llama + (size_t)c.layers * sizeof llama->blocks[0]);
    if (!llama) {
        refuse(ctx, "out of memory");
        return NULL;
    }
    llama->ctx = ctx;
    llama->model = clamp_model_new(ctx);
    llama->config = c;
    llama->frequencies =
        clamp_from_host(ctx, CLAMP_F32, CLAMP_DIMS(c.head_size / 2), c.frequencies);

    clamp_model_frozen_begin(llama->model, dtype);
    llama->embedding =
        clamp_embedding_new(llama->model, "model.embed_tokens", c.vocabulary, c.width, NULL);
    if (!c.ties_embeddings)
        llama->head = linear_new(llama, "", "lm_head", c.width, c.vocabulary, false);
    for (int i = 0; i < c.layers; i++)
        llama->blocks[i] = block_new(llama, i, lora);
    llama->norm = norm_new(llama, "model.", "norm");
    clamp_model_frozen_end(llama->model);

    if (clamp_model_load(llama->model, folder,
                         CLAMP_LOAD_OPTS(.allow_missing_pattern = "*.lora_*")))
        return llama;
    free(llama);
    return NULL;
}

/* [batch, length, heads, head size] */
static clamp_tensor *project(const struct llama *llama, const clamp_layer *layer, clamp_tensor *x)
{
    return clamp_reshape(
        clamp_apply(layer, x),
        CLAMP_DIMS(clamp_tensor_size(x, 0), clamp_tensor_size(x, 1), -1, llama->config.head_size));
}

/* Appends to the cache, and gives all that it holds. */
static clamp_tensor *remember(clamp_tensor *cache, int64_t cached, clamp_tensor *x)
{
    int64_t end = cached + clamp_tensor_size(x, 1);
    clamp_tensor_assign(clamp_slice(cache, 1, cached, end, 1), x);
    return clamp_slice(cache, 1, 0, end, 1);
}

static clamp_tensor *attend(const struct llama *llama, const struct block *block, clamp_tensor *x,
                            clamp_tensor *positions, int64_t cached)
{
    const clamp_rotary_opts *rotary = CLAMP_ROTARY_OPTS(.frequencies = llama->frequencies);
    int64_t batch = clamp_tensor_size(x, 0), length = clamp_tensor_size(x, 1);
    clamp_tensor *query = clamp_rotary(project(llama, block->query, x), positions, rotary);
    clamp_tensor *key = clamp_rotary(project(llama, block->key, x), positions, rotary);
    clamp_tensor *value = project(llama, block->value, x);
    if (cached != NO_CACHE) {
        key = remember(block->keys, cached, key);
        value = remember(block->values, cached, value);
    }
    query = clamp_transpose(query, 1, 2);
    key = clamp_transpose(key, 1, 2);
    value = clamp_transpose(value, 1, 2);

    /* One new token sees the whole cache. */
    clamp_tensor *heads = clamp_attention(
        query, key, value, CLAMP_ATTENTION_OPTS(.causal = length > 1, .enable_gqa = 1));
    return clamp_apply(block->out,
                       clamp_reshape(clamp_transpose(heads, 1, 2), CLAMP_DIMS(batch, length, -1)));
}

static clamp_tensor *feed_forward(const struct block *block, clamp_tensor *x)
{
    clamp_tensor *gate = clamp_silu(clamp_apply(block->gate, x));
    return clamp_apply(block->down, clamp_mul(gate, clamp_apply(block->up, x)));
}

/* The residual stream is fp32, as a few of its features reach tens of thousands. */
static clamp_tensor *run_blocks(const struct llama *llama, clamp_tensor *tokens, int64_t cached)
{
    double first = cached == NO_CACHE ? 0 : (double)cached;
    clamp_tensor *positions = clamp_unsqueeze(
        clamp_arange(llama->ctx, CLAMP_I32, first, first + (double)clamp_tensor_size(tokens, 1), 1),
        1);
    clamp_tensor *x = clamp_cast(clamp_apply(llama->embedding, tokens), CLAMP_F32);
    for (int i = 0; i < llama->config.layers; i++) {
        const struct block *block = &llama->blocks[i];
        char name[NAME_SIZE];
        snprintf(name, sizeof name, "model.layers.%d", i);
        clamp_scope_begin(llama->ctx, name);
        x = clamp_add(
            x, attend(llama, block, clamp_apply(block->attention_norm, x), positions, cached));
        x = clamp_add(x, feed_forward(block, clamp_apply(block->mlp_norm, x)));
        x = clamp_scope_end(llama->ctx, x);
    }
    return x;
}

static clamp_tensor *run_head(const struct llama *llama, clamp_tensor *x)
{
    x = clamp_apply(llama->norm, x);
    if (llama->head)
        return clamp_apply(llama->head, x);
    clamp_scope_begin(llama->ctx, "lm_head");
    return clamp_scope_end(
        llama->ctx,
        clamp_linear(x, clamp_model_get(llama->model, "model.embed_tokens.weight"), NULL));
}

clamp_tensor *llama_logits(const struct llama *llama, clamp_tensor *tokens)
{
    return run_head(llama, run_blocks(llama, tokens, NO_CACHE));
}

void llama_start_cache(struct llama *llama, clamp_dtype dtype, int64_t room)
{
    const clamp_dims shape = CLAMP_DIMS(1, room, llama->config.key_heads, llama->config.head_size);
    for (int i = 0; i < llama->config.layers; i++) {
        llama->blocks[i].keys = clamp_empty(llama->ctx, dtype, shape);
        llama->blocks[i].values = clamp_empty(llama->ctx, dtype, shape);
    }
}

clamp_tensor *llama_next_logits(const struct llama *llama, clamp_tensor *tokens, int64_t cached)
{
    clamp_tensor *sequence = clamp_select(run_blocks(llama, tokens, cached), 0, 0);
    return run_head(llama, clamp_select(sequence, 0, -1));
}
