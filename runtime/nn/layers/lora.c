#include "nn/layers/lora.h"

#include "nn/layers/linear.h"
#include "ops/dropout.h"

#include <clamp/autograd.h>
#include <clamp/ops/dropout.h>
#include <clamp/ops/elementwise.h>

#include <math.h>

/* The scale goes on the narrowest tensor. */
static clamp_tensor *apply_lora(const clamp_layer *layer, clamp_tensor *x)
{
    const struct lora *lora = (const struct lora *)layer;
    const clamp_lora_opts *opts = &lora->opts;
    clamp_tensor *y = lora->base->apply(lora->base, x);
    if (opts->dropout > 0 && clamp_model_is_training(layer->model))
        x = clamp_dropout(x, opts->dropout);
    x = clamp_mul_scalar(clamp_apply(lora->a, x), opts->alpha / (double)opts->rank);
    return clamp_add(y, clamp_apply(lora->b, x));
}

const struct lora *lora_next(const clamp_model *model, const struct lora *previous)
{
    const clamp_layer *layer = previous ? previous->layer.older : model->newest_layer;
    while (layer && layer->apply != apply_lora)
        layer = layer->older;
    return (const struct lora *)layer;
}

/* NULL on failure. */
static const clamp_layer *factor_new(const clamp_layer *base, const char *name, int64_t in,
                                     int64_t out)
{
    clamp_model *model = base->model;
    int full_name = name_intern_joined(model->ctx, name_string(model->ctx, base->name), ".", name);
    bool adds_frozen = model->adds_frozen;
    model->adds_frozen = false;
    const clamp_layer *factor = clamp_linear_new(model, name_string(model->ctx, full_name), in, out,
                                                 CLAMP_LINEAR_OPTS(.bias = 0));
    model->adds_frozen = adds_frozen;
    return factor;
}

clamp_layer *clamp_lora_new(clamp_layer *layer, const clamp_lora_opts *given)
{
    clamp_context *ctx = layer ? layer->model->ctx : NULL;
    const struct linear *base = as_linear(layer);
    clamp_lora_opts opts = {CLAMP_LORA_DEFAULTS};
    if (!layer || !options_read(ctx, "clamp_lora_new", &opts, given))
        return NULL;
    const char *name = name_string(ctx, layer->name);
    if (!base)
        fail(ctx, CLAMP_ERROR_ARGUMENT, "clamp_lora_new: %.200s is not a linear layer", name);
    if (opts.rank < 1 || !(opts.alpha > 0 && isfinite(opts.alpha)))
        fail(ctx, CLAMP_ERROR_ARGUMENT,
             "clamp_lora_new: the rank (%lld) and alpha (%g) must be positive",
             (long long)opts.rank, opts.alpha);
    dropout_check(ctx, "clamp_lora_new", opts.dropout);
    if (!base || !clamp_ok(ctx))
        return NULL;

    const clamp_layer *a = factor_new(layer, "lora_A", tensor_dim(base->weight, 1), opts.rank);
    const clamp_layer *b = factor_new(layer, "lora_B", opts.rank, tensor_dim(base->weight, 0));
    struct lora *lora = b ? layer_new(layer->model, name, sizeof *lora, apply_lora) : NULL;
    if (!lora)
        return NULL;
    *lora = (struct lora){lora->layer, layer, a, b, opts};
    tensor_fill(as_linear(b)->weight, 0);
    clamp_set_requires_grad(base->weight, false);
    if (base->bias)
        clamp_set_requires_grad(base->bias, false);
    return clamp_ok(ctx) ? &lora->layer : NULL;
}
