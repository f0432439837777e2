/* Each layer against PyTorch. The cases are those of tests/fixtures/pytorch/layer_cases.py. */
#include "support/oracle.h"

#define DIMS CLAMP_DIMS
#define NEW(kind, ...) clamp_##kind##_new(trial.model, "layer", __VA_ARGS__)
#define APPLIED(name, new_layer) LAYER_CASE(name, 0, new_layer, clamp_apply(trial.layer, X0))

static clamp_tensor *evaluate(const struct trial *trial, clamp_tensor *x)
{
    clamp_model_set_training(trial->model, false);
    return clamp_apply(trial->layer, x);
}

static clamp_tensor *train_then_evaluate(const struct trial *trial)
{
    clamp_apply(trial->layer, trial->in[0]);
    clamp_apply(trial->layer, trial->in[1]);
    return evaluate(trial, trial->in[2]);
}

static void norm_cases(void)
{
#define BATCH CLAMP_BATCH_NORM_LAYER_OPTS
    APPLIED("layer_norm", NEW(layer_norm, DIMS(4, 3), NULL));
    APPLIED("layer_norm-no_bias",
            NEW(layer_norm, DIMS(5), CLAMP_LAYER_NORM_OPTS(.eps = 0.1, .bias = 0)));
    APPLIED("layer_norm-plain", NEW(layer_norm, DIMS(5), CLAMP_LAYER_NORM_OPTS(.affine = 0)));
    APPLIED("rms_norm", NEW(rms_norm, DIMS(4, 3), NULL));
    APPLIED("rms_norm-plain", NEW(rms_norm, DIMS(5), CLAMP_RMS_NORM_OPTS(.eps = 0.1, .affine = 0)));
    APPLIED("group_norm", NEW(group_norm, 2, 4, NULL));
    APPLIED("group_norm-plain",
            NEW(group_norm, 2, 4, CLAMP_GROUP_NORM_OPTS(.eps = 0.1, .affine = 0)));
    APPLIED("batch_norm", NEW(batch_norm, 4, NULL));
    APPLIED("batch_norm-plain",
            NEW(batch_norm, 2, BATCH(.eps = 0.1, .momentum = 0.6, .affine = 0)));
    LAYER_CASE("batch_norm-untracked", 0, NEW(batch_norm, 2, BATCH(.track_running_stats = 0)),
               evaluate(&trial, X0));
    LAYER_CASE("batch_norm-evaluating", 0, NEW(batch_norm, 3, NULL), train_then_evaluate(&trial));
}

/* Projections, weights and heads are each rounded, going forward and going back. */
#define ATTENTION_CASE(name, width, heads, opts, result)                                           \
    LAYER_CASE("attention" name, 6, NEW(attention, width, heads, opts), result)

static void attention_cases(void)
{
#define OPTS CLAMP_ATTENTION_LAYER_OPTS
    ATTENTION_CASE("", 6, 2, NULL, clamp_apply(trial.layer, X0));
    ATTENTION_CASE("-causal", 4, 2, OPTS(.bias = 0, .causal = 1), clamp_apply(trial.layer, X0));
    ATTENTION_CASE("-evaluating", 4, 1, OPTS(.dropout = 0.5), evaluate(&trial, X0));
    ATTENTION_CASE("-dropout", 4, 1, OPTS(.dropout = 1), clamp_apply(trial.layer, X0));
    ATTENTION_CASE("-padding", 4, 2, NULL, clamp_attention_apply(trial.layer, X0, X1, X1, X2));
    ATTENTION_CASE("-additive", 4, 2, NULL, clamp_attention_apply(trial.layer, X0, X1, X2, X3));
}

FIXTURE_TEST(layers)
{
    APPLIED("linear", NEW(linear, 5, 3, NULL));
    APPLIED("linear-no_bias", NEW(linear, 5, 3, CLAMP_LINEAR_OPTS(.bias = 0)));
    APPLIED("conv1d", NEW(conv1d, 2, 3, DIMS(3), NULL));
    APPLIED("conv2d", NEW(conv2d, 4, 2, DIMS(3, 2),
                          CLAMP_CONV_LAYER_OPTS(.stride = DIMS(2, 1), .padding = DIMS(1),
                                                .dilation = DIMS(1, 2), .groups = 2)));
    APPLIED("conv3d", NEW(conv3d, 2, 2, DIMS(2), CLAMP_CONV_LAYER_OPTS(.bias = 0)));
    APPLIED("conv_transpose1d", NEW(conv_transpose1d, 2, 3, DIMS(3), NULL));
    APPLIED("conv_transpose2d",
            NEW(conv_transpose2d, 4, 6, DIMS(3, 2),
                CLAMP_CONV_TRANSPOSE_LAYER_OPTS(.stride = DIMS(2, 1), .padding = DIMS(1),
                                                .output_padding = DIMS(1, 0),
                                                .dilation = DIMS(1, 2), .groups = 2)));
    APPLIED("conv_transpose3d",
            NEW(conv_transpose3d, 2, 1, DIMS(2), CLAMP_CONV_TRANSPOSE_LAYER_OPTS(.bias = 0)));
    APPLIED("embedding", NEW(embedding, 5, 3, NULL));
    APPLIED("embedding-padding", NEW(embedding, 3, 2, CLAMP_EMBEDDING_OPTS(.padding_idx = 1)));
    APPLIED("dropout", NEW(dropout, 1));
    LAYER_CASE("dropout-evaluating", 0, NEW(dropout, 0.5), evaluate(&trial, X0));
    norm_cases();
    attention_cases();
}

/* The mean and the mean square are each within five standard errors of PyTorch's. */
static void check_distribution(const clamp_tensor *tensor)
{
    const char *name = clamp_tensor_name(tensor);
    const clamp_tensor *expected = fixture_tensor("%s", name);
    if (!CHECKF(expected, "PyTorch has no %s", name))
        return;
    double *moments = values_of(expected), *values = values_of(tensor), sum = 0, squares = 0;
    int64_t count = clamp_tensor_count(tensor);
    for (int64_t i = 0; i < count; i++) {
        sum += values[i];
        squares += values[i] * values[i];
    }
    double n = (double)count;
    CHECKF(is_close(sum / n, moments[0], 5 * sqrt((moments[1] - pow(moments[0], 2)) / n)) &&
               is_close(squares / n, moments[1], 5 * sqrt((moments[2] - pow(moments[1], 2)) / n)),
           "%s has the moments %g and %g, not %g and %g", name, sum / n, squares / n, moments[0],
           moments[1]);
    free(moments);
    free(values);
}

FIXTURE_TEST(initial)
{
    clamp_model *model = clamp_model_new(ctx);
    clamp_linear_new(model, "linear", 20, 512, NULL);
    clamp_conv1d_new(model, "conv1d", 4, 512, DIMS(3), NULL);
    clamp_conv2d_new(model, "conv2d", 8, 512, DIMS(3), CLAMP_CONV_LAYER_OPTS(.groups = 4));
    clamp_conv3d_new(model, "conv3d", 2, 512, DIMS(2), NULL);
    clamp_embedding_new(model, "embedding", 2, 4096, CLAMP_EMBEDDING_OPTS(.padding_idx = 0));
    clamp_attention_new(model, "attention", 64, 2, NULL);
    clamp_layer_norm_new(model, "layer_norm", DIMS(4), NULL);
    clamp_rms_norm_new(model, "rms_norm", DIMS(4), NULL);
    clamp_group_norm_new(model, "group_norm", 2, 4, NULL);
    clamp_batch_norm_new(model, "batch_norm", 4, NULL);
    clamp_conv_transpose2d_new(model, "conv_transpose2d", 8, 512, DIMS(3),
                               CLAMP_CONV_TRANSPOSE_LAYER_OPTS(.groups = 4));
    const clamp_tensor *parameter;
    for (int i = 0; (parameter = clamp_model_parameter_at(model, i)); i++)
        check_distribution(parameter);
    check_distribution(clamp_model_get(model, "batch_norm.running_mean"));
    check_distribution(clamp_model_get(model, "batch_norm.running_var"));
    clamp_model_free(&model);
}
