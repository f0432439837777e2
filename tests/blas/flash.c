/* Attention's tensor-core kernels, with the instructions emulated. On a card that has them,
 * ops/attention runs the real ones. */
#include "support/harness.h"

#include "blas/mma/kernels.h"

#include "attention/flash_types.h"

backend_test attention_flash_test; /* its header has a struct attention_args of its own */

__attribute__((constructor)) static void choose_the_emulation(void)
{
    setenv("CLAMP_KERNELS", "gpu", 0);
    setenv("CLAMP_MATMUL", "mma-emulated", 1);
}

static bool is_refused(void)
{
    ctx->device->program_cache = false; /* storing this program would treble PoCL's time on it */
    if (!ctx->device->shape.for_cpu)
        return false;
    CHECK(!clamp_matmul_path(ctx, CLAMP_F16));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "CLAMP_KERNELS=gpu");
    return true;
}

static bool has_run(const char *kernel)
{
    const char *name;
    for (size_t i = 0; (name = kernel_name_at(ctx, i)) && strcmp(name, kernel) != 0; i++)
        continue;
    return name;
}

/* Two blocks of keys, so both stages are used. */
TEST(a_small_head_with_a_bias)
{
    const struct attention_args plain = {0};
    if (is_refused())
        return;
    CHECK_OP(ATTENTION_CASE("attention", plain, VAR(5, 3), VAR(66, 3), VAR(66, 2), VAR(66)),
             .dtypes = ONLY(CLAMP_BF16));
    CHECK(has_run("flash_key_grads") && !has_run("attention_weights"));
}

/* The types take turns. */
static void check_in_16_bits(void *count, const struct op_case *op_case)
{
    struct op_case narrow = *op_case;
    narrow.dtypes = ONLY(++*(int *)count % 2 ? CLAMP_F16 : CLAMP_BF16);
    check_op(NULL, &narrow);
}

LARGE_TEST(every_case_of_the_op)
{
    if (!is_refused())
        attention_cases.large((struct visitor){check_in_16_bits, &(int){0}});
}

LARGE_TEST(each_size_passes_its_first_use_test)
{
    static const int forms[] = {0 | FLASH_BF16 | (1 + CLAMP_U8) * FLASH_MASK, 1,
                                2 | FLASH_DROPOUT | (1 + CLAMP_F32) * FLASH_MASK};
    for (size_t i = 0; i < COUNT_OF(forms) && !is_refused(); i++)
        CHECKF(backend_prepare(ctx, BACKEND_mma) &&
                   attention_flash_test(ctx, &(struct mma_program){MMA_ATTENTION, forms[i], true}),
               "form %d", forms[i]);
}

static clamp_tensor *variable(clamp_tensor *values)
{
    return clamp_set_requires_grad(values, true);
}

/* -1e9 hides nothing if every key has it, and -infinity hides all. */
LARGE_TEST(rows_with_extreme_masks)
{
    if (is_refused())
        return;
    clamp_tensor *query = variable(VALUES(CLAMP_F16, CLAMP_DIMS(3, 1), 0, 0, 0));
    clamp_tensor *value = variable(VALUES(CLAMP_F16, CLAMP_DIMS(2, 1), 5, 7));
    clamp_tensor *mask = VALUES(CLAMP_F32, CLAMP_DIMS(3, 1), -1e9, -INFINITY, -3e38);
    clamp_tensor *out = clamp_attention(query, VALUES(CLAMP_F16, CLAMP_DIMS(2, 1), 1, 2), value,
                                        CLAMP_ATTENTION_OPTS(.mask = mask));
    CHECK_VALUES(out, 0, 6, 0, 6);
    clamp_backward(clamp_sum(out, CLAMP_ALL_AXES, false));
    CHECK_VALUES(clamp_grad(value), 0, 1, 1);
    CHECK_VALUES(clamp_grad(query), 0, 0.5, 0, 0.5);

    clamp_tensor *ones = VALUES(CLAMP_BF16, CLAMP_DIMS(2, 1), 1, 1);
    query = VALUES(CLAMP_BF16, CLAMP_DIMS(3, 1), NAN, INFINITY, 1);
    CHECK_VALUES(clamp_attention(query, ones, ones, NULL), 0, NAN, NAN, 1);
}

/* A mask's gradient is made in slices of the batch, and each must find its part of the dropout. */
LARGE_TEST(slices_of_the_batch_change_nothing)
{
    if (is_refused())
        return;
    clamp_tensor *x = variable(clamp_uniform(ctx, CLAMP_F16, CLAMP_DIMS(3, 2, 9, 8), -1, 1));
    clamp_tensor *bias = variable(clamp_uniform(ctx, CLAMP_F32, CLAMP_DIMS(3, 2, 1, 9), -1, 1));
    clamp_tensor *grads[2][2];
    int tile = ctx->device->shape.tile_elements;
    for (int sliced = 0; sliced < 2; sliced++) {
        ctx->device->shape.tile_elements = sliced ? 100 : tile;
        clamp_seed(ctx, 1);
        clamp_tensor *out =
            clamp_attention(x, x, x, CLAMP_ATTENTION_OPTS(.mask = bias, .dropout = 0.3));
        clamp_backward_with(out, CLAMP_BACKWARD_OPTS(.grad = out));
        grads[sliced][0] = clamp_grad(x);
        grads[sliced][1] = clamp_grad(bias);
        clamp_zero_grad(x);
        clamp_zero_grad(bias);
    }
    ctx->device->shape.tile_elements = tile;
    CHECK(same_bits(grads[0][0], grads[1][0]) && same_bits(grads[0][1], grads[1][1]));
}
