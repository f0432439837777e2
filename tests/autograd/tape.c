#include "support/test.h"

static clamp_tensor *leaf(clamp_tensor *tensor)
{
    return clamp_set_requires_grad(tensor, true);
}

static clamp_tensor *total(clamp_tensor *x)
{
    return clamp_sum(x, CLAMP_ALL_AXES, false);
}

/* add hands one tensor to both of its inputs, so neither may add to it in place. */
TEST(shared_gradients_are_not_overwritten)
{
    clamp_tensor *x = leaf(VECTOR(CLAMP_F32, 1, 2)), *y = leaf(VECTOR(CLAMP_F32, 3, 4));
    clamp_tensor *a = clamp_mul_scalar(x, 1), *b = clamp_mul_scalar(y, 1), *a2 = clamp_mul(a, a);
    clamp_tensor *upstream = VECTOR(CLAMP_F32, 1, 10);
    clamp_backward_with(clamp_add(clamp_add(a, b), a2), CLAMP_BACKWARD_OPTS(.grad = upstream));
    CHECK_VALUES(clamp_grad(x), 0, 3, 50);
    CHECK_VALUES(clamp_grad(y), 0, 1, 10);
    CHECK_VALUES(upstream, 0, 1, 10);
}

TEST(leaves_accumulate_in_fp32)
{
    clamp_tensor *w = leaf(VECTOR(CLAMP_BF16, 1));
    for (int i = 0; i < 5; i++)
        clamp_backward(total(clamp_mul_scalar(w, i == 0 ? 256 : 1)));
    CHECK_VALUES(clamp_grad(w), 0, 260);
    clamp_zero_grad(w);
    CHECK_VALUES(clamp_grad(w), 0, 0);
}

TEST(no_grad_detach_and_freezing_stop_gradients)
{
    clamp_tensor *x = leaf(VECTOR(CLAMP_F32, 3)), *frozen = leaf(VECTOR(CLAMP_F32, 5));
    clamp_set_requires_grad(frozen, false);
    clamp_no_grad_begin(ctx);
    clamp_tensor *untracked = clamp_mul(x, x);
    clamp_no_grad_end(ctx);
    CHECK(!clamp_requires_grad(untracked) && clamp_requires_grad(clamp_mul(x, x)));

    clamp_backward(clamp_mul(clamp_mul(x, clamp_detach(x)), clamp_add(untracked, frozen)));
    CHECK_VALUES(clamp_grad(x), 0, 3 * 14);
    CHECK_VALUES(clamp_grad(frozen), 0, 0);
    clamp_backward(untracked);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "nothing that needs a gradient");
}

TEST(misuse_is_an_error_not_a_wrong_gradient)
{
    clamp_tensor *x = leaf(VECTOR(CLAMP_F32, 1, 2)), *data = VECTOR(CLAMP_F32, 3, 4);
    clamp_tensor *product = clamp_mul(x, data), *loss = total(product);
    clamp_backward(product);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "one element", "[2]");
    clamp_grad(product);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "keeps no gradient");

    clamp_backward(loss);
    clamp_backward(loss);
    CHECK_ERROR(CLAMP_ERROR_ORDER, "mul#", "retain_graph");
    CHECK_VALUES(clamp_grad(x), 0, 3, 4);

    loss = total(clamp_mul(x, data));
    clamp_tensor_write(data, CLAMP_F32, (float[]){0, 0}, 2);
    clamp_backward(loss);
    CHECK_ERROR(CLAMP_ERROR_ORDER, "the b of mul#", "overwritten");
}

static uint64_t peak_bytes_of_chain(clamp_tensor *(*op)(clamp_tensor *), clamp_dtype dtype)
{
    clamp_context *other = clamp_open(NULL);
    clamp_tensor *x = leaf(clamp_zeros(other, dtype, CLAMP_DIMS(1 << 18)));
    clamp_scope_begin(other, NULL);
    for (int i = 0; i < 40; i++) {
        clamp_tensor *y = op(x);
        if (i > 0)
            clamp_release(&x);
        x = y;
    }
    CHECK(clamp_backward(clamp_scope_end(other, total(x))));
    uint64_t peak = clamp_context_counters(other)->peak_bytes;
    clamp_close(&other);
    return peak >> 20;
}

TEST(the_tape_holds_only_what_backward_reads_in_its_own_type)
{
    CHECK(peak_bytes_of_chain(clamp_neg, CLAMP_F32) <= 4);
    CHECK_NEAR((double)peak_bytes_of_chain(clamp_relu, CLAMP_F32), 42, 1);
    CHECK_NEAR((double)peak_bytes_of_chain(clamp_relu, CLAMP_F16), 22, 1);
}

TEST(a_very_long_chain_does_not_overflow_the_stack)
{
    clamp_tensor *x = leaf(VECTOR(CLAMP_F32, 1)), *y = x;
    clamp_scope_begin(ctx, NULL);
    for (int i = 0; i < 200000; i++)
        y = clamp_reshape(y, CLAMP_DIMS(1));
    clamp_backward(clamp_scope_end(ctx, y));
    CHECK_VALUES(clamp_grad(x), 0, 1);
}
