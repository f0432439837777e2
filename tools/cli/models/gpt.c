/* GPT-2, with Hugging Face's names, layouts and initialisation. */
#include "gpt_config.h"
#include "models.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define INITIAL_STD 0.02

enum { NAME_SIZE = 96 };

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
    struct gpt_sizes sizes;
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

/* [batch, length, 3 * width] to [batch, length, width]. */
static clamp_tensor *attend(clamp_tensor *joined, int64_t width)
{
    int64_t batch = clamp_tensor_size(joined, 0), length = clamp_tensor_size(joined, 1);
    clamp_tensor *parts[3];
    clamp_split(joined, CLAMP_DIMS(width, width, width), -1, parts);
    for (int i = 0; i < 3; i++)
        parts[i] = clamp_transpose(
            clamp_reshape(parts[i], CLAMP_DIMS(batch, length, -1, GPT_HEAD_SIZE)), 1, 2);
    clamp_tensor *heads =
        clamp_attention(parts[0], parts[1], parts[2], CLAMP_ATTENTION_OPTS(.causal = 1));
    return clamp_reshape(clamp_transpose(heads, 1, 2), CLAMP_DIMS(batch, length, width));
}

static clamp_tensor *run_block(const struct gpt *gpt, const struct block *block, clamp_tensor *x)
{
    clamp_scope_begin(gpt->ctx, block->name);
    clamp_tensor *joined = project(&block->query_key_value, clamp_apply(block->attention_norm, x));
    x = clamp_add(x, project(&block->attention_out, attend(joined, gpt->sizes.width)));
    clamp_tensor *hidden = project(&block->expand, clamp_apply(block->mlp_norm, x));
    x = clamp_add(x, project(&block->contract, clamp_gelu_tanh(hidden)));
    return clamp_scope_end(gpt->ctx, x);
}

static clamp_tensor *gpt_forward(const struct network *network, clamp_tensor *ids)
{
    const struct gpt *gpt = network->gpt;
    clamp_tensor *x = clamp_add(clamp_embedding(ids, gpt->tokens, NULL),
                                clamp_slice(gpt->positions, 0, 0, clamp_tensor_size(ids, 1), 1));
    for (int i = 0; i < gpt->sizes.layers; i++)
        x = run_block(gpt, &gpt->blocks[i], x);
    x = clamp_apply(gpt->final_norm, x);
    clamp_scope_begin(gpt->ctx, "lm_head");
    return clamp_scope_end(gpt->ctx, clamp_linear(x, gpt->tokens, NULL));
}

/* `owner` is empty or ends with a dot. A `std` of 0 gives zeros. */
static clamp_tensor *add_parameter(const struct network *network, const char *owner,
                                   const char *name, clamp_dims shape, double std)
{
    clamp_context *ctx = network->gpt->ctx;
    char full[3 * NAME_SIZE];
    snprintf(full, sizeof full, "%s%s", owner, name);
    clamp_tensor *initial =
        std > 0 ? clamp_normal(ctx, CLAMP_F32, shape, 0, std) : clamp_zeros(ctx, CLAMP_F32, shape);
    clamp_tensor *parameter = clamp_model_add_parameter(network->model, full, initial);
    clamp_release(&initial);
    return parameter;
}

static clamp_layer *add_norm(const struct network *network, const char *owner, const char *name)
{
    char full[2 * NAME_SIZE];
    snprintf(full, sizeof full, "%s%s", owner, name);
    return clamp_layer_norm_new(network->model, full, CLAMP_DIMS(network->gpt->sizes.width), NULL);
}

static struct projection add_projection(const struct network *network, const char *block,
                                        const char *name, clamp_dims shape, double std)
{
    struct projection layer;
    char owner[2 * NAME_SIZE];
    snprintf(layer.name, sizeof layer.name, "%s", name);
    snprintf(owner, sizeof owner, "%s%s.", block, name);
    layer.weight = add_parameter(network, owner, "weight", shape, std);
    layer.bias = add_parameter(network, owner, "bias", CLAMP_DIMS(shape.values[1]), 0);
    return layer;
}

static void add_block(const struct network *net, int index)
{
    const struct gpt_sizes *sizes = &net->gpt->sizes;
    struct block *block = &net->gpt->blocks[index];
    int64_t width = sizes->width, hidden = sizes->hidden;
    double residual_std = INITIAL_STD / sqrt(2.0 * sizes->layers);
    char owner[NAME_SIZE + 1];
    snprintf(block->name, sizeof block->name, "%sh.%d", sizes->prefix, index);
    snprintf(owner, sizeof owner, "%s.", block->name);

    block->attention_norm = add_norm(net, owner, "ln_1");
    block->query_key_value =
        add_projection(net, owner, "attn.c_attn", CLAMP_DIMS(width, 3 * width), INITIAL_STD);
    block->attention_out =
        add_projection(net, owner, "attn.c_proj", CLAMP_DIMS(width, width), residual_std);
    block->mlp_norm = add_norm(net, owner, "ln_2");
    block->expand = add_projection(net, owner, "mlp.c_fc", CLAMP_DIMS(width, hidden), INITIAL_STD);
    block->contract =
        add_projection(net, owner, "mlp.c_proj", CLAMP_DIMS(hidden, width), residual_std);
}

bool gpt_build(struct network *network, clamp_context *ctx, const char *sizes_from)
{
    struct gpt_sizes sizes = {.vocabulary = 256,
                              .positions = SEQUENCE_LENGTH,
                              .width = 256,
                              .hidden = 1024,
                              .layers = 4,
                              .prefix = "transformer."};
    if (sizes_from && !gpt_sizes_read(&sizes, ctx, sizes_from))
        return false;
    struct gpt *gpt = allocate(1, sizeof *gpt + (size_t)sizes.layers * sizeof gpt->blocks[0]);
    if (!gpt)
        return false;
    gpt->ctx = ctx;
    gpt->sizes = sizes;
    network->gpt = gpt;
    network->tokens = (struct token_limits){sizes.vocabulary, sizes.positions};
    network->default_batch = 8;
    int64_t per_layer = 4 * sizes.width + 2 * sizes.hidden + SEQUENCE_LENGTH; /* causal attention */
    network->training_flops = 6.0 * SEQUENCE_LENGTH *
                              (double)(sizes.width * (sizes.layers * per_layer + sizes.vocabulary));
    network->forward = gpt_forward;

    gpt->tokens = add_parameter(network, sizes.prefix, "wte.weight",
                                CLAMP_DIMS(sizes.vocabulary, sizes.width), INITIAL_STD);
    gpt->positions = add_parameter(network, sizes.prefix, "wpe.weight",
                                   CLAMP_DIMS(sizes.positions, sizes.width), INITIAL_STD);
    for (int i = 0; i < sizes.layers; i++)
        add_block(network, i);
    gpt->final_norm = add_norm(network, sizes.prefix, "ln_f");
    return clamp_ok(ctx);
}
