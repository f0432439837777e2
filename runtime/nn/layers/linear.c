#include "nn/layers/linear.h"

#include <clamp/ops/matmul.h>

static clamp_tensor *apply_linear(const clamp_layer *layer, clamp_tensor *x)
{
    const struct linear *linear = (const struct linear *)layer;
    return clamp_linear(x, linear->weight, linear->bias);
}

const struct linear *as_linear(const clamp_layer *layer)
{
    return layer && layer->apply == apply_linear ? (const struct linear *)layer : NULL;
}

clamp_layer *clamp_linear_new(clamp_model *model, const char *name, int64_t in_features,
                              int64_t out_features, const clamp_linear_opts *given)
{
    clamp_context *ctx = model_context(model);
    clamp_linear_opts opts = {CLAMP_LINEAR_DEFAULTS};
    options_read(ctx, "clamp_linear_new", &opts, given);
    struct linear *linear = layer_new(model, name, sizeof *linear, apply_linear);
    if (!linear)
        return NULL;
    linear->weight =
        layer_add(&linear->layer, "weight", ENTRY_MATRIX,
                  uniform_for_fan_in(model, SHAPE(out_features, in_features), in_features));
    if (opts.bias)
        linear->bias = layer_add(&linear->layer, "bias", ENTRY_WEIGHT,
                                 uniform_for_fan_in(model, SHAPE(out_features), in_features));
    return clamp_ok(ctx) ? &linear->layer : NULL;
}
