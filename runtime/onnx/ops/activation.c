/* Functions of one tensor, softmax and dropout. */
#include "onnx/ops/ops.h"
#include "onnx/torch.h"

#include <math.h>

/* What sizes and tables are made with also runs on the host. */
struct function {
    clamp_tensor *(*on_device)(clamp_tensor *x);
    double (*on_floats)(double x);
    int64_t (*on_integers)(int64_t x);
};

static union number of_float(const void *function, const union number *x)
{
    return (union number){.f = ((const struct function *)function)->on_floats(x->f)};
}

static union number of_integer(const void *function, const union number *x)
{
    return (union number){((const struct function *)function)->on_integers(x->i)};
}

static struct value *unary(const struct step *step)
{
    const struct function *function = step->node->op->how;
    struct value *x = step->in[0];
    if (onnx_is_float(x->type) && value_is_on_host(x) && function->on_floats)
        return host_map(x->type, of_float, function, x, NULL, NULL);
    if (!onnx_is_float(x->type) && function->on_integers)
        return host_map(x->type, of_integer, function, value_on_host(x), NULL, NULL);
    return step_result(step, function->on_device(value_tensor(x)));
}

static double negative(double x)
{
    return -x;
}

static int64_t negative_integer(int64_t x)
{
    return (int64_t)(0 - (uint64_t)x);
}

static int64_t abs_of_integer(int64_t x)
{
    return x < 0 ? negative_integer(x) : x;
}

static int64_t sign_of_integer(int64_t x)
{
    return (x > 0) - (x < 0);
}

static int64_t relu_of_integer(int64_t x)
{
    return max64(x, 0);
}

static clamp_tensor *mish(clamp_tensor *x)
{
    return clamp_mul(x, clamp_tanh(clamp_softplus(x)));
}

static struct value *reciprocal(const struct step *step)
{
    return value_apply(host_scalar(step->ctx, step->in[0]->type, 1), DIV, step->in[0]);
}

static struct value *gelu(const struct step *step)
{
    clamp_tensor *x = step_tensor(step, 0);
    return step_result(step,
                       step_is(step, "approximate", "tanh") ? clamp_gelu_tanh(x) : clamp_gelu(x));
}

static struct value *leaky_relu(const struct step *step)
{
    return step_result(step,
                       clamp_leaky_relu(step_tensor(step, 0), step_float(step, "alpha", 0.01)));
}

static struct value *elu(const struct step *step)
{
    return step_result(step, clamp_elu(step_tensor(step, 0), step_float(step, "alpha", 1)));
}

static struct value *prelu(const struct step *step)
{
    struct value *x = step->in[0];
    return value_where(value_compare(x, CLAMP_GT, host_scalar(step->ctx, x->type, 0)), x,
                       value_apply(x, MUL, step->in[1]));
}

static struct value *hard_sigmoid(const struct step *step)
{
    const double alpha = step_float(step, "alpha", 0.2), beta = step_float(step, "beta", 0.5);
    clamp_tensor *x = step_tensor(step, 0);
    if (alpha == 1.0f / 6 && beta == 0.5)
        return step_result(step, clamp_hardsigmoid(x));
    return step_result(step, clamp_clip(clamp_add_scalar(clamp_mul_scalar(x, alpha), beta), 0, 1));
}

/* Before opset 13, all axes from the named one on count as one. */
static struct value *softmax(const struct step *step)
{
    const bool joins_axes = step->graph->file.opset < 13;
    const struct shape shape = step->in[0]->shape;
    int axis = step_axis(step, joins_axes ? 1 : -1);
    struct value *x = step->in[0];
    if (joins_axes && axis < shape.rank - 1) {
        x = value_reshape(
            x, SHAPE(shape_product(shape, 0, axis), shape_product(shape, axis, shape.rank)));
        axis = 1;
    }
    clamp_tensor *result =
        (node_is(step->node, "Softmax") ? clamp_softmax : clamp_log_softmax)(value_tensor(x), axis);
    return value_reshape(step_result(step, result), shape);
}

/* Zeros, and 1 / (1 - share) elsewhere. */
static clamp_tensor *dropout_mask(const struct step *step, double share)
{
    clamp_tensor *ones = clamp_full(step->ctx, CLAMP_F32, shape_dims(&step->in[0]->shape), 1);
    return clamp_dropout(ones, clamp_model_is_training(step->graph->model) ? share : 0);
}

static struct value *dropout(const struct step *step)
{
    /* In attention, PyTorch leaves out the input that says to drop. */
    const bool drops = step->in[2] ? value_number(step->in[2]) != 0
                                   : torch_call_is(step->node, "scaled_dot_product_attention");
    const double share = !drops ? 0 : step->in[1] ? value_number(step->in[1]) : 0.5;
    if (step_wants(step, 1)) {
        clamp_tensor *mask = dropout_mask(step, share);
        step->out[1] = value_cast(value_of_tensor(ONNX_FLOAT, mask), ONNX_BOOL);
        return step_result(step, clamp_mul(step_tensor(step, 0), mask));
    }
    if (share == 0 || !clamp_model_is_training(step->graph->model))
        return step->in[0];
    return step_result(step, clamp_dropout(step_tensor(step, 0), share));
}

static struct value *bernoulli_over_its_mean(const struct step *step)
{
    return step_result(step, dropout_mask(step, 1 - value_number(step->in[1])));
}

#define FUNCTION(...) unary, 1, .how = (&(const struct function){__VA_ARGS__})

const struct onnx_op fused_gelu = {"gelu", FUNCTION(clamp_gelu)};
const struct onnx_op fused_gelu_tanh = {"gelu_tanh", FUNCTION(clamp_gelu_tanh)};
const struct onnx_op fused_silu = {"silu", FUNCTION(clamp_silu)};
const struct onnx_op fused_rsqrt = {"rsqrt", FUNCTION(clamp_rsqrt)};
const struct onnx_op fused_dropout_mask = {"dropout", bernoulli_over_its_mean,
                                           .never_declines = true};

const struct onnx_op onnx_activation_ops[] = {
    {"Neg", FUNCTION(clamp_neg, negative, negative_integer)},
    {"Abs", FUNCTION(clamp_abs, fabs, abs_of_integer)},
    {"Sign", FUNCTION(clamp_sign, NULL, sign_of_integer)},
    {"Floor", FUNCTION(clamp_floor, floor)},
    {"Ceil", FUNCTION(clamp_ceil, ceil)},
    {"Round", FUNCTION(clamp_round, nearbyint)},
    {"Sqrt", FUNCTION(clamp_sqrt, sqrt)},
    {"Exp", FUNCTION(clamp_exp, exp)},
    {"Log", FUNCTION(clamp_log, log)},
    {"Sin", FUNCTION(clamp_sin, sin)},
    {"Cos", FUNCTION(clamp_cos, cos)},
    {"Erf", FUNCTION(clamp_erf)},
    {"Tanh", FUNCTION(clamp_tanh)},
    {"Sigmoid", FUNCTION(clamp_sigmoid)},
    {"Relu", FUNCTION(clamp_relu, NULL, relu_of_integer)},
    {"Softplus", FUNCTION(clamp_softplus)},
    {"Mish", FUNCTION(mish)},
    {"HardSwish", FUNCTION(clamp_hardswish)},
    {"Reciprocal", reciprocal, 1},
    {"Gelu", gelu, 1, .attributes = "approximate=none|tanh"},
    {"LeakyRelu", leaky_relu, 1, .attributes = "alpha"},
    {"Elu", elu, 1, .attributes = "alpha"},
    {"PRelu", prelu, 2, .since = 7},
    {"HardSigmoid", hard_sigmoid, 1, .attributes = "alpha beta"},
    {"Softmax", softmax, 1, .attributes = "axis"},
    {"LogSoftmax", softmax, 1, .attributes = "axis"},
    {"Dropout", dropout, 1, 2, 1, "ratio seed", .settings = ~INPUT_BIT(0), .since = 7,
     .is_random = true},
    {0},
};
