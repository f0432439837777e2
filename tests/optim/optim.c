#include "support/network.h"

#include "optim/optim.h"

enum { SIZE = 19 };

static void step_with(clamp_optim *optim, clamp_tensor *w, clamp_tensor *grad)
{
    clamp_backward(loss_with_gradient(w, grad));
    clamp_optim_step(optim);
}

static void repeat_step(clamp_optim *optim, clamp_tensor *w, double grad, int steps)
{
    clamp_tensor *grads = clamp_full(ctx, CLAMP_F32, clamp_tensor_shape(w), grad);
    for (int i = 0; i < steps; i++) {
        clamp_scope_begin(ctx, NULL);
        step_with(optim, w, grads);
        clamp_scope_end(ctx, NULL);
    }
}

struct recipe {
    enum update_kind kind;
    double beta1, decay;
};

/* The formulas in PyTorch's manual, with lr 0.1, beta2 0.99 and eps 1e-3. */
static void reference_step(struct recipe recipe, int t, double g, double *w, double *m, double *v)
{
    if (recipe.kind == UPDATE_ADAMW)
        *w *= 1 - 0.1 * recipe.decay;
    else
        g += recipe.decay * *w;
    if (recipe.kind >= UPDATE_ADAM) {
        *m = recipe.beta1 * *m + (1 - recipe.beta1) * g;
        *v = 0.99 * *v + 0.01 * g * g;
        *w -= 0.1 * *m / (1 - pow(recipe.beta1, t)) / (sqrt(*v / (1 - pow(0.99, t))) + 1e-3);
    } else {
        *m = recipe.beta1 * *m + g;
        *w -= 0.1 * (recipe.kind == UPDATE_NESTEROV ? g + recipe.beta1 * *m : *m);
    }
}

static clamp_optim *optim_for(clamp_model *model, struct recipe recipe)
{
    if (recipe.kind < UPDATE_ADAM)
        return clamp_sgd_new(model, CLAMP_SGD_OPTS(.lr = 0.1, .momentum = recipe.beta1,
                                                   .weight_decay = recipe.decay,
                                                   .nesterov = recipe.kind == UPDATE_NESTEROV));
    return (recipe.kind == UPDATE_ADAM ? clamp_adam_new : clamp_adamw_new)(
        model, CLAMP_ADAM_OPTS(.lr = 0.1, .beta1 = recipe.beta1, .beta2 = 0.99, .eps = 1e-3,
                               .weight_decay = recipe.decay));
}

/* Each step is followed by one that overflows, which must leave no trace. */
TEST(every_rule_follows_its_formula_and_ignores_skipped_steps)
{
    static const struct recipe recipes[] = {
        {UPDATE_SGD, 0, 0},  {UPDATE_SGD, 0.9, 0.1},  {UPDATE_NESTEROV, 0.8, 0.1},
        {UPDATE_ADAM, 0, 0}, {UPDATE_ADAM, 0.9, 0.1}, {UPDATE_ADAMW, 0.9, 0.1},
    };
    uint64_t random = 1;
    for (size_t r = 0; r < COUNT_OF(recipes); r++) {
        double w[SIZE], m[SIZE] = {0}, v[SIZE] = {0}, g[SIZE];
        for (int i = 0; i < SIZE; i++)
            w[i] = (float)random_between(&random, -1, 1);
        clamp_model *model = model_of(tensor_of(CLAMP_F32, CLAMP_DIMS(SIZE), w));
        clamp_tensor *weight = clamp_model_get(model, "w");
        clamp_optim *optim = optim_for(model, recipes[r]);
        clamp_model_set_precision(model, CLAMP_F16, CLAMP_O2);
        for (int t = 1; t <= 4; t++) {
            for (int i = 0; i < SIZE; i++) {
                g[i] = (float)random_between(&random, -1, 1);
                reference_step(recipes[r], t, g[i], &w[i], &m[i], &v[i]);
            }
            step_with(optim, weight, tensor_of(CLAMP_F32, CLAMP_DIMS(SIZE), g));
            g[t] = INFINITY;
            step_with(optim, weight, tensor_of(CLAMP_F32, CLAMP_DIMS(SIZE), g));
        }
        test_values(clamp_master(weight), w, SIZE, 1e-6, __FILE__, __LINE__);
        CHECK(same_bits(weight, clamp_cast(clamp_master(weight), CLAMP_F16)));
        CHECK_EQ(clamp_optim_steps(optim), 4);
        clamp_optim_free(&optim);
        clamp_model_free(&model);
    }
}

LARGE_TEST(adams_epsilon_does_not_vanish)
{
    for (clamp_level level = CLAMP_O2; level <= CLAMP_O3; level++) {
        clamp_model *model = model_of(VECTOR(CLAMP_F32, 1));
        clamp_model_set_precision(model, CLAMP_F16, level);
        repeat_step(clamp_adam_new(model, NULL), clamp_model_get(model, "w"), 0, 1);
        CHECK_VALUES(clamp_model_get(model, "w"), 0, 1);
    }
}

LARGE_TEST(weight_decay_does_not_round_away)
{
    clamp_model *model = model_of(VECTOR(CLAMP_F32, 1));
    clamp_model_set_precision(model, CLAMP_BF16, CLAMP_O2);
    repeat_step(clamp_adamw_new(model, NULL), clamp_model_get(model, "w"), 0, 1000);
    CHECK_VALUES(clamp_master(clamp_model_get(model, "w")), 2e-5, 0.99005);
}

/* One SGD step at rate 1 from zero leaves the negated gradient. */
static clamp_tensor *clipped(clamp_tensor *grad, bool by_norm, bool scaled, bool unscale_first)
{
    clamp_model *model = model_of(clamp_zeros(ctx, CLAMP_F32, clamp_tensor_shape(grad)));
    clamp_optim *sgd = clamp_sgd_new(model, CLAMP_SGD_OPTS(.lr = 1));
    clamp_scaler *scaler = clamp_scaler_new(ctx, NULL);
    clamp_tensor *w = clamp_model_get(model, "w"), *loss = loss_with_gradient(w, grad);
    clamp_backward(scaled ? clamp_scaler_scale(scaler, loss) : loss);
    if (unscale_first)
        clamp_scaler_unscale(scaler, sgd);
    (by_norm ? clamp_optim_clip_norm : clamp_optim_clip_value)(sgd, 1);
    if (scaled && !unscale_first)
        clamp_scaler_unscale(scaler, sgd);
    clamp_tensor *shown = clamp_grad(w);
    CHECK(scaled ? clamp_scaler_step(scaler, sgd) : clamp_optim_step(sgd));
    CHECK(same_bits(shown, clamp_neg(w)));
    return shown;
}

LARGE_TEST(clipping_is_of_unscaled_gradients_and_never_overflows)
{
    CHECK_VALUES(clipped(VECTOR(CLAMP_F16, 300), true, false, false), 1e-6, 1);
    CHECK_VALUES(clipped(VECTOR(CLAMP_F32, 3e20, 4e20), true, false, false), 1e-6, 0.6, 0.8);
    CHECK_VALUES(clipped(VECTOR(CLAMP_F32, 3, 4), true, true, false), 1e-6, 0.6, 0.8);
    CHECK_VALUES(clipped(VECTOR(CLAMP_F32, 3, 4), true, true, true), 1e-6, 0.6, 0.8);
    CHECK_VALUES(clipped(VECTOR(CLAMP_F32, 0.25, 0.5), true, true, true), 0, 0.25, 0.5);
    CHECK_VALUES(clipped(VECTOR(CLAMP_F32, -3, 0.5, 4), false, true, false), 0, -1, 0.5, 1);
}

LARGE_TEST(clipping_by_value_does_not_hide_an_overflow)
{
    clamp_model *model = model_of(VECTOR(CLAMP_F32, 0));
    clamp_optim *sgd = clamp_sgd_new(model, NULL);
    clamp_backward(loss_with_gradient(clamp_model_get(model, "w"), VECTOR(CLAMP_F32, INFINITY)));
    clamp_optim_clip_value(sgd, 1);
    clamp_optim_clip_norm(sgd, 1);
    CHECK_ERROR(CLAMP_ERROR_ORDER, "already clipped");
    clamp_optim_step(sgd);
    CHECK_VALUES(clamp_model_get(model, "w"), 0, 0);
}

static void check_schedule(const clamp_schedule_opts *schedule, const double *rates, int count)
{
    clamp_model *model = model_of(VECTOR(CLAMP_F32, 0));
    clamp_tensor *w = clamp_model_get(model, "w");
    clamp_optim *sgd = clamp_sgd_new(model, CLAMP_SGD_OPTS(.lr = 0.1));
    clamp_optim_set_schedule(sgd, schedule);
    double moved = 0;
    for (int i = 0; i < count; i++) {
        repeat_step(sgd, w, INFINITY, 2);
        repeat_step(sgd, w, -1, 1);
        CHECK_NEAR(clamp_optim_last_lr(sgd), rates[i], 1e-7);
        CHECK_VALUES(w, 1e-6, moved += rates[i]);
    }
}

LARGE_TEST(schedules_move_with_applied_steps_only)
{
    check_schedule(CLAMP_SCHEDULE_OPTS(.kind = CLAMP_SCHEDULE_STEP, .gamma = 0.5),
                   (const double[]){0.1, 0.05, 0.025}, 3);
    check_schedule(CLAMP_SCHEDULE_OPTS(.kind = CLAMP_SCHEDULE_STEP, .step_size = 2),
                   (const double[]){0.1, 0.1, 0.01}, 3);
    check_schedule(CLAMP_SCHEDULE_OPTS(.warmup_steps = 4),
                   (const double[]){0.025, 0.05, 0.075, 0.1, 0.1}, 5);
    check_schedule(CLAMP_SCHEDULE_OPTS(.kind = CLAMP_SCHEDULE_COSINE, .warmup_steps = 2,
                                       .total_steps = 5, .final_factor = 0.2),
                   (const double[]){0.05, 0.1, 0.1, 0.08, 0.04, 0.02, 0.02}, 7);
}

LARGE_TEST(the_average_moves_in_fp32_and_not_on_skips)
{
    clamp_model *model = model_of(VECTOR(CLAMP_F32, 1));
    clamp_tensor *w = clamp_model_get(model, "w");
    clamp_model_set_precision(model, CLAMP_F16, CLAMP_O3);
    clamp_optim *sgd = clamp_sgd_new(model, NULL);
    clamp_optim_set_ema(sgd, 0.9999);
    repeat_step(sgd, w, 0, 1);
    clamp_tensor_assign(w, VECTOR(CLAMP_F32, 2));
    repeat_step(sgd, w, NAN, 3);
    CHECK_VALUES(clamp_optim_ema(sgd, "w"), 0, 1);
    repeat_step(sgd, w, 0, 1000);
    CHECK_VALUES(clamp_optim_ema(sgd, "w"), 1e-4, 1.0952);
}

LARGE_TEST(stochastic_rounding_keeps_updates_that_16_bits_would_drop)
{
    for (clamp_dtype dtype = CLAMP_F16; dtype <= CLAMP_BF16; dtype++) {
        for (int stochastic = 0; stochastic <= 1; stochastic++) {
            clamp_model *model = model_of(clamp_full(ctx, CLAMP_F32, CLAMP_DIMS(4099), 1));
            clamp_tensor *w = clamp_model_get(model, "w");
            clamp_model_set_precision(model, dtype, CLAMP_O3);
            repeat_step(
                clamp_sgd_new(model, CLAMP_SGD_OPTS(.lr = 1e-4, .stochastic_rounding = stochastic)),
                w, 1, 100);
            CHECK_VALUES(clamp_mean(w, CLAMP_ALL_AXES, false), 4e-4, stochastic ? 0.99 : 1);
        }
    }
}

TEST(groups_frozen_and_unused_parameters)
{
    static const char *const names[] = {"a.weight", "a.bias", "frozen", "unused"};
    clamp_model *model = clamp_model_new(ctx);
    clamp_tensor *p[4];
    for (int i = 0; i < 4; i++)
        p[i] = clamp_model_add_parameter(model, names[i], VECTOR(CLAMP_F32, 1));
    clamp_optim *adamw = clamp_adamw_new(model, CLAMP_ADAMW_OPTS(.lr = 0.1, .weight_decay = 0.5));
    clamp_optim_set_group(adamw, "*.bias", CLAMP_GROUP_OPTS(.lr_scale = 2, .weight_decay = 0));
    clamp_set_requires_grad(p[2], false);
    clamp_backward(clamp_add(clamp_add(p[0], p[1]), p[2]));
    clamp_optim_step(adamw);
    for (int i = 0; i < 4; i++)
        CHECK_VALUES(p[i], 1e-6, ((const double[]){0.85, 0.8, 1, 1})[i]);

    /* Its own first step, with the bias correction of one. */
    clamp_backward(p[3]);
    clamp_optim_step(adamw);
    CHECK_VALUES(p[3], 1e-6, 0.85);
    CHECK_VALUES(p[0], 1e-6, 0.85);
    clamp_optim_set_group(adamw, "*.bais", NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "no parameter matches \"*.bais\"");
}

TEST(a_skipped_step_undoes_changes_to_buffers)
{
    clamp_model *model = model_of(VECTOR(CLAMP_F32, 0));
    clamp_tensor *mean = clamp_model_add_buffer(model, "mean", VECTOR(CLAMP_F32, 1));
    clamp_optim *sgd = clamp_sgd_new(model, NULL);
    tensor_fill(mean, 2);
    repeat_step(sgd, clamp_model_get(model, "w"), 1, 1);
    tensor_fill(mean, 3);
    repeat_step(sgd, clamp_model_get(model, "w"), NAN, 1);
    CHECK_VALUES(mean, 0, 2);
}

static uint64_t launches_for_step(int tensors)
{
    clamp_model *model = clamp_model_new(ctx);
    for (int i = 0; i < tensors; i++) {
        char name[16];
        snprintf(name, sizeof name, "p%d", i);
        clamp_model_add_parameter(model, name, clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(i + 1)));
    }
    clamp_optim *adamw = clamp_adamw_new(model, NULL);
    clamp_scaler *scaler = clamp_scaler_new(ctx, NULL);
    clamp_model_set_precision(model, CLAMP_F16, CLAMP_O1);
    for (int i = 0; i < tensors; i++)
        clamp_backward(clamp_scaler_scale(
            scaler, loss_with_gradient(clamp_model_parameter_at(model, i), VECTOR(CLAMP_F32, 1))));

    uint64_t before = clamp_context_counters(ctx)->launches;
    clamp_optim_clip_norm(adamw, 1);
    clamp_scaler_step(scaler, adamw);
    clamp_scaler_update(scaler);
    uint64_t launches = clamp_context_counters(ctx)->launches - before;
    CHECK_VALUES(clamp_slice(clamp_model_parameter_at(model, tensors - 1), 0, -1, CLAMP_END, 1),
                 1e-7, -1e-3);
    return launches;
}

LARGE_TEST(launches_do_not_grow_with_the_number_of_tensors)
{
    CHECK_EQ(launches_for_step(1), 5);
    CHECK_EQ(launches_for_step(300), 5);
}

LARGE_TEST(a_model_larger_than_one_allocation_takes_several_slabs)
{
    clamp_context *other = clamp_open(NULL);
    ((clamp_device_info *)clamp_context_device(other))->max_allocation_bytes = 4096;
    clamp_model *model = clamp_model_new(other);
    clamp_tensor *p[3], *ones = clamp_full(other, CLAMP_F32, CLAMP_DIMS(900), 1);
    for (int i = 0; i < 3; i++)
        p[i] = clamp_model_add_parameter(model, (const char *[]){"a", "b", "c"}[i], ones);
    clamp_optim *sgd = clamp_sgd_new(model, CLAMP_SGD_OPTS(.lr = 1));
    CHECK_EQ(model->slab_count, 3);
    for (int i = 0; i < 3; i++)
        clamp_backward(loss_with_gradient(p[i], clamp_mul_scalar(ones, i ? 2 : 1)));
    clamp_optim_clip_norm(sgd, 9);
    clamp_optim_step(sgd);
    CHECK_NEAR(clamp_optim_grad_norm(sgd), 90, 1e-4);
    for (int i = 0; i < 3; i++)
        CHECK_VALUES(clamp_mean(p[i], CLAMP_ALL_AXES, false), 1e-5, i ? 0.8 : 0.9);
    clamp_close(&other);
}

TEST(bad_options_are_named)
{
    clamp_model *model = model_of(VECTOR(CLAMP_F32, 0));
    CHECK(!clamp_adam_new(model, CLAMP_ADAM_OPTS(.eps = 0)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "eps");
    clamp_adam_new(model, CLAMP_ADAM_OPTS(.beta2 = 1));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "betas");
    clamp_sgd_new(model, CLAMP_SGD_OPTS(.lr = NAN));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "learning rate");
    clamp_sgd_new(model, CLAMP_SGD_OPTS(.nesterov = 1));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "nesterov");
    clamp_sgd_new(clamp_model_new(ctx), NULL);
    CHECK_ERROR(CLAMP_ERROR_ORDER, "no parameters");
    clamp_optim_set_schedule(clamp_sgd_new(model, NULL),
                             CLAMP_SCHEDULE_OPTS(.kind = CLAMP_SCHEDULE_COSINE));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "total_steps");
}

LARGE_TEST(a_later_group_keeps_what_it_does_not_name)
{
    clamp_model *model = model_of(VECTOR(CLAMP_F32, 1));
    clamp_optim *sgd = clamp_sgd_new(model, CLAMP_SGD_OPTS(.lr = 1));
    clamp_optim_set_group(sgd, "w", CLAMP_GROUP_OPTS(.lr_scale = 0.25));
    clamp_optim_set_group(sgd, "*", CLAMP_GROUP_OPTS(.weight_decay = 1));
    clamp_backward(loss_with_gradient(clamp_model_get(model, "w"), VECTOR(CLAMP_F32, 1)));
    clamp_optim_step(sgd);
    CHECK_VALUES(clamp_model_get(model, "w"), 0, 0.5);

    clamp_optim_set_schedule(sgd, CLAMP_SCHEDULE_OPTS(.total_steps = 100));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "need the kind CLAMP_SCHEDULE_COSINE");
    clamp_optim_set_schedule(sgd, CLAMP_SCHEDULE_OPTS(.gamma = 0.5));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "need the kind CLAMP_SCHEDULE_STEP");
}

LARGE_TEST(the_average_and_the_buffers_go_to_a_second_model)
{
    clamp_model *model = model_of(VECTOR(CLAMP_F32, 4)), *twin = model_of(VECTOR(CLAMP_F32, 0));
    clamp_model_add_buffer(model, "mean", VECTOR(CLAMP_F32, 7));
    clamp_optim *sgd = clamp_sgd_new(model, CLAMP_SGD_OPTS(.lr = 1));
    clamp_optim_set_ema(sgd, 0.5);
    clamp_backward(loss_with_gradient(clamp_model_get(model, "w"), VECTOR(CLAMP_F32, 2)));
    clamp_optim_step(sgd);
    clamp_optim_copy_ema(sgd, twin);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "only one of the models has mean");
    CHECK_VALUES(clamp_model_get(twin, "w"), 0, 0);

    clamp_model_add_buffer(twin, "mean", VECTOR(CLAMP_F32, 0));
    CHECK(clamp_optim_copy_ema(sgd, twin));
    CHECK_VALUES(clamp_model_get(twin, "w"), 0, 3);
    CHECK_VALUES(clamp_model_buffer_at(twin, 0), 0, 7);
    CHECK(!clamp_model_buffer_at(twin, 1));
}
