/* What backward keeps of a value that products round. */
#include "support/test.h"

#include "tensor/tensor.h"

enum { SIDE = 128, HALF_BYTES = 2 * SIDE * SIDE };

static clamp_tensor *matrix(clamp_dtype dtype)
{
    return clamp_set_requires_grad(clamp_normal(ctx, dtype, CLAMP_DIMS(SIDE, SIDE), 0, 1), true);
}

static double bytes_in_use(void)
{
    pool_trim(ctx);
    return (double)clamp_context_counters(ctx)->bytes;
}

static clamp_tensor *total(clamp_tensor *x)
{
    return clamp_sum(x, CLAMP_ALL_AXES, false);
}

/* "p" is a product of an fp32 value, and "t" an op that keeps the value itself. With `copies`, each
 * has a copy of its own. Gives the weight's gradient, and what was kept in 16-bit matrices. */
static clamp_tensor *run(const char *uses, bool copies, double *kept)
{
    clamp_seed(ctx, 0);
    clamp_tensor *x = matrix(CLAMP_F32), *weight = matrix(CLAMP_F16);
    clamp_tensor *loss = clamp_zeros(ctx, CLAMP_F32, CLAMP_SCALAR);
    double before = bytes_in_use();
    clamp_scope_begin(ctx, NULL);
    clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O1);
    clamp_tensor *value = clamp_add_scalar(x, 1);
    for (; *uses; uses++) {
        clamp_tensor *own = copies ? clamp_add_scalar(value, 0) : value;
        loss = clamp_add(loss, total(*uses == 'p' ? clamp_matmul(own, weight) : clamp_tanh(own)));
    }
    clamp_autocast_end(ctx);
    loss = clamp_scope_end(ctx, loss);
    *kept = (bytes_in_use() - before) / HALF_BYTES;
    CHECK(clamp_backward_with(loss, CLAMP_BACKWARD_OPTS(.retain_graph = 1)));
    CHECK(clamp_backward(loss));
    return clamp_grad(weight);
}

TEST(a_value_is_kept_once_and_in_one_type)
{
    const struct {
        const char *uses;
        double kept;
    } cases[] = {{"ppp", 1}, {"tp", 2}, {"pt", 2}, {"ptp", 2}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        double kept, with_copies;
        CHECK(same_bits(run(cases[i].uses, false, &kept), run(cases[i].uses, true, &with_copies)));
        CHECKF(fabs(kept - cases[i].kept) < 0.4 && with_copies > kept + 0.6, "%s: %g and %g",
               cases[i].uses, kept, with_copies);
    }
}

static clamp_tensor *after_a_norm(bool adds_zero, double *kept)
{
    clamp_seed(ctx, 0);
    clamp_tensor *x = matrix(CLAMP_F32), *weight = matrix(CLAMP_F16);
    clamp_tensor *gain = clamp_select(matrix(CLAMP_F32), 0, 0), *bias = clamp_select(x, 0, 1);
    double before = bytes_in_use();
    clamp_scope_begin(ctx, NULL);
    clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O1);
    clamp_tensor *h = clamp_layer_norm(x, CLAMP_DIMS(SIDE), gain, bias, 1e-5);
    h = adds_zero ? clamp_add_scalar(h, 0) : h;
    clamp_tensor *loss = total(clamp_add(clamp_matmul(h, weight), clamp_linear(h, weight, NULL)));
    clamp_autocast_end(ctx);
    loss = clamp_scope_end(ctx, loss);
    *kept = (bytes_in_use() - before) / HALF_BYTES;
    CHECK(clamp_backward(loss));
    return clamp_grad(weight);
}

TEST(a_norms_result_is_made_again_from_the_input_that_it_keeps)
{
    double kept, otherwise;
    CHECK(same_bits(after_a_norm(false, &kept), after_a_norm(true, &otherwise)));
    CHECKF(kept < 0.2 && otherwise > 1, "%g and %g", kept, otherwise);
}

static clamp_tensor *after_attention(bool adds_zero, double *kept)
{
    clamp_seed(ctx, 0);
    clamp_tensor *x = matrix(CLAMP_F16), *weight = matrix(CLAMP_F16);
    double before = bytes_in_use();
    clamp_scope_begin(ctx, NULL);
    clamp_tensor *heads = clamp_transpose(clamp_reshape(x, CLAMP_DIMS(-1, 2, SIDE / 4)), 0, 1);
    clamp_tensor *h = clamp_transpose(clamp_attention(heads, heads, heads, NULL), 0, 1);
    h = clamp_reshape(adds_zero ? clamp_add_scalar(h, 0) : h, CLAMP_DIMS(SIDE, SIDE));
    clamp_tensor *loss = clamp_scope_end(ctx, total(clamp_matmul(h, weight)));
    *kept = (bytes_in_use() - before) / HALF_BYTES;
    CHECK(clamp_backward(loss));
    return clamp_grad(weight);
}

TEST(attentions_result_is_kept_in_one_type)
{
    double kept, with_a_copy;
    CHECK(same_bits(after_attention(false, &kept), after_attention(true, &with_a_copy)));
    if (strcmp(clamp_kernel_shape(ctx), "cpu") == 0) /* whose method keeps it in fp32 */
        CHECK_NEAR(with_a_copy - kept, 1, 0.2);
}

TEST(a_write_is_seen_by_the_next_product_and_by_backward)
{
    clamp_tensor *x = VALUES(CLAMP_F32, CLAMP_DIMS(1, 1), 2);
    clamp_tensor *weight = clamp_set_requires_grad(VALUES(CLAMP_F16, CLAMP_DIMS(1, 1), 3), true);
    clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O1);
    clamp_tensor *first = clamp_matmul(x, weight);
    clamp_tensor_assign(x, VECTOR(CLAMP_F32, 5));
    clamp_tensor *second = clamp_matmul(x, weight);
    clamp_mul(x, weight);
    clamp_autocast_end(ctx);
    CHECK_VALUES(second, 0, 15);
    CHECK(clamp_backward(first));
    CHECK_VALUES(clamp_grad(weight), 0, 2);
    clamp_tensor_assign(x, VECTOR(CLAMP_F32, 7));
    clamp_backward(second);
    CHECK_ERROR(CLAMP_ERROR_ORDER, "overwritten");
}

TEST(batch_norm_keeps_the_type_of_its_input)
{
    clamp_layer *norm = clamp_batch_norm_new(clamp_model_new(ctx), "norm", SIDE, NULL);
    clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O1);
    CHECK(clamp_tensor_dtype(clamp_apply(norm, matrix(CLAMP_F16))) == CLAMP_F16);
    CHECK(clamp_tensor_dtype(clamp_apply(norm, matrix(CLAMP_F32))) == CLAMP_F32);
    clamp_autocast_end(ctx);
}
