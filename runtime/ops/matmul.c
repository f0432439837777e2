#include "blas/gemm.h"
#include "ops/families.h"
#include "ops/reduce/reduce.h"

#include <clamp/ops/matmul.h>

/* Both ops are out = a @ b on these shapes, where linear's b is its weight transposed. */
struct product {
    struct shape a, b, out;
    bool b_transposed;
};

/* The rows of a batch that shares one b are one tall matrix: then so is b's gradient. */
static struct shape as_one_matrix(struct shape shape)
{
    return SHAPE(shape_product(shape, 0, shape.rank - 1), shape.dims[shape.rank - 1]);
}

static bool plan_product(const struct op_call *call, struct product *product)
{
    struct shape a = call->in[0]->shape, b = call->in[1]->shape;
    if (a.rank == 0 || b.rank == 0)
        return op_fail(call, "a scalar has no matrix product. Use clamp_mul");
    bool transposed = call->input_count == 3;
    if (b.rank == 1)
        b = SHAPE(b.dims[0], 1);
    if (b.rank == 2 || a.rank == 1)
        a = as_one_matrix(a);

    int64_t k = b.dims[b.rank - (transposed ? 1 : 2)];
    if (a.dims[a.rank - 1] != k)
        return op_fail(call, "the inner sizes differ: %lld and %lld", (long long)a.dims[a.rank - 1],
                       (long long)k);

    *product = (struct product){.a = a, .b = b, .b_transposed = transposed};
    int64_t m = a.dims[a.rank - 2], n = b.dims[b.rank - (transposed ? 2 : 1)];
    a.rank -= 2;
    b.rank -= 2;
    if (!shape_broadcast(a, b, &product->out))
        return op_fail(call, "the batch axes do not broadcast");
    product->out.dims[product->out.rank++] = m;
    product->out.dims[product->out.rank++] = n;
    return true;
}

/* Undoes what plan_product did to vectors and to batches of rows. */
static struct shape result_shape(const struct op_call *call, const struct product *product)
{
    struct shape a = call->in[0]->shape, b = call->in[1]->shape;
    if (b.rank > 2)
        return a.rank == 1 ? shape_without(product->out, product->out.rank - 2) : product->out;
    a.dims[a.rank - 1] = product->out.dims[1];
    return b.rank == 1 ? shape_without(a, a.rank - 1) : a;
}

/* Input i, or a tensor of its shape, as an operand of the product. */
static clamp_tensor *as_operand(const struct product *product, int i, clamp_tensor *tensor)
{
    clamp_tensor *operand = tensor_reshape(tensor, i == 0 ? product->a : product->b);
    return i == 1 && product->b_transposed ? tensor_transpose(operand, 0, 1) : operand;
}

static void product_forward(struct op_call *call)
{
    struct product product;
    if (!plan_product(call, &product))
        return;
    clamp_tensor *out = tensor_new(call->ctx, call->dtype, product.out);
    GEMM(.out = out, .a = as_operand(&product, 0, call->in[0]),
         .b = as_operand(&product, 1, call->in[1]),
         .epilogue.bias = call->input_count == 3 ? call->in[2] : NULL);
    call->out = tensor_reshape(out, result_shape(call, &product));
}

static bool is_transposed_matrix(const clamp_tensor *tensor)
{
    return tensor->shape.rank == 2 && tensor->strides[0] == 1 && tensor->strides[1] > 1;
}

/* Adds left @ right to the gradient of input i: straight into its total, unless that input's batch
 * axes were broadcast. */
static void add_product(struct op_call *call, const struct product *product, int i,
                        const clamp_tensor *left, const clamp_tensor *right)
{
    struct shape full = product->out, own = i == 0 ? product->a : product->b;
    full.dims[full.rank - 2] = own.dims[own.rank - 2];
    full.dims[full.rank - 1] = own.dims[own.rank - 1];
    bool accumulate, transposed = shape_equal(full, own) && is_transposed_matrix(call->in[i]);
    clamp_tensor *total = transposed ? grad_total_of_leaf(call, i, &accumulate) : NULL;
    if (transposed && !total) {
        /* Laid out alike, so that the view's own backward moves nothing. */
        struct shape shape = call->in[i]->shape;
        clamp_tensor *term = tensor_transpose(
            tensor_new(call->ctx, grad_dtype(call, i), SHAPE(shape.dims[1], shape.dims[0])), 0, 1);
        GEMM(.out = as_operand(product, i, term), .a = left, .b = right);
        grad_add(call, i, term);
    } else if (shape_equal(full, own)) {
        total = as_operand(product, i, total ? total : grad_total(call, i, &accumulate));
        GEMM(.out = total, .a = left, .b = right, .epilogue.accumulate = accumulate);
    } else {
        clamp_tensor *terms = tensor_new(call->ctx, CLAMP_F32, full);
        GEMM(.out = terms, .a = left, .b = right);
        grad_add_broadcast(call, i, terms);
    }
}

static void product_backward(struct op_call *call)
{
    struct product product;
    if (!plan_product(call, &product))
        return;
    clamp_tensor *grad = tensor_reshape(call->grad, product.out);
    if (grad_wanted(call, 0))
        add_product(call, &product, 0, grad,
                    tensor_transpose(as_operand(&product, 1, call->in[1]), -1, -2));
    if (grad_wanted(call, 1))
        add_product(call, &product, 1,
                    tensor_transpose(as_operand(&product, 0, call->in[0]), -1, -2), grad);
    if (grad_wanted(call, 2))
        grad_add_broadcast(call, 2, grad);
}

static const struct op matmul_op = {
    .name = "matmul",
    .policy = OP_PRODUCT,
    .inputs = {{"a", IN_FLOAT, GRAD_OF(1)}, {"b", IN_FLOAT, GRAD_OF(0)}},
    .forward = product_forward,
    .backward = product_backward,
};

clamp_tensor *clamp_matmul(clamp_tensor *a, clamp_tensor *b)
{
    return DISPATCH(&matmul_op, INPUTS(a, b));
}

static void linear_forward(struct op_call *call)
{
    const clamp_tensor *weight = call->in[1], *bias = call->in[2];
    if (weight->shape.rank != 2)
        op_fail(call, "the weight must be [out, in]");
    else if (tensor_dim(call->in[0], -1) != weight->shape.dims[1])
        op_fail(call, "the input has %lld features, but the weight takes %lld",
                (long long)tensor_dim(call->in[0], -1), (long long)weight->shape.dims[1]);
    else if (bias && !shape_equal(bias->shape, SHAPE(weight->shape.dims[0])))
        op_fail(call, "the bias must be [%lld]", (long long)weight->shape.dims[0]);
    else
        product_forward(call);
}

static const struct op linear_op = {
    .name = "linear",
    .policy = OP_PRODUCT,
    .inputs = {{"input", IN_FLOAT, GRAD_OF(1)},
               {"weight", IN_FLOAT, GRAD_OF(0)},
               {"bias", IN_FLOAT | IN_OPTIONAL | IN_AS_IS}},
    .forward = linear_forward,
    .backward = product_backward,
};

clamp_tensor *clamp_linear(clamp_tensor *x, clamp_tensor *weight, clamp_tensor *bias)
{
    return DISPATCH(&linear_op, INPUTS(x, weight, bias));
}

const struct op *const matmul_ops[] = {&matmul_op, &linear_op, NULL};
