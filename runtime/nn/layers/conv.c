#include "ops/conv/conv.h"
#include "nn/model.h"

#include <clamp/layers/conv.h>

struct conv {
    clamp_layer layer;
    struct conv_attrs attrs;
    clamp_tensor *weight, *bias;
};

static clamp_tensor *apply_conv(const clamp_layer *layer, clamp_tensor *x)
{
    const struct conv *conv = (const struct conv *)layer;
    return conv_apply(&conv->attrs, x, conv->weight, conv->bias);
}

static clamp_tensor *apply_conv_transpose(const clamp_layer *layer, clamp_tensor *x)
{
    const struct conv *conv = (const struct conv *)layer;
    return conv_transpose_apply(&conv->attrs, x, conv->weight, conv->bias);
}

static bool check_groups(clamp_context *ctx, const char *name, int64_t groups, int64_t in_channels,
                         int64_t out_channels)
{
    return (groups > 0 && in_channels % groups == 0 && out_channels % groups == 0) ||
           fail(ctx, CLAMP_ERROR_ARGUMENT,
                "%.200s: groups must be positive and divide both %lld and %lld channels, but is "
                "%lld",
                name, (long long)in_channels, (long long)out_channels, (long long)groups);
}

/* `shape` has the weight's axes that come before the kernel's. */
static clamp_layer *add_parameters(struct conv *conv, struct shape shape, bool has_bias,
                                   int64_t out_channels)
{
    const clamp_model *model = conv->layer.model;
    const struct window *window = &conv->attrs.window;
    for (int axis = SPATIAL_AXES - window->rank; axis < SPATIAL_AXES; axis++)
        shape.dims[shape.rank++] = window->kernel[axis];
    int64_t fan_in = shape_product(shape, 1, shape.rank);
    conv->weight =
        layer_add(&conv->layer, "weight", ENTRY_MATRIX, uniform_for_fan_in(model, shape, fan_in));
    if (has_bias)
        conv->bias = layer_add(&conv->layer, "bias", ENTRY_WEIGHT,
                               uniform_for_fan_in(model, SHAPE(out_channels), fan_in));
    return clamp_ok(model->ctx) ? &conv->layer : NULL;
}

static clamp_layer *conv_new(int rank, clamp_model *model, const char *name, int64_t in_channels,
                             int64_t out_channels, clamp_dims kernel,
                             const clamp_conv_layer_opts *given)
{
    clamp_context *ctx = model_context(model);
    clamp_conv_layer_opts opts = {CLAMP_CONV_LAYER_DEFAULTS};
    struct conv *conv = layer_new(model, name, sizeof *conv, apply_conv);
    if (!conv || !options_read(ctx, name, &opts, given) ||
        !check_groups(ctx, name, opts.groups, in_channels, out_channels) ||
        !window_read(ctx, name, rank,
                     (struct window_settings){kernel, opts.stride, opts.padding, opts.dilation},
                     &conv->attrs.window))
        return NULL;
    conv->attrs.groups = opts.groups;
    return add_parameters(conv, SHAPE(out_channels, in_channels / opts.groups), opts.bias,
                          out_channels);
}

static clamp_layer *conv_transpose_new(int rank, clamp_model *model, const char *name,
                                       int64_t in_channels, int64_t out_channels, clamp_dims kernel,
                                       const clamp_conv_transpose_layer_opts *given)
{
    clamp_context *ctx = model_context(model);
    clamp_conv_transpose_layer_opts opts = {CLAMP_CONV_TRANSPOSE_LAYER_DEFAULTS};
    struct conv *conv = layer_new(model, name, sizeof *conv, apply_conv_transpose);
    if (!conv || !options_read(ctx, name, &opts, given) ||
        !check_groups(ctx, name, opts.groups, in_channels, out_channels) ||
        !window_read(ctx, name, rank,
                     (struct window_settings){kernel, opts.stride, opts.padding, opts.dilation},
                     &conv->attrs.window) ||
        !conv_read_output_padding(ctx, name, opts.output_padding, &conv->attrs))
        return NULL;
    conv->attrs.groups = opts.groups;
    return add_parameters(conv, SHAPE(in_channels, out_channels / opts.groups), opts.bias,
                          out_channels);
}

clamp_layer *clamp_conv1d_new(clamp_model *model, const char *name, int64_t in_channels,
                              int64_t out_channels, clamp_dims kernel,
                              const clamp_conv_layer_opts *opts)
{
    return conv_new(1, model, name, in_channels, out_channels, kernel, opts);
}

clamp_layer *clamp_conv2d_new(clamp_model *model, const char *name, int64_t in_channels,
                              int64_t out_channels, clamp_dims kernel,
                              const clamp_conv_layer_opts *opts)
{
    return conv_new(2, model, name, in_channels, out_channels, kernel, opts);
}

clamp_layer *clamp_conv3d_new(clamp_model *model, const char *name, int64_t in_channels,
                              int64_t out_channels, clamp_dims kernel,
                              const clamp_conv_layer_opts *opts)
{
    return conv_new(3, model, name, in_channels, out_channels, kernel, opts);
}

clamp_layer *clamp_conv_transpose1d_new(clamp_model *model, const char *name, int64_t in_channels,
                                        int64_t out_channels, clamp_dims kernel,
                                        const clamp_conv_transpose_layer_opts *opts)
{
    return conv_transpose_new(1, model, name, in_channels, out_channels, kernel, opts);
}

clamp_layer *clamp_conv_transpose2d_new(clamp_model *model, const char *name, int64_t in_channels,
                                        int64_t out_channels, clamp_dims kernel,
                                        const clamp_conv_transpose_layer_opts *opts)
{
    return conv_transpose_new(2, model, name, in_channels, out_channels, kernel, opts);
}

clamp_layer *clamp_conv_transpose3d_new(clamp_model *model, const char *name, int64_t in_channels,
                                        int64_t out_channels, clamp_dims kernel,
                                        const clamp_conv_transpose_layer_opts *opts)
{
    return conv_transpose_new(3, model, name, in_channels, out_channels, kernel, opts);
}
