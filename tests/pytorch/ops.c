/* Each op against PyTorch. The cases are those of tests/fixtures/pytorch/op_cases.py. */
#include "support/oracle.h"

#include <float.h>

#define DIMS CLAMP_DIMS
#define LIST(...) ((clamp_tensor *[]){__VA_ARGS__})

/* Valid until the next call. */
static const char *variant(const char *name, const char *suffix)
{
    static char joined[128];
    snprintf(joined, sizeof joined, "%s%s", name, suffix);
    return joined;
}

/* Against `b`, or against 1 if that is NULL. */
static clamp_tensor *every_relation(clamp_tensor *a, clamp_tensor *b)
{
    clamp_tensor *results[CLAMP_GE + 1];
    for (clamp_relation relation = CLAMP_EQ; relation <= CLAMP_GE; relation++)
        results[relation] =
            b ? clamp_compare(a, relation, b) : clamp_compare_scalar(a, relation, 1);
    return clamp_concat(results, COUNT_OF(results), 0);
}

static clamp_tensor *unrecorded_relu(clamp_tensor *x)
{
    clamp_no_grad_begin(ctx);
    x = clamp_relu(x);
    clamp_no_grad_end(ctx);
    return x;
}

FIXTURE_TEST(arithmetic)
{
    CASE("add", clamp_add(X0, X1));
    CASE("add-scalar", clamp_add_scalar(X0, 0.3));
    CASE("add-rank_0", clamp_add(X0, X1));
    CASE("sub", clamp_sub(X0, X1));
    CASE("sub-scalar", clamp_sub_scalar(X0, 0.3));
    CASE("sub-from_scalar", clamp_scalar_sub(0.3, X0));
    CASE("mul", clamp_mul(X0, X1));
    CASE("mul-scalar", clamp_mul_scalar(X0, 0.3));
    CASE("mul-neg", clamp_neg(X0));
    CASE("mul-same", clamp_mul(X0, X0));
    CASE("mul-detach", clamp_mul(X0, clamp_detach(X0)));
    CASE("mul-no_grad", clamp_mul(X0, unrecorded_relu(X0)));
    CASE("div", clamp_div(X0, X1));
    CASE("div-scalar", clamp_div_scalar(X0, 0.3));
    CASE("div-of_scalar", clamp_scalar_div(0.3, X0));
    CASE("div-by_zero", clamp_div(X0, X1));
    CASE("pow", clamp_pow(X0, X1));
    CASE("pow-edges", clamp_pow(X0, X1));
    CASE("pow-0", clamp_pow_scalar(X0, 0));
    CASE("pow-1", clamp_pow_scalar(X0, 1));
    CASE("pow-2", clamp_pow_scalar(X0, 2));
    CASE("pow-3", clamp_pow_scalar(X0, 3));
    CASE("pow--1", clamp_pow_scalar(X0, -1));
    CASE("pow-0.5", clamp_pow_scalar(X0, 0.5));
    CASE("pow-of_scalar", clamp_scalar_pow(2.5, X0));
    CASE("pow-of_zero", clamp_scalar_pow(0, X0));
    CASE("minimum", clamp_minimum(X0, X1));
    CASE("minimum-ties", clamp_minimum(X0, X1));
    CASE("maximum", clamp_maximum(X0, X1));
    CASE("maximum-ties", clamp_maximum(X0, X1));
    CASE("where", clamp_where(X0, X1, X2));
    CASE("where-hides_nan", clamp_where(X0, X1, X2));
    CASE("masked_fill", clamp_masked_fill(X0, X1, 0.3));
    CASE("masked_fill-inf", clamp_masked_fill(X0, X1, -INFINITY));
    CASE("compare", every_relation(X0, X1));
    CASE("compare-scalar", every_relation(X0, NULL));
    CASE("compare-integers", clamp_compare(X0, CLAMP_GE, X1));
    CASE("cast", clamp_cast(X0, CLAMP_F32));
    CASE("cast-fp16", clamp_cast(X0, CLAMP_F16));
    CASE("cast-bf16", clamp_cast(X0, CLAMP_BF16));
    CASE("cast-i32", clamp_cast(X0, CLAMP_I32));
    CASE("cast-mask", clamp_cast(X0, CLAMP_F32));
}

#define FUNCTION_CASES(name, result)                                                               \
    CASE(name, result);                                                                            \
    CASE(name "-extremes", result)

FIXTURE_TEST(functions)
{
    FUNCTION_CASES("abs", clamp_abs(X0));
    FUNCTION_CASES("exp", clamp_exp(X0));
    FUNCTION_CASES("log", clamp_log(X0));
    FUNCTION_CASES("log1p", clamp_log1p(X0));
    FUNCTION_CASES("sqrt", clamp_sqrt(X0));
    FUNCTION_CASES("rsqrt", clamp_rsqrt(X0));
    FUNCTION_CASES("clip", clamp_clip(X0, -0.5, 1));
    FUNCTION_CASES("relu", clamp_relu(X0));
    FUNCTION_CASES("leaky_relu", clamp_leaky_relu(X0, 0.2));
    FUNCTION_CASES("gelu", clamp_gelu(X0));
    FUNCTION_CASES("gelu_tanh", clamp_gelu_tanh(X0));
    FUNCTION_CASES("silu", clamp_silu(X0));
    FUNCTION_CASES("sigmoid", clamp_sigmoid(X0));
    FUNCTION_CASES("tanh", clamp_tanh(X0));
    FUNCTION_CASES("softplus", clamp_softplus(X0));
    FUNCTION_CASES("elu", clamp_elu(X0, 0.7));
    FUNCTION_CASES("hardsigmoid", clamp_hardsigmoid(X0));
    FUNCTION_CASES("hardswish", clamp_hardswish(X0));
    CASE("floor", clamp_floor(X0));
    CASE("ceil", clamp_ceil(X0));
    CASE("round", clamp_round(X0));
    CASE("sign", clamp_sign(X0));
    CASE("sign-integers", clamp_sign(X0));
    CASE("clip-one_side", clamp_clip(X0, 0, INFINITY));
    CASE("dropout-0", clamp_dropout(X0, 0));
    CASE("dropout-1", clamp_dropout(X0, 1));
    ROUNDED_CASE("dropout", 1,
                 clamp_max(clamp_dropout(clamp_expand(X0, DIMS(64, 5)), 0.3), DIMS(0), false));
}

/* The last arguments are those that come before the axes. */
#define AXES_CASES(name, function, ...)                                                            \
    CASE(name, function(__VA_ARGS__, CLAMP_ALL_AXES, false));                                      \
    CASE(name "-last", function(__VA_ARGS__, DIMS(-1), false));                                    \
    CASE(name "-outer_kept", function(__VA_ARGS__, DIMS(0, 2), true))

FIXTURE_TEST(reductions)
{
    AXES_CASES("sum", clamp_sum, X0);
    AXES_CASES("mean", clamp_mean, X0);
    AXES_CASES("max", clamp_max, X0);
    AXES_CASES("min", clamp_min, X0);
    AXES_CASES("var", clamp_var, X0, 1);
    AXES_CASES("norm", clamp_norm, X0, 2);
    AXES_CASES("logsumexp", clamp_logsumexp, X0);
    CASE("sum-mask", clamp_sum(X0, CLAMP_ALL_AXES, false));
    CASE("sum-empty", clamp_sum(X0, DIMS(1), false));
    CASE("mean-empty", clamp_mean(X0, DIMS(1), false));
    CASE("max-ties", clamp_max(X0, DIMS(1), false));
    CASE("min-ties", clamp_min(X0, DIMS(1), false));
    CASE("argmax", clamp_argmax(X0, CLAMP_ALL_AXES, false));
    CASE("argmax-ties", clamp_argmax(X0, DIMS(1), false));
    CASE("argmax-first_kept", clamp_argmax(X0, DIMS(0), true));
    CASE("var-biased", clamp_var(X0, 0, DIMS(0), false));
    CASE("var-correction", clamp_var(X0, 2.5, DIMS(0), false));
    CASE("var-of_one", clamp_var(X0, 1, DIMS(0), false));
    CASE("var-large_mean", clamp_var(X0, 1, CLAMP_ALL_AXES, false));
    CASE("norm-1", clamp_norm(X0, 1, DIMS(1), false));
    CASE("norm-1.5", clamp_norm(X0, 1.5, DIMS(1), false));
    CASE("norm-2", clamp_norm(X0, 2, DIMS(1), false));
    CASE("norm-3", clamp_norm(X0, 3, DIMS(1), false));
    CASE("norm-inf", clamp_norm(X0, INFINITY, DIMS(1), false));
    CASE("logsumexp-wide", clamp_logsumexp(X0, DIMS(1), false));
    CASE("softmax", clamp_softmax(X0, -1));
    CASE("softmax-middle", clamp_softmax(X0, 1));
    CASE("softmax-wide", clamp_softmax(X0, 1));
    CASE("log_softmax", clamp_log_softmax(X0, -1));
    CASE("log_softmax-middle", clamp_log_softmax(X0, 1));
    CASE("log_softmax-wide", clamp_log_softmax(X0, 1));
}

static clamp_tensor *parts_in_reverse(clamp_tensor *x)
{
    clamp_tensor *parts[3];
    clamp_split(x, DIMS(1, 4, 2), 1, parts);
    return clamp_concat(LIST(parts[2], parts[1], parts[0]), 3, 1);
}

FIXTURE_TEST(shapes)
{
    CASE("reshape", clamp_reshape(X0, DIMS(4, -1)));
    CASE("contiguous", clamp_contiguous(clamp_transpose(X0, 0, -1)));
    CASE("reshape-copies", clamp_reshape(clamp_transpose(X0, 0, -1), DIMS(-1)));
    CASE("permute", clamp_permute(X0, DIMS(2, 0, -2)));
    CASE("permute-transpose", clamp_transpose(X0, -1, 1));
    CASE("expand", clamp_expand(X0, DIMS(2, -1, 4)));
    CASE("slice", clamp_slice(X0, 1, 1, 6, 2));
    CASE("slice-from_end", clamp_slice(X0, 0, -3, CLAMP_END, 1));
    CASE("slice-past_ends", clamp_slice(X0, 0, -9, 9, 3));
    CASE("slice-empty", clamp_slice(X0, 0, 3, 1, 1));
    CASE("split", parts_in_reverse(X0));
    CASE("concat", clamp_concat(trial.in, 3, -2));
    CASE("concat-repeats", clamp_concat(LIST(X0, X0), 2, 0));
    CASE("gather", clamp_gather(X0, 1, X1));
    CASE("gather-last", clamp_gather(X0, -1, X1));
    CASE("index_select", clamp_index_select(X0, 1, X1));
    CASE("index_select-integers", clamp_index_select(X0, 0, X1));
    CASE("embedding", clamp_embedding(X0, X1, NULL));
    CASE("embedding-bytes", clamp_embedding(X0, X1, NULL));
    CASE("embedding-padding", clamp_embedding(X0, X1, CLAMP_EMBEDDING_OPTS(.padding_idx = -2)));
    CASE("scatter", clamp_scatter(X0, 1, X1, X2));
    CASE("scatter-repeats", clamp_scatter(X0, -1, X1, X2));
    CASE("scatter-integers", clamp_scatter(X0, 1, X1, X2));
    CASE("scatter_add", clamp_scatter_add(X0, 1, X1, X2));
}

static clamp_tensor *linear_of(void *user, clamp_tensor *const *inputs)
{
    (void)user;
    return clamp_linear(inputs[0], inputs[1], NULL);
}

FIXTURE_TEST(products)
{
    CASE("matmul", clamp_matmul(X0, X1));
    CASE("matmul-transposed", clamp_matmul(clamp_transpose(X0, 0, 1), clamp_transpose(X1, 0, 1)));
    CASE("matmul-batched", clamp_matmul(X0, X1));
    CASE("matmul-broadcast", clamp_matmul(X0, X1));
    CASE("matmul-by_matrix", clamp_matmul(X0, X1));
    CASE("matmul-by_vector", clamp_matmul(X0, X1));
    CASE("matmul-of_vector", clamp_matmul(X0, X1));
    CASE("matmul-dot", clamp_matmul(X0, X1));
    CASE("matmul-empty", clamp_matmul(X0, X1));
    CASE("matmul-nan", clamp_matmul(X0, X1));
    CASE("linear", clamp_linear(X0, X1, X2));
    CASE("linear-vector", clamp_linear(X0, X1, NULL));
    ROUNDED_CASE("linear-tied", 1, clamp_linear(clamp_embedding(X0, X1, NULL), X1, NULL));
    CASE("recompute", clamp_recompute(linear_of, NULL, trial.in, 2));
}

/* It keeps its weights, and the gradient of its scores, in 16 bits. */
#define ATTENTION_CASE(name, ...)                                                                  \
    ROUNDED_CASE("attention" name, 2,                                                              \
                 clamp_attention(X0, X1, X2, CLAMP_ATTENTION_OPTS(__VA_ARGS__)))

FIXTURE_TEST(attention)
{
    ATTENTION_CASE("", .mask = NULL);
    ATTENTION_CASE("-scale", .scale = 0.3);
    ATTENTION_CASE("-causal", .causal = 1);
    ATTENTION_CASE("-causal_more_keys", .causal = 1);
    ATTENTION_CASE("-causal_fewer_keys", .causal = 1);
    ATTENTION_CASE("-padding", .mask = X3);
    ATTENTION_CASE("-hidden_row", .mask = X3);
    ATTENTION_CASE("-additive", .mask = X3);
    ATTENTION_CASE("-additive_inf", .mask = X3);
    ATTENTION_CASE("-causal_masked", .mask = X3, .causal = 1);
    ATTENTION_CASE("-shared_keys", .mask = NULL);
    ROUNDED_CASE("attention-dropout", 2,
                 clamp_max(clamp_attention(X0, X1, X2, CLAMP_ATTENTION_OPTS(.dropout = 0.3)),
                           DIMS(0), false));
}

#define CONV CLAMP_CONV_OPTS
#define TRANSPOSE CLAMP_CONV_TRANSPOSE_OPTS

FIXTURE_TEST(convolutions)
{
    CASE("conv1d", clamp_conv1d(X0, X1, X2, NULL));
    CASE("conv1d-all", clamp_conv1d(X0, X1, X2,
                                    CONV(.stride = DIMS(2), .padding = DIMS(3), .dilation = DIMS(2),
                                         .groups = 2)));
    CASE("conv1d-unbatched", clamp_conv1d(X0, X1, NULL, NULL));
    CASE("conv2d", clamp_conv2d(X0, X1, X2, CONV(.padding = DIMS(1))));
    CASE("conv2d-channels", clamp_conv2d(X0, X1, X2, CONV(.padding = DIMS(1))));
    CASE("conv2d-all", clamp_conv2d(X0, X1, X2,
                                    CONV(.stride = DIMS(2, 1), .padding = DIMS(1, 2),
                                         .dilation = DIMS(1, 2), .groups = 2)));
    CASE("conv2d-pointwise", clamp_conv2d(X0, X1, NULL, NULL));
    CASE("conv2d-patches", clamp_conv2d(X0, X1, X2, CONV(.stride = DIMS(3))));
    CASE("conv2d-depthwise", clamp_conv2d(X0, X1, X2, CONV(.padding = DIMS(1), .groups = 3)));
    CASE("conv2d-multiplier", clamp_conv2d(X0, X1, NULL, CONV(.stride = DIMS(2), .groups = 2)));
    CASE("conv3d", clamp_conv3d(X0, X1, X2, NULL));
    CASE("conv3d-all", clamp_conv3d(X0, X1, X2,
                                    CONV(.stride = DIMS(1, 2, 3), .padding = DIMS(2, 0, 1),
                                         .dilation = DIMS(2, 1, 1), .groups = 2)));
    CASE("unfold", clamp_unfold(X0, DIMS(2), NULL));
    CASE("unfold-all", clamp_unfold(X0, DIMS(2, 3),
                                    CLAMP_UNFOLD_OPTS(.stride = DIMS(2, 1), .padding = DIMS(1, 0),
                                                      .dilation = DIMS(1, 2))));
    CASE("unfold-unbatched", clamp_unfold(X0, DIMS(2), NULL));
    CASE("conv_transpose1d", clamp_conv_transpose1d(X0, X1, X2, NULL));
    CASE("conv_transpose1d-past_the_stride",
         clamp_conv_transpose1d(X0, X1, NULL,
                                TRANSPOSE(.output_padding = DIMS(2), .dilation = DIMS(3))));
    CASE("conv_transpose2d", clamp_conv_transpose2d(X0, X1, X2, TRANSPOSE(.stride = DIMS(2))));
    CASE("conv_transpose2d-all",
         clamp_conv_transpose2d(X0, X1, X2,
                                TRANSPOSE(.stride = DIMS(2, 3), .padding = DIMS(1, 2),
                                          .output_padding = DIMS(0, 2), .dilation = DIMS(1, 2),
                                          .groups = 2)));
    CASE("conv_transpose2d-depthwise",
         clamp_conv_transpose2d(X0, X1, X2,
                                TRANSPOSE(.stride = DIMS(2), .padding = DIMS(1), .groups = 3)));
    CASE("conv_transpose3d",
         clamp_conv_transpose3d(
             X0, X1, X2, TRANSPOSE(.stride = DIMS(1, 2, 2), .output_padding = DIMS(0, 1, 0))));
}

#define MAX_POOL CLAMP_MAX_POOL_OPTS
#define AVG_POOL CLAMP_AVG_POOL_OPTS
#define OVERHANG_2D .stride = DIMS(2, 3), .padding = DIMS(1), .ceil_mode = 1
#define OVERHANG_3D .stride = DIMS(1, 2, 2), .padding = DIMS(0, 1, 0), .ceil_mode = 1

FIXTURE_TEST(pooling)
{
    CASE("max_pool1d", clamp_max_pool1d(X0, DIMS(2), NULL));
    CASE("max_pool1d-edges", clamp_max_pool1d(X0, DIMS(3), NULL));
    CASE("max_pool1d-ceil_in_padding",
         clamp_max_pool1d(X0, DIMS(2), MAX_POOL(.padding = DIMS(1), .ceil_mode = 1)));
    CASE("max_pool2d", clamp_max_pool2d(X0, DIMS(2), NULL));
    CASE("max_pool2d-ties", clamp_max_pool2d(X0, DIMS(2), NULL));
    CASE("max_pool2d-overlap",
         clamp_max_pool2d(X0, DIMS(3), MAX_POOL(.stride = DIMS(2), .padding = DIMS(1))));
    CASE("max_pool2d-all", clamp_max_pool2d(X0, DIMS(3, 2),
                                            MAX_POOL(.stride = DIMS(2, 3), .padding = DIMS(1, 0),
                                                     .dilation = DIMS(1, 2), .ceil_mode = 1)));
    CASE("max_pool3d", clamp_max_pool3d(X0, DIMS(2), MAX_POOL(OVERHANG_3D)));
    CASE("global_max_pool", clamp_global_max_pool(X0));
    CASE("avg_pool1d", clamp_avg_pool1d(X0, DIMS(2), NULL));
    CASE("avg_pool1d-ceil", clamp_avg_pool1d(X0, DIMS(3), AVG_POOL(.ceil_mode = 1)));
    CASE("avg_pool2d", clamp_avg_pool2d(X0, DIMS(2), NULL));
    CASE("avg_pool2d-padding_counts", clamp_avg_pool2d(X0, DIMS(3, 4), AVG_POOL(OVERHANG_2D)));
    CASE("avg_pool2d-padding_left_out",
         clamp_avg_pool2d(X0, DIMS(3, 4), AVG_POOL(OVERHANG_2D, .count_include_pad = 0)));
    CASE("avg_pool3d", clamp_avg_pool3d(X0, DIMS(2), AVG_POOL(OVERHANG_3D)));
    CASE("mean-global_pool", clamp_global_avg_pool(X0));
}

#define TRAINING(...) CLAMP_BATCH_NORM_OPTS(.training = 1, __VA_ARGS__)

FIXTURE_TEST(norms)
{
    CASE("layer_norm", clamp_layer_norm(X0, DIMS(19), X1, X2, 1e-5));
    CASE("layer_norm-two_axes", clamp_layer_norm(X0, DIMS(2, 3), X1, NULL, 0.1));
    CASE("layer_norm-bias_only", clamp_layer_norm(X0, DIMS(5), NULL, X1, 1e-5));
    CASE("layer_norm-constant", clamp_layer_norm(X0, DIMS(4), NULL, NULL, 1e-5));
    CASE("layer_norm-large_mean", clamp_layer_norm(X0, DIMS(16), NULL, NULL, 1e-5));
    CASE("rms_norm", clamp_rms_norm(X0, DIMS(19), X1, FLT_EPSILON));
    CASE("rms_norm-two_axes", clamp_rms_norm(X0, DIMS(2, 3), NULL, 0.1));
    CASE("rms_norm-large", clamp_rms_norm(X0, DIMS(3), NULL, FLT_EPSILON));
    CASE("normalize", clamp_normalize(X0, -1, 1e-12));
    CASE("normalize-middle", clamp_normalize(X0, 1, 1e-12));
    CASE("normalize-below_eps", clamp_normalize(X0, 1, 0.5));
    CASE("group_norm", clamp_group_norm(X0, 2, X1, X2, 1e-5));
    CASE("group_norm-instance", clamp_group_norm(X0, 3, NULL, NULL, 0.1));
    CASE("group_norm-matrix", clamp_group_norm(X0, 1, X1, NULL, 1e-5));
    CASE("batch_norm", clamp_batch_norm(X0, X1, X2, X3, X4, TRAINING()));
    CASE("batch_norm-options",
         clamp_batch_norm(X0, X1, X2, NULL, NULL, TRAINING(.momentum = 0.7, .eps = 0.1)));
    CASE("batch_norm-evaluating", clamp_batch_norm(X0, X1, X2, X3, X4, NULL));
    CASE("batch_norm-untracked", clamp_batch_norm(X0, NULL, NULL, NULL, NULL, TRAINING()));
}

#define ENTROPY(...) clamp_cross_entropy(X0, X1, CLAMP_CROSS_ENTROPY_OPTS(__VA_ARGS__))
#define NLL(...) clamp_nll_loss(X0, X1, CLAMP_NLL_LOSS_OPTS(__VA_ARGS__))
#define UNREDUCED CLAMP_LOSS_OPTS(.reduction = CLAMP_REDUCE_NONE)

static void reduced_losses(const char *name, clamp_reduction how)
{
    const clamp_loss_opts *opts = CLAMP_LOSS_OPTS(.reduction = how);
    CASE(variant("cross_entropy-", name), ENTROPY(.reduction = how));
    CASE(variant("cross_entropy-smooth_", name), ENTROPY(.reduction = how, .label_smoothing = 0.1));
    CASE(variant("cross_entropy-soft_", name), ENTROPY(.reduction = how));
    CASE(variant("nll_loss-", name), NLL(.reduction = how));
    CASE(variant("mse_loss-", name), clamp_mse_loss(X0, X1, opts));
    CASE(variant("l1_loss-", name), clamp_l1_loss(X0, X1, opts));
    CASE(variant("huber_loss-", name),
         clamp_huber_loss(X0, X1, CLAMP_HUBER_LOSS_OPTS(.reduction = how)));
    CASE(variant("binary_cross_entropy-", name), clamp_binary_cross_entropy(X0, X1, opts));
    CASE(variant("binary_cross_entropy_with_logits-", name),
         clamp_binary_cross_entropy_with_logits(X0, X1, opts));
}

/* A vocabulary's worth of logits, from a few. Those at its two ends take a gradient. */
static clamp_tensor *repeated(clamp_tensor *rows)
{
    clamp_tensor *middle = clamp_reshape(clamp_detach(rows), DIMS(2, 1, -1));
    middle = clamp_reshape(clamp_expand(middle, DIMS(2, 2646, -1)), DIMS(2, -1));
    return clamp_concat(LIST(rows, middle, rows), 3, 1);
}

FIXTURE_TEST(losses)
{
    reduced_losses("mean", CLAMP_REDUCE_MEAN);
    reduced_losses("sum", CLAMP_REDUCE_SUM);
    reduced_losses("none", CLAMP_REDUCE_NONE);
    CASE("cross_entropy", clamp_cross_entropy(X0, X1, NULL));
    CASE("cross_entropy-bytes", clamp_cross_entropy(X0, X1, NULL));
    CASE("cross_entropy-vector", clamp_cross_entropy(X0, X1, NULL));
    CASE("cross_entropy-image", ENTROPY(.reduction = CLAMP_REDUCE_NONE, .ignore_index = 1));
    CASE("cross_entropy-sequence", ENTROPY(.class_axis = -1));
    CASE("cross_entropy-all_ignored", clamp_cross_entropy(X0, X1, NULL));
    CASE("cross_entropy-wide", ENTROPY(.reduction = CLAMP_REDUCE_NONE));
    CASE("cross_entropy-soft_smooth", ENTROPY(.label_smoothing = 0.2));
    ROUNDED_CASE("cross_entropy-50312_classes", 1, clamp_cross_entropy(repeated(X0), X1, NULL));
    CASE("nll_loss-image", NLL(.ignore_index = 1));
    CASE("nll_loss-sequence", NLL(.class_axis = -1));
    CASE("nll_loss-all_ignored", clamp_nll_loss(X0, X1, NULL));
    CASE("mse_loss-empty", clamp_mse_loss(X0, X1, NULL));
    CASE("huber_loss-delta", clamp_huber_loss(X0, X1, CLAMP_HUBER_LOSS_OPTS(.delta = 0.5)));
    CASE("binary_cross_entropy-certain", clamp_binary_cross_entropy(X0, X1, UNREDUCED));
    CASE("binary_cross_entropy_with_logits-large",
         clamp_binary_cross_entropy_with_logits(X0, X1, UNREDUCED));
}

FIXTURE_TEST(integers)
{
    CASE("add", clamp_add(X0, X1));
    CASE("sub", clamp_sub(X0, X1));
    CASE("sub-mask_from_scalar", clamp_scalar_sub(1, X0));
    CASE("mul", clamp_mul(X0, X1));
    CASE("mul-by_mask", clamp_mul(X0, X1));
    CASE("div", clamp_div(X0, X1));
    CASE("minimum", clamp_minimum(X0, X1));
    CASE("maximum", clamp_maximum(X0, X1));
    CASE("abs", clamp_abs(X0));
    CASE("clip", clamp_clip(X0, 0, INFINITY));
    CASE("where", clamp_where(X0, X1, X2));
    CASE("masked_fill", clamp_masked_fill(X0, X1, -100));
    CASE("floor_divide", clamp_floor_divide_scalar(X0, 4));
    CASE("remainder", clamp_remainder_scalar(X0, -4));
    CASE("logical_and", clamp_logical_and(X0, X1));
    CASE("logical_or", clamp_logical_or(X0, X1));
    CASE("logical_not", clamp_logical_not(X0));
    CASE("arange", clamp_add(X0, clamp_arange(ctx, CLAMP_F32, 1, -1, -0.375)));
}

static clamp_tensor *places_of_largest(clamp_tensor *x, int64_t k, int axis)
{
    clamp_tensor *indices;
    clamp_topk(x, k, axis, &indices);
    return indices;
}

FIXTURE_TEST(sequences)
{
    CASE("sin", clamp_sin(X0));
    CASE("cos", clamp_cos(X0));
    CASE("erf", clamp_erf(X0));
    CASE("cumsum", clamp_cumsum(X0, -1));
    CASE("cumsum-mask", clamp_cumsum(X0, 0));
    CASE("topk", clamp_topk(X0, 5, -1, NULL));
    CASE("topk-indices", places_of_largest(X0, 2, 0));
    CASE("multinomial", clamp_multinomial(X0, 3, true));
    CASE("multinomial-distinct", clamp_topk(clamp_multinomial(X0, 3, false), 3, 0, NULL));
    CASE("rotary", clamp_rotary(X0, X1, NULL));
    CASE("rotary-base", clamp_rotary(X0, X1, CLAMP_ROTARY_OPTS(.base = 50)));
    ATTENTION_CASE("-grouped", .enable_gqa = 1, .causal = 1);
    ATTENTION_CASE("-grouped_bias", .enable_gqa = 1, .mask = X3);
    ATTENTION_CASE("-grouped_padding", .enable_gqa = 1, .mask = X3);
}

static bool has_case_of(const char *family, const char *op)
{
    clamp_weights *weights = fixture_open(family);
    const clamp_weights_entry *entry;
    bool found = false;
    for (int i = 0; !found && (entry = clamp_weights_at(weights, i)); i++)
        found = strcspn(entry->name, "-/") == strlen(op) && !strncmp(entry->name, op, strlen(op));
    clamp_weights_close(&weights);
    return found;
}

TEST(every_op_has_a_case)
{
    static const char *const families[] = {"arithmetic", "functions", "reductions",   "shapes",
                                           "products",   "attention", "convolutions", "pooling",
                                           "norms",      "losses",    "integers",     "sequences"};
    const char *op;
    for (int i = 0; (op = clamp_op_name(ctx, i)); i++) {
        bool found = false;
        for (size_t k = 0; k < COUNT_OF(families) && !found; k++)
            found = has_case_of(families[k], op);
        CHECKF(found, "%s has no case in tests/fixtures/pytorch/op_cases.py", op);
    }
    CHECK(!has_case_of("functions", "sigm"));
}
