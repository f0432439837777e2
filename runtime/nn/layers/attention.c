#include "nn/model.h"
#include "ops/dropout.h"

#include <clamp/layers/attention.h>
#include <clamp/ops/attention.h>
#include <clamp/ops/matmul.h>
#include <clamp/ops/shape.h>

#include <math.h>

enum { QUERY, KEY, VALUE, ROLES };

struct attention {
    clamp_layer layer;
    int64_t width, heads;
    clamp_attention_layer_opts opts;
    clamp_tensor *in_weight, *in_bias, *out_weight, *out_bias;
};

static bool check_input(const struct attention *self, const clamp_tensor *x, const char *role)
{
    clamp_context *ctx = self->layer.model->ctx;
    if (!tensor_check(ctx, x, role))
        return false;
    return (x->shape.rank >= 2 && x->shape.rank < CLAMP_MAX_RANK &&
            tensor_dim(x, -1) == self->width) ||
           fail(ctx, CLAMP_ERROR_ARGUMENT,
                "%s: %s must be [batch..., length, %lld] with at most %d axes, not %s",
                name_string(ctx, self->layer.name), role, (long long)self->width,
                CLAMP_MAX_RANK - 1, SHAPE_TEXT(x->shape));
}

/* The third of a tensor that belongs to the query, the key or the value. Passes NULL through. */
static clamp_tensor *third_of(const struct attention *self, clamp_tensor *x, int axis, int role)
{
    return x ? clamp_slice(x, axis, role * self->width, (role + 1) * self->width, 1) : NULL;
}

/* From [..., length, width] to [..., heads, length, width / heads]. */
static clamp_tensor *split_heads(const struct attention *self, clamp_tensor *x)
{
    if (!clamp_ok(x->ctx))
        return x;
    struct shape shape = shape_with(x->shape, x->shape.rank - 1, self->heads);
    shape.dims[shape.rank - 1] = self->width / self->heads;
    return clamp_transpose(clamp_reshape(x, (clamp_dims){shape.rank, shape.dims}), -2, -3);
}

static clamp_tensor *join_heads(const struct attention *self, clamp_tensor *x)
{
    x = clamp_transpose(x, -2, -3);
    if (!clamp_ok(x->ctx))
        return x;
    struct shape shape = shape_without(x->shape, x->shape.rank - 2);
    shape.dims[shape.rank - 1] = self->width;
    return clamp_reshape(x, (clamp_dims){shape.rank, shape.dims});
}

static clamp_tensor *attend(const struct attention *self, clamp_tensor *const in[ROLES],
                            clamp_tensor *mask)
{
    bool one_input = in[QUERY] == in[KEY] && in[KEY] == in[VALUE];
    clamp_tensor *all = one_input ? clamp_linear(in[QUERY], self->in_weight, self->in_bias) : NULL;
    clamp_tensor *heads[ROLES];
    for (int role = 0; role < ROLES; role++) {
        clamp_tensor *projected =
            one_input ? third_of(self, all, -1, role)
                      : clamp_linear(in[role], third_of(self, self->in_weight, 0, role),
                                     third_of(self, self->in_bias, 0, role));
        heads[role] = split_heads(self, projected);
    }

    double dropout = clamp_model_is_training(self->layer.model) ? self->opts.dropout : 0;
    clamp_tensor *attended = clamp_attention(
        heads[QUERY], heads[KEY], heads[VALUE],
        CLAMP_ATTENTION_OPTS(.mask = mask, .causal = self->opts.causal, .dropout = dropout));
    return clamp_linear(join_heads(self, attended), self->out_weight, self->out_bias);
}

static clamp_tensor *apply_self_attention(const clamp_layer *layer, clamp_tensor *x)
{
    const struct attention *self = (const struct attention *)layer;
    check_input(self, x, "the input");
    return attend(self, (clamp_tensor *[ROLES]){x, x, x}, NULL);
}

clamp_tensor *clamp_attention_apply(const clamp_layer *layer, clamp_tensor *query,
                                    clamp_tensor *key, clamp_tensor *value, clamp_tensor *mask)
{
    clamp_context *ctx = layer ? layer->model->ctx : clamp_tensor_context(query);
    if (!layer || layer->apply != apply_self_attention) {
        fail(ctx, CLAMP_ERROR_ARGUMENT,
             "clamp_attention_apply needs a layer from clamp_attention_new");
        return tensor_placeholder(ctx);
    }
    const struct attention *self = (const struct attention *)layer;
    if (!check_input(self, query, "the query") || !check_input(self, key, "the key") ||
        !check_input(self, value, "the value") || !layer_scope_begin(layer))
        return tensor_placeholder(ctx);
    return clamp_scope_end(ctx, attend(self, (clamp_tensor *[ROLES]){query, key, value}, mask));
}

static clamp_tensor *add_bias(struct attention *self, const char *name, int64_t count)
{
    if (!self->opts.bias)
        return NULL;
    clamp_tensor *zeros = clamp_zeros(self->layer.model->ctx, CLAMP_F32, CLAMP_DIMS(count));
    return layer_add(&self->layer, name, ENTRY_WEIGHT, zeros);
}

clamp_layer *clamp_attention_new(clamp_model *model, const char *name, int64_t width, int64_t heads,
                                 const clamp_attention_layer_opts *given)
{
    clamp_context *ctx = model_context(model);
    clamp_attention_layer_opts opts = {CLAMP_ATTENTION_LAYER_DEFAULTS};
    options_read(ctx, __func__, &opts, given);
    dropout_check(ctx, __func__, opts.dropout);
    if (width < 1 || heads < 1 || width % heads != 0)
        fail(ctx, CLAMP_ERROR_ARGUMENT, "%s: a width of %lld does not divide into %lld heads",
             __func__, (long long)width, (long long)heads);
    shape_check(ctx, SHAPE(ROLES, width, width));
    struct attention *self = layer_new(model, name, sizeof *self, apply_self_attention);
    if (!self)
        return NULL;

    *self = (struct attention){self->layer, width, heads, opts};
    double xavier = sqrt(6 / (double)(width + ROLES * width));
    self->in_weight =
        layer_add(&self->layer, "in_proj_weight", ENTRY_MATRIX,
                  clamp_uniform(ctx, CLAMP_F32, CLAMP_DIMS(ROLES * width, width), -xavier, xavier));
    self->in_bias = add_bias(self, "in_proj_bias", ROLES * width);
    self->out_weight = layer_add(&self->layer, "out_proj.weight", ENTRY_MATRIX,
                                 uniform_for_fan_in(model, SHAPE(width, width), width));
    self->out_bias = add_bias(self, "out_proj.bias", width);
    return clamp_ok(ctx) ? &self->layer : NULL;
}
