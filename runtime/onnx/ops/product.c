/* Matrix products. */
#include "onnx/ops/ops.h"

static struct value *matmul(const struct step *step)
{
    return step_result(step, clamp_matmul(step_tensor(step, 0), step_tensor(step, 1)));
}

static bool is_bias_for(const struct value *bias, const struct value *weight)
{
    return !bias || shape_equal(bias->shape, SHAPE(weight->shape.dims[0]));
}

static struct value *gemm(const struct step *step)
{
    struct value *x = step->in[0], *weight = step->in[1], *bias = step->in[2];
    const double alpha = step_float(step, "alpha", 1), beta = step_float(step, "beta", 1);
    if (x->shape.rank != 2 || weight->shape.rank != 2)
        return step_fail(step, "%s and %s are not both matrices", SHAPE_TEXT(x->shape),
                         SHAPE_TEXT(weight->shape));
    x = step_int(step, "transA", 0) ? value_transpose(x, 0, 1) : x;
    weight = step_int(step, "transB", 0) ? weight : value_transpose(weight, 0, 1);
    bias = bias && beta != 0 ? value_apply_number(bias, MUL, beta) : NULL;
    const bool takes_bias = alpha == 1 && is_bias_for(bias, weight);
    struct value *product = step_result(step, clamp_linear(value_tensor(x), value_tensor(weight),
                                                           takes_bias ? value_tensor(bias) : NULL));
    product = value_apply_number(product, MUL, alpha);
    return bias && !takes_bias ? value_apply(product, ADD, bias) : product;
}

static struct value *linear(const struct step *step)
{
    struct value *weight = step->in[1];
    weight = step->node->op == &fused_linear ? weight : value_transpose(weight, 0, 1);
    return step_result(
        step, clamp_linear(step_tensor(step, 0), value_tensor(weight), step_tensor(step, 2)));
}

const struct onnx_op fused_linear = {"linear", linear, .factors = INPUT_BIT(1)};
const struct onnx_op fused_linear_in_out = {"linear", linear, .factors = INPUT_BIT(1)};

const struct onnx_op onnx_product_ops[] = {
    {"MatMul", matmul, 2, .factors = INPUT_BIT(0) | INPUT_BIT(1)},
    {"Gemm", gemm, 2, 1, .attributes = "alpha beta transA transB", .factors = INPUT_BIT(1)},
    {"Einsum", lower_einsum, 1, ANY_NUMBER, .attributes = "equation", .supports = supports_einsum},
    {"Attention", lower_attention, 3, 1,
     .attributes = "is_causal scale q_num_heads kv_num_heads softmax_precision "
                   "qk_matmul_output_mode softcap=0"},
    {0},
};
