#include "nn/model.h"

#include <clamp/layers/norm.h>
#include <clamp/ops/norm.h>

#include <float.h>

struct norm {
    clamp_layer layer;
    struct shape shape; /* of each parameter and buffer */
    int64_t groups;
    double eps, momentum;
    clamp_tensor *weight, *bias, *running_mean, *running_var;
};

struct norm_recipe {
    const char *function;
    clamp_tensor *(*apply)(const clamp_layer *layer, clamp_tensor *x);
    clamp_dims shape;
    int64_t groups;
    double eps, momentum;
    bool weight, bias, statistics;
};

static clamp_dims dims_of(const struct norm *norm)
{
    return (clamp_dims){norm->shape.rank, norm->shape.dims};
}

static clamp_tensor *add_filled(struct norm *norm, const char *name, enum entry_kind kind,
                                double value)
{
    clamp_tensor *initial = clamp_full(norm->layer.model->ctx, CLAMP_F32, dims_of(norm), value);
    return layer_add(&norm->layer, name, kind, initial);
}

static bool check_recipe(clamp_context *ctx, const struct norm_recipe *recipe, struct shape *shape)
{
    if (!shape_from_dims(ctx, recipe->shape, shape) || !shape_check(ctx, *shape))
        return false;
    if (shape->rank == 0)
        return fail(ctx, CLAMP_ERROR_ARGUMENT, "%s: the shape needs at least one axis",
                    recipe->function);
    if (!(recipe->eps >= 0 && recipe->eps <= FLT_MAX))
        return fail(ctx, CLAMP_ERROR_ARGUMENT, "%s: eps must be finite and not negative, but is %g",
                    recipe->function, recipe->eps);
    return (recipe->momentum >= 0 && recipe->momentum <= 1) ||
           fail(ctx, CLAMP_ERROR_ARGUMENT, "%s: momentum must be from 0 to 1, not %g",
                recipe->function, recipe->momentum);
}

static clamp_layer *norm_new(clamp_model *model, const char *name, struct norm_recipe recipe)
{
    clamp_context *ctx = model_context(model);
    struct shape shape;
    if (!check_recipe(ctx, &recipe, &shape))
        return NULL;
    struct norm *norm = layer_new(model, name, sizeof *norm, recipe.apply);
    if (!norm)
        return NULL;
    *norm = (struct norm){norm->layer, shape, recipe.groups, recipe.eps, recipe.momentum};
    if (recipe.weight)
        norm->weight = add_filled(norm, "weight", ENTRY_NORM_WEIGHT, 1);
    if (recipe.weight && recipe.bias)
        norm->bias = add_filled(norm, "bias", ENTRY_NORM_WEIGHT, 0);
    if (recipe.statistics) {
        norm->running_mean = add_filled(norm, "running_mean", ENTRY_BUFFER, 0);
        norm->running_var = add_filled(norm, "running_var", ENTRY_BUFFER, 1);
    }
    return clamp_ok(ctx) ? &norm->layer : NULL;
}

static clamp_tensor *apply_layer_norm(const clamp_layer *layer, clamp_tensor *x)
{
    const struct norm *norm = (const struct norm *)layer;
    return clamp_layer_norm(x, dims_of(norm), norm->weight, norm->bias, norm->eps);
}

clamp_layer *clamp_layer_norm_new(clamp_model *model, const char *name, clamp_dims shape,
                                  const clamp_layer_norm_opts *given)
{
    clamp_layer_norm_opts opts = {CLAMP_LAYER_NORM_DEFAULTS};
    options_read(model_context(model), __func__, &opts, given);
    return norm_new(model, name,
                    (struct norm_recipe){__func__, apply_layer_norm, shape, .eps = opts.eps,
                                         .weight = opts.affine, .bias = opts.bias});
}

static clamp_tensor *apply_rms_norm(const clamp_layer *layer, clamp_tensor *x)
{
    const struct norm *norm = (const struct norm *)layer;
    return clamp_rms_norm(x, dims_of(norm), norm->weight, norm->eps);
}

clamp_layer *clamp_rms_norm_new(clamp_model *model, const char *name, clamp_dims shape,
                                const clamp_rms_norm_opts *given)
{
    clamp_rms_norm_opts opts = {CLAMP_RMS_NORM_DEFAULTS};
    options_read(model_context(model), __func__, &opts, given);
    return norm_new(model, name,
                    (struct norm_recipe){__func__, apply_rms_norm, shape, .eps = opts.eps,
                                         .weight = opts.affine});
}

/* The ops cannot tell when the layer has no parameters. */
static void check_channels(const struct norm *norm, const clamp_tensor *x)
{
    if (x->shape.rank < 2 || x->shape.dims[1] != norm->shape.dims[0])
        fail(x->ctx, CLAMP_ERROR_ARGUMENT, "%s takes [batch, %lld, ...], not %s",
             name_string(x->ctx, norm->layer.name), (long long)norm->shape.dims[0],
             SHAPE_TEXT(x->shape));
}

static clamp_tensor *apply_group_norm(const clamp_layer *layer, clamp_tensor *x)
{
    const struct norm *norm = (const struct norm *)layer;
    check_channels(norm, x);
    return clamp_group_norm(x, norm->groups, norm->weight, norm->bias, norm->eps);
}

clamp_layer *clamp_group_norm_new(clamp_model *model, const char *name, int64_t groups,
                                  int64_t channels, const clamp_group_norm_opts *given)
{
    clamp_group_norm_opts opts = {CLAMP_GROUP_NORM_DEFAULTS};
    options_read(model_context(model), __func__, &opts, given);
    if (groups < 1 || channels % groups != 0)
        fail(model_context(model), CLAMP_ERROR_ARGUMENT,
             "%s: %lld channels do not divide into %lld groups", __func__, (long long)channels,
             (long long)groups);
    return norm_new(model, name,
                    (struct norm_recipe){__func__, apply_group_norm, CLAMP_DIMS(channels), groups,
                                         opts.eps, .weight = opts.affine, .bias = true});
}

static clamp_tensor *apply_batch_norm(const clamp_layer *layer, clamp_tensor *x)
{
    const struct norm *norm = (const struct norm *)layer;
    check_channels(norm, x);
    bool training = clamp_model_is_training(layer->model) || !norm->running_mean;
    return clamp_batch_norm(
        x, norm->running_mean, norm->running_var, norm->weight, norm->bias,
        CLAMP_BATCH_NORM_OPTS(.training = training, .momentum = norm->momentum, .eps = norm->eps));
}

clamp_layer *clamp_batch_norm_new(clamp_model *model, const char *name, int64_t channels,
                                  const clamp_batch_norm_layer_opts *given)
{
    clamp_batch_norm_layer_opts opts = {CLAMP_BATCH_NORM_LAYER_DEFAULTS};
    options_read(model_context(model), __func__, &opts, given);
    return norm_new(model, name,
                    (struct norm_recipe){__func__, apply_batch_norm, CLAMP_DIMS(channels),
                                         .eps = opts.eps, .momentum = opts.momentum,
                                         .weight = opts.affine, .bias = true,
                                         .statistics = opts.track_running_stats});
}
