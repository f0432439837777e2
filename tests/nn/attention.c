#include "support/test.h"

enum { WIDTH = 6, HEADS = 2, HEAD_SIZE = WIDTH / HEADS };

static double largest_magnitude(const clamp_tensor *tensor)
{
    double *values = values_of(tensor), most = 0;
    for (int64_t i = 0; i < clamp_tensor_count(tensor); i++)
        most = isnan(values[i]) ? INFINITY : fmax(most, fabs(values[i]));
    free(values);
    return most;
}

#define CHECK_ALIKE(a, b) CHECK_NEAR(largest_magnitude(clamp_sub(a, b)), 0, 1e-5)

TEST(parameters_start_as_in_pytorch)
{
    clamp_model *model = clamp_model_new(ctx);
    clamp_attention_new(model, "attn", 64, 4, NULL);
    clamp_attention_new(model, "bare", 8, 2, CLAMP_ATTENTION_LAYER_OPTS(.bias = 0));
    const struct {
        const char *name;
        int count;
        double bound;
    } expected[] = {
        {"attn.in_proj_weight", 192 * 64, sqrt(6.0 / 256)},
        {"attn.in_proj_bias", 192, 0},
        {"attn.out_proj.weight", 64 * 64, 0.125},
        {"attn.out_proj.bias", 64, 0},
    };
    for (int i = 0; i < (int)COUNT_OF(expected); i++) {
        clamp_tensor *parameter = clamp_model_parameter_at(model, i);
        CHECK(strcmp(clamp_tensor_name(parameter), expected[i].name) == 0);
        CHECK_EQ(clamp_tensor_count(parameter), expected[i].count);
        CHECK_NEAR(largest_magnitude(parameter), expected[i].bound, expected[i].bound / 100);
    }
    CHECK(clamp_model_parameter_at(model, 5) && !clamp_model_parameter_at(model, 6));
    clamp_model_free(&model);
}

/* The layer named "attn", one head at a time. */
static clamp_tensor *by_heads(clamp_model *model, clamp_tensor *const in[3],
                              const clamp_attention_opts *opts)
{
    clamp_tensor *weight = clamp_model_get(model, "attn.in_proj_weight");
    clamp_tensor *bias = clamp_model_get(model, "attn.in_proj_bias");
    clamp_tensor *out_weight = clamp_model_get(model, "attn.out_proj.weight");
    clamp_tensor *sum = clamp_model_get(model, "attn.out_proj.bias");
    for (int64_t start = 0; start < WIDTH; start += HEAD_SIZE) {
        clamp_tensor *parts[3];
        for (int64_t role = 0, row = start; role < 3; role++, row += WIDTH)
            parts[role] = clamp_linear(in[role], clamp_slice(weight, 0, row, row + HEAD_SIZE, 1),
                                       clamp_slice(bias, 0, row, row + HEAD_SIZE, 1));
        clamp_tensor *head = clamp_attention(parts[0], parts[1], parts[2], opts);
        sum = clamp_add(
            sum, clamp_linear(head, clamp_slice(out_weight, 1, start, start + HEAD_SIZE, 1), NULL));
    }
    return sum;
}

static clamp_layer *random_layer(clamp_model *model, const clamp_attention_layer_opts *opts)
{
    clamp_layer *layer = clamp_attention_new(model, "attn", WIDTH, HEADS, opts);
    clamp_tensor *parameter;
    for (int i = 0; (parameter = clamp_model_parameter_at(model, i)); i++)
        clamp_tensor_assign(parameter,
                            clamp_uniform(ctx, CLAMP_F32, clamp_tensor_shape(parameter), -1, 1));
    return layer;
}

static clamp_tensor *sequences(int64_t length)
{
    return clamp_uniform(ctx, CLAMP_F32, CLAMP_DIMS(2, length, WIDTH), -1, 1);
}

static void check_values_and_gradients(clamp_model *model, clamp_tensor *actual,
                                       clamp_tensor *expected)
{
    CHECK_ALIKE(actual, expected);
    clamp_tensor *upstream = sequences(clamp_tensor_size(actual, 1)), *parameter;
    clamp_backward_with(actual, CLAMP_BACKWARD_OPTS(.grad = upstream));
    for (int i = 0; (parameter = clamp_model_parameter_at(model, i)); i++)
        CHECK(largest_magnitude(clamp_grad(parameter)) > 0.1);
    clamp_backward_with(expected, CLAMP_BACKWARD_OPTS(.grad = clamp_neg(upstream)));
    for (int i = 0; (parameter = clamp_model_parameter_at(model, i)); i++)
        CHECK_NEAR(largest_magnitude(clamp_grad(parameter)), 0, 1e-5);
}

TEST(causal_self_attention)
{
    clamp_model *model = clamp_model_new(ctx);
    clamp_layer *layer = random_layer(model, CLAMP_ATTENTION_LAYER_OPTS(.causal = 1));
    clamp_tensor *x = sequences(5), *in[] = {x, x, x};
    check_values_and_gradients(model, clamp_apply(layer, x),
                               by_heads(model, in, CLAMP_ATTENTION_OPTS(.causal = 1)));
    clamp_tensor *unbatched = clamp_reshape(clamp_slice(x, 0, 0, 1, 1), CLAMP_DIMS(5, WIDTH));
    CHECK_ALIKE(clamp_apply(layer, unbatched), clamp_slice(clamp_apply(layer, x), 0, 0, 1, 1));
    clamp_model_free(&model);
}

TEST(separate_inputs_and_a_mask_where_true_attends)
{
    clamp_model *model = clamp_model_new(ctx);
    clamp_layer *layer = random_layer(model, NULL);
    clamp_tensor *query = sequences(4), *key = sequences(3), *value = sequences(3);
    clamp_tensor *shown[] = {query, clamp_slice(key, 1, 0, 2, 1), clamp_slice(value, 1, 0, 2, 1)};
    check_values_and_gradients(
        model, clamp_attention_apply(layer, query, key, value, VECTOR(CLAMP_U8, 1, 1, 0)),
        by_heads(model, shown, NULL));
    clamp_model_free(&model);
}

TEST(dropout_is_only_for_training)
{
    clamp_model *model = clamp_model_new(ctx);
    clamp_layer *layer = random_layer(model, CLAMP_ATTENTION_LAYER_OPTS(.dropout = 1));
    clamp_tensor *x = sequences(5), *in[] = {x, x, x};
    CHECK_ALIKE(clamp_apply(layer, x), clamp_model_get(model, "attn.out_proj.bias"));
    clamp_model_set_training(model, false);
    CHECK_ALIKE(clamp_apply(layer, x), by_heads(model, in, NULL));
    clamp_model_free(&model);
}

TEST(bad_arguments_are_named)
{
    clamp_model *model = clamp_model_new(ctx);
    CHECK(!clamp_attention_new(model, "attn", 6, 4, NULL));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "width of 6", "4 heads");
    CHECK(!clamp_attention_new(model, "attn", INT64_MAX, 1, NULL));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "limit");
    CHECK(!clamp_attention_new(model, "attn", 6, 2, CLAMP_ATTENTION_LAYER_OPTS(.dropout = -1)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "dropout probability");

    clamp_layer *layer = random_layer(model, NULL);
    clamp_tensor *x = sequences(2);
    clamp_apply(layer, clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(WIDTH)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "attn: the input must be [batch..., length, 6]");
    clamp_attention_apply(layer, x, NULL, x, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "the key is NULL");
    clamp_attention_apply(layer, x, x, sequences(3), NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "attn/attention#", "same length");
    clamp_attention_apply(clamp_linear_new(model, "fc", 2, 2, NULL), x, x, x, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "a layer from clamp_attention_new");
    clamp_attention_apply(NULL, x, x, x, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "a layer from clamp_attention_new");
    clamp_model_free(&model);
}
