#include "support/test.h"

struct block {
    clamp_layer *fc;
    int calls, depth;
};

static clamp_tensor *noisy_block(void *user, clamp_tensor *const *in)
{
    struct block *block = user;
    clamp_context *context = clamp_tensor_context(in[0]);
    block->calls++;
    clamp_tensor *noise = clamp_uniform(context, CLAMP_F32, clamp_tensor_shape(in[0]), 0, 2);
    clamp_tensor *hidden = clamp_mul(clamp_relu(clamp_apply(block->fc, in[0])), noise);
    return clamp_add(in[0], clamp_apply(block->fc, hidden));
}

static clamp_tensor *two_blocks(void *user, clamp_tensor *const *in)
{
    clamp_tensor *x = in[0];
    for (int i = 0; i < 2; i++)
        x = ((struct block *)user)->depth > 1 ? clamp_recompute(noisy_block, user, &x, 1)
                                              : noisy_block(user, &x);
    return x;
}

/* The weight's gradient, the input's, and the next random number. */
static void run(int depth, clamp_tensor *results[3])
{
    clamp_seed(ctx, 3);
    clamp_model *model = clamp_model_new(ctx);
    struct block block = {clamp_linear_new(model, "fc", 8, 8, NULL), .depth = depth};
    clamp_tensor *leaf =
        clamp_set_requires_grad(clamp_normal(ctx, CLAMP_F32, CLAMP_DIMS(5, 8), 0, 1), true);

    clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O1);
    clamp_tensor *x = clamp_apply(block.fc, leaf);
    for (int i = 0; i < 2; i++)
        x = depth > 0 ? clamp_recompute(two_blocks, &block, &x, 1) : two_blocks(&block, &x);
    clamp_tensor *loss = clamp_mean(x, CLAMP_ALL_AXES, false);
    clamp_autocast_end(ctx);
    clamp_backward(loss);

    CHECK_EQ(block.calls, 4 * (depth + 1));
    results[0] = clamp_grad(clamp_model_get(model, "fc.weight"));
    results[1] = clamp_grad(leaf);
    results[2] = clamp_uniform(ctx, CLAMP_F32, CLAMP_SCALAR, 0, 1);
}

TEST(recomputing_gives_the_same_bits_with_noise_pins_and_nesting)
{
    clamp_tensor *plain[3], *recomputed[3];
    clamp_policy_set_site(ctx, "fc/linear#6", CLAMP_RULE_FLOAT);
    run(0, plain);
    for (int depth = 1; depth <= 2; depth++) {
        run(depth, recomputed);
        for (int i = 0; i < 3; i++)
            CHECKF(same_bits(plain[i], recomputed[i]), "depth %d, result %d", depth, i);
    }
    clamp_policy_set_site(ctx, "fc/linear#6", CLAMP_RULE_DEFAULT);
}

static clamp_tensor *eight_relus(void *user, clamp_tensor *const *in)
{
    (void)user;
    clamp_tensor *x = in[0];
    for (int i = 0; i < 8; i++)
        x = clamp_relu(x);
    return x;
}

TEST(inner_values_are_not_kept)
{
    clamp_context *other = clamp_open(NULL);
    clamp_tensor *x =
        clamp_set_requires_grad(clamp_zeros(other, CLAMP_F32, CLAMP_DIMS(1 << 18)), true);
    for (int i = 0; i < 8; i++)
        x = clamp_recompute(eight_relus, NULL, &x, 1);
    CHECK(clamp_backward(clamp_sum(x, CLAMP_ALL_AXES, false)));
    CHECK(clamp_context_counters(other)->peak_bytes >> 20 < 24); /* 64 results of 1 MiB each */
    clamp_close(&other);
}

static clamp_tensor *times_captured(void *captured, clamp_tensor *const *in)
{
    return clamp_mul(in[0], captured);
}

TEST(captured_tensors_get_their_gradient_or_an_error)
{
    clamp_tensor *x = VECTOR(CLAMP_F32, 3),
                 *w = clamp_set_requires_grad(VECTOR(CLAMP_F32, 2), true);
    clamp_backward(clamp_recompute(times_captured, w, &x, 1));
    CHECK_VALUES(clamp_grad(w), 0, 3);
    clamp_backward(clamp_recompute(times_captured, clamp_relu(w), &x, 1));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "relu#0", "Pass it as an input");
}
