/* The first pass: one bad value anywhere is found, and finite values never pass for one. */
#include "support/network.h"

#include "amp/check.h"
#include "optim/optim.h"

#include <float.h>

static clamp_model *model_with_sizes(const int64_t *sizes, size_t count)
{
    clamp_model *model = clamp_model_new(ctx);
    for (size_t i = 0; i < count; i++) {
        char name[16];
        snprintf(name, sizeof name, "p%zu", i);
        clamp_model_add_parameter(model, name, clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(sizes[i])));
    }
    return model;
}

static bool is_skipped(clamp_optim *optim, clamp_scaler *scaler)
{
    struct verdict verdict = {0};
    optim_end_step(optim, GRAD_USED);
    for (size_t i = 0; i < optim->model->parameters.count; i++) {
        struct node *leaf = optim->model->parameters.items[i].tensor->node;
        leaf_reset(leaf, GRAD_PENDING);
        leaf->scale = scaler->id;
    }
    CHECK(optim_check(optim, scaler, "the test") && tensor_download(optim->verdict, &verdict));
    return verdict.skip != 0;
}

static void check_every_position(const int64_t *sizes, size_t count)
{
    static const float bad_values[] = {INFINITY, NAN, -INFINITY};
    clamp_model *model = model_with_sizes(sizes, count);
    clamp_optim *optim = clamp_sgd_new(model, NULL);
    clamp_scaler *scaler = clamp_scaler_new(ctx, NULL);

    /* What lies between the tensors is not theirs. */
    tensor_fill(model->slabs[0].grads, NAN);
    for (size_t i = 0; i < count; i++)
        tensor_fill(clamp_model_parameter_at(model, (int)i)->node->grad, 1);
    CHECK(!is_skipped(optim, scaler));

    int64_t missed = 0;
    for (size_t i = 0; i < count; i++) {
        for (int64_t at = 0; at < sizes[i]; at++) {
            clamp_scope_begin(ctx, NULL);
            clamp_tensor *element =
                tensor_slice(clamp_model_parameter_at(model, (int)i)->node->grad, 0, at, 1, 1);
            for (int kind = 0; kind < 3; kind++) {
                if (sizes[i] > 100 && kind != at % 3)
                    continue;
                tensor_upload(element, &bad_values[kind]);
                missed += !is_skipped(optim, scaler);
            }
            tensor_upload(element, &(float){1});
            clamp_scope_end(ctx, NULL);
        }
    }
    CHECK_EQ(missed, 0);
    CHECK(!is_skipped(optim, scaler));
}

TEST(one_bad_value_is_found_in_tiny_tensors)
{
    check_every_position((const int64_t[]){1, 0, 5}, 3);
}

LARGE_TEST(one_bad_value_is_found_at_every_position)
{
    const int64_t sizes[] = {1, 2, 3, 15, 16, 17, 31, 32, 33, 63, 65, 1025, BLOCK_ELEMENTS + 19, 7};
    check_every_position(sizes, COUNT_OF(sizes));
}

TEST(gradients_of_16_bits_are_checked_too)
{
    const struct block blocks[] = {{0, 19, 0, 0}, {19, 2, 0, 1}};
    clamp_tensor *table = device_struct_new(ctx, sizeof blocks, blocks);
    clamp_tensor *settings = device_struct_new(ctx, sizeof(struct parameter_settings),
                                               &(struct parameter_settings){.active = 1});
    for (clamp_dtype dtype = CLAMP_F16; dtype <= CLAMP_BF16; dtype++) {
        clamp_tensor *grads = clamp_full(ctx, dtype, CLAMP_DIMS(21), 300);
        clamp_tensor *norms = clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(2));
        tensor_fill(tensor_slice(grads, 0, 20, 1, 1), NAN);
        check_blocks(norms, grads, table, settings);
        CHECK_VALUES(norms, 1e-3, 300 * sqrt(19), NAN);
    }
    object_unref(table);
    object_unref(settings);
}

TEST(the_norm_is_right_across_fp32s_range)
{
    static const double units[] = {1e-37, 1e-25, 1e-15, 1, 1e15, 1e20, 6e37};
    clamp_model *model = model_with_sizes((const int64_t[]){2, 1}, 2);
    clamp_optim *optim = clamp_sgd_new(model, NULL);
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        double unit = units[i];
        clamp_optim_zero_grad(optim);
        clamp_backward(
            loss_with_gradient(clamp_model_get(model, "p0"), VECTOR(CLAMP_F32, 2 * unit, -unit)));
        clamp_backward(
            loss_with_gradient(clamp_model_get(model, "p1"), VECTOR(CLAMP_F32, 2 * unit)));
        CHECK_NEAR(clamp_optim_grad_norm(optim) / unit, 3, 1e-5);
    }
}

TEST(a_nan_beside_huge_or_tiny_values_is_still_found)
{
    static const double neighbours[] = {FLT_MAX, 1e-30, 0, INFINITY};
    clamp_model *model = model_with_sizes((const int64_t[]){2}, 1);
    clamp_optim *optim = clamp_sgd_new(model, NULL);
    clamp_tensor *w = clamp_model_get(model, "p0");
    for (size_t i = 0; i < COUNT_OF(neighbours); i++) {
        clamp_backward(loss_with_gradient(w, VECTOR(CLAMP_F32, NAN, neighbours[i])));
        clamp_optim_step(optim);
    }
    CHECK_VALUES(w, 0, 0, 0);
    CHECK_EQ(clamp_optim_steps(optim), 0);
}
