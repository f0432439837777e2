/* GPT-2, with Hugging Face's names, layouts and initialisation. */
#include "gpt_config.h"
#include "models.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define INITIAL_STD 0.02

enum { NAME_SIZE = 96 };

_Static_assert((int)GPT_SETTING_COUNT <= MAX_MODEL_SETTINGS, "a checkpoint must hold them all");

/* A linear layer whose weight is [in, out]. */
struct projection {
    char name[NAME_SIZE];
    clamp_tensor *weight, *bias;
};

struct block {
    char name[NAME_SIZE];
    clamp_layer *attention_norm, *mlp_norm;
    struct projection query_key_value, attention_out, expand, contract;
};

struct gpt {
    clamp_context *ctx;
    clamp_model *model;
    struct gpt_config config;
    clamp_tensor *tokens, *positions;
    clamp_layer *final_norm;
    struct block blocks[];
};

static clamp_tensor *project(const struct projection *layer, clamp_tensor *x)
{
    clamp_context *ctx = clamp_tensor_context(x);
    clamp_scope_begin(ctx, layer->name);
    return clamp_scope_end(ctx, clamp_linear(x, clamp_transpose(layer->weight, 0, 1), layer->bias));
}

/* At O1 the norm's result is fp32, and of no use once it has been rounded. */
static clamp_tensor *project_normed(const clamp_layer *norm, const struct projection *layer,
                                    clamp_tensor *x)
{
    clamp_context *ctx = clamp_tensor_context(x);
    clamp_scope_begin(ctx, NULL);
    return clamp_scope_end(ctx, project(layer, clamp_apply(norm, x)));
}

static double attention_scale(const struct gpt_config *config, int layer)
{
    const clamp_position *settings = config->settings;
    double head_size = (double)config->width / (double)settings[GPT_HEADS].value;
    return (settings[GPT_SCALE_BY_HEAD_SIZE].value ? 1 / sqrt(head_size) : 1) /
           (settings[GPT_SCALE_BY_LAYER].value ? layer + 1 : 1);
}

/* [batch, length, 3 * width] to [batch, length, width]. */
static clamp_tensor *attend(const struct gpt_config *config, int layer, clamp_tensor *joined)
{
    int64_t width = config->width, head_size = width / config->settings[GPT_HEADS].value;
    int64_t batch = clamp_tensor_size(joined, 0), length = clamp_tensor_size(joined, 1);
    clamp_tensor *parts[3];
    clamp_split(joined, CLAMP_DIMS(width, width, width), -1, parts);
    for (int i = 0; i < 3; i++)
        parts[i] = clamp_transpose(
            clamp_reshape(parts[i], CLAMP_DIMS(batch, length, -1, head_size)), 1, 2);
    clamp_tensor *heads =
        clamp_attention(parts[0], parts[1], parts[2],
                        CLAMP_ATTENTION_OPTS(.causal = 1, .scale = attention_scale(config, layer)));
    return clamp_reshape(clamp_transpose(heads, 1, 2), CLAMP_DIMS(batch, length, width));
}

static clamp_tensor *run_block(const struct gpt *gpt, int layer, clamp_tensor *x)
{
    const struct block *block = &gpt->blocks[layer];
    clamp_scope_begin(gpt->ctx, block->name);
    clamp_tensor *joined = project_normed(block->attention_norm, &block->query_key_value, x);
    x = clamp_add(x, project(&block->attention_out, attend(&gpt->config, layer, joined)));
    clamp_tensor *hidden = project_normed(block->mlp_norm, &block->expand, x);
    x = clamp_add(x, project(&block->contract, gpt_activation(&gpt->config, hidden)));
    return clamp_scope_end(gpt->ctx, x);
}

static clamp_tensor *gpt_forward(const struct network *network, clamp_tensor *ids)
{
    const struct gpt *gpt = network->body;
    clamp_tensor *x = clamp_add(clamp_embedding(ids, gpt->tokens, NULL),
                                clamp_slice(gpt->positions, 0, 0, clamp_tensor_size(ids, 1), 1));
    for (int i = 0; i < gpt->config.layers; i++)
        x = run_block(gpt, i, x);
    x = clamp_apply(gpt->final_norm, x);
    clamp_scope_begin(gpt->ctx, "lm_head");
    return clamp_scope_end(gpt->ctx, clamp_linear(x, gpt->tokens, NULL));
}

/* `owner` is empty or ends with a dot. A `std` of 0 gives zeros. */
static clamp_tensor *add_parameter(const struct gpt *gpt, const char *owner, const char *name,
                                   clamp_dims shape, double std)
{
    clamp_context *ctx = gpt->ctx;
    char full[3 * NAME_SIZE];
    snprintf(full, sizeof full, "%s%s", owner, name);
    clamp_tensor *initial =
        std > 0 ? clamp_normal(ctx, CLAMP_F32, shape, 0, std) : clamp_zeros(ctx, CLAMP_F32, shape);
    clamp_tensor *parameter = clamp_model_add_parameter(gpt->model, full, initial);
    clamp_release(&initial);
    return parameter;
}

static clamp_layer *add_norm(const struct gpt *gpt, const char *owner, const char *name)
{
    char full[2 * NAME_SIZE];
    snprintf(full, sizeof full, "%s%s", owner, name);
    return clamp_layer_norm_new(gpt->model, full, CLAMP_DIMS(gpt->config.width),
                                CLAMP_LAYER_NORM_OPTS(.eps = gpt_epsilon(&gpt->config)));
}

static struct projection add_projection(const struct gpt *gpt, const char *block, const char *name,
                                        clamp_dims shape, double std)
{
    struct projection layer;
    char owner[2 * NAME_SIZE];
    snprintf(layer.name, sizeof layer.name, "%s", name);
    snprintf(owner, sizeof owner, "%s%s.", block, name);
    layer.weight = add_parameter(gpt, owner, "weight", shape, std);
    layer.bias = add_parameter(gpt, owner, "bias", CLAMP_DIMS(shape.values[1]), 0);
    return layer;
}

static void add_block(struct gpt *gpt, int index)
{
    const struct gpt_config *config = &gpt->config;
    struct block *block = &gpt->blocks[index];
    int64_t width = config->width, hidden = config->hidden;
    double residual_std = INITIAL_STD / sqrt(2.0 * config->layers);
    char owner[NAME_SIZE + 1];
    snprintf(block->name, sizeof block->name, "%sh.%d", config->prefix, index);
    snprintf(owner, sizeof owner, "%s.", block->name);

    block->attention_norm = add_norm(gpt, owner, "ln_1");
    block->query_key_value =
        add_projection(gpt, owner, "attn.c_attn", CLAMP_DIMS(width, 3 * width), INITIAL_STD);
    block->attention_out =
        add_projection(gpt, owner, "attn.c_proj", CLAMP_DIMS(width, width), residual_std);
    block->mlp_norm = add_norm(gpt, owner, "ln_2");
    block->expand = add_projection(gpt, owner, "mlp.c_fc", CLAMP_DIMS(width, hidden), INITIAL_STD);
    block->contract =
        add_projection(gpt, owner, "mlp.c_proj", CLAMP_DIMS(hidden, width), residual_std);
}

static bool choose_config(struct gpt_config *config, clamp_context *ctx, struct model_spec spec)
{
    static const struct gpt_config small = {256, GPT_CONTEXT, 256, 1024, 4, "transformer."},
                                   gpt2 = {50257, GPT2_CONTEXT, 768, 3072, 12, "transformer."};
    if (spec.config_from)
        return gpt_config_read(config, ctx, spec.config_from);
    *config = spec.kind == MODEL_GPT2 ? gpt2 : small;
    if (spec.context > config->positions)
        config->positions = spec.context;
    gpt_default_settings(config);
    return true;
}

/* Causal attention counts as half of its two products. */
static double training_flops(const struct gpt_config *config, int64_t length)
{
    double per_layer = (double)(4 * config->width + 2 * config->hidden + length);
    return 6.0 * (double)(length * config->width) *
           (config->layers * per_layer + (double)config->vocabulary);
}

bool gpt_build(struct network *network, clamp_context *ctx, struct model_spec spec)
{
    struct gpt_config config;
    if (!choose_config(&config, ctx, spec))
        return false;
    struct gpt *gpt = allocate(1, sizeof *gpt + (size_t)config.layers * sizeof gpt->blocks[0]);
    if (!gpt)
        return false;
    gpt->ctx = ctx;
    gpt->config = config;
    gpt->model = network->model;
    network->body = gpt;
    network->input_size = spec.kind == MODEL_GPT2          ? spec.context
                          : config.positions < GPT_CONTEXT ? config.positions
                                                           : GPT_CONTEXT;
    network->classes = config.vocabulary;
    network->positions = config.positions;
    network->default_batch = spec.kind == MODEL_GPT2 ? 1 : 8;
    network->training_flops = training_flops(&config, network->input_size);
    network->forward = gpt_forward;
    network->settings = gpt->config.settings;
    network->setting_count = GPT_SETTING_COUNT;

    gpt->tokens = add_parameter(gpt, config.prefix, "wte.weight",
                                CLAMP_DIMS(config.vocabulary, config.width), INITIAL_STD);
    gpt->positions = add_parameter(gpt, config.prefix, "wpe.weight",
                                   CLAMP_DIMS(config.positions, config.width), INITIAL_STD);
    for (int i = 0; i < config.layers; i++)
        add_block(gpt, i);
    gpt->final_norm = add_norm(gpt, config.prefix, "ln_f");
    return true;
}
