/* The scaler, the reductions and the optimizers, on a program's own gradients. */
#include "interop/own.h"
#include "support/network.h"

enum { TENSORS = 3, TOTAL = 9000 + 1 + 37 };
static const int64_t sizes[TENSORS] = {9000, 1, 37}, starts[TENSORS] = {0, 9000, 9001};
static const char *const names[TENSORS] = {"a.weight", "a.bias", "b.weight"};

static clamp_tensor *part(clamp_tensor *flat, int i)
{
    return clamp_slice(flat, 0, starts[i], starts[i] + sizes[i], 1);
}

static clamp_optim *new_adamw(clamp_model *model)
{
    clamp_optim *optim = clamp_adamw_new(model, CLAMP_ADAMW_OPTS(.lr = 0.1));
    clamp_optim_set_group(optim, "*.bias", CLAMP_GROUP_OPTS(.weight_decay = 0, .lr_scale = 2));
    clamp_optim_set_ema(optim, 0.5);
    return optim;
}

struct adopted {
    clamp_model *model;
    clamp_optim *optim;
    clamp_scaler *scaler;
    clamp_tensor *weights[TENSORS], *grads[TENSORS], *copies[TENSORS];
};

static struct adopted adopt(clamp_tensor *initial, clamp_dtype grad_dtype, bool flat)
{
    struct adopted own = {clamp_model_new(ctx)};
    clamp_tensor *weights = own_copy(initial, 3);
    clamp_tensor *grads = own_copy(clamp_cast(initial, grad_dtype), 1);
    clamp_tensor *copies = own_copy(clamp_zeros(ctx, CLAMP_BF16, CLAMP_DIMS(TOTAL)), 7);
    for (int i = 0; i < TENSORS; i++) {
        own.weights[i] = part(weights, i);
        own.grads[i] = flat ? part(grads, i) : own_copy(part(grads, i), i);
        own.copies[i] = part(copies, i);
        clamp_model_adopt_parameter(own.model, names[i], own.weights[i], own.grads[i],
                                    own.copies[i]);
    }
    own.optim = new_adamw(own.model);
    own.scaler = clamp_scaler_new(ctx, CLAMP_SCALER_OPTS(.init_scale = 1024));
    return own;
}

/* Gives the launches of the step itself. */
static uint64_t step_adopted(const struct adopted *own, clamp_tensor *grads)
{
    for (int i = 0; i < TENSORS; i++)
        clamp_tensor_assign(own->grads[i],
                            clamp_mul(part(grads, i), clamp_scaler_scale_view(own->scaler)));
    uint64_t before = clamp_context_counters(ctx)->launches;
    clamp_optim_grads_ready(own->optim, own->scaler);
    clamp_optim_clip_norm(own->optim, 2);
    clamp_scaler_step(own->scaler, own->optim);
    clamp_scaler_update(own->scaler);
    return clamp_context_counters(ctx)->launches - before;
}

static void step_ours(clamp_model *model, clamp_optim *optim, clamp_tensor *grads)
{
    for (int i = 0; i < TENSORS; i++)
        clamp_backward(loss_with_gradient(clamp_model_get(model, names[i]), part(grads, i)));
    clamp_optim_clip_norm(optim, 2);
    clamp_optim_step(optim);
}

/* Exact in every type, at any scale that the tests reach. */
static clamp_tensor *random_grads(void)
{
    clamp_tensor *noise = clamp_uniform(ctx, CLAMP_F32, CLAMP_DIMS(TOTAL), -30, 30);
    return clamp_cast(clamp_cast(noise, CLAMP_I32), CLAMP_F32);
}

static void check_against_our_model(clamp_dtype grad_dtype, bool flat)
{
    clamp_tensor *initial = clamp_normal(ctx, CLAMP_F32, CLAMP_DIMS(TOTAL), 0, 1);
    struct adopted own = adopt(initial, grad_dtype, flat);
    clamp_model *model = clamp_model_new(ctx);
    for (int i = 0; i < TENSORS; i++)
        clamp_model_add_parameter(model, names[i], part(initial, i));
    clamp_optim *optim = new_adamw(model);

    for (int step = 0; step < 3; step++) {
        clamp_tensor *grads = random_grads();
        if (step == 1)
            clamp_tensor_write(part(grads, 1), CLAMP_F32, &(float){INFINITY}, 1);
        int starting_averages = step == 0 ? TENSORS : 0;
        CHECK_EQ(step_adopted(&own, grads), 3 + 2 * (flat ? 1 : TENSORS) + starting_averages);
        step_ours(model, optim, grads);
    }
    CHECK_EQ(clamp_optim_steps(own.optim), 2);
    CHECK_EQ(clamp_scaler_get_scale(own.scaler), 512);
    for (int i = 0; i < TENSORS; i++) {
        CHECK(same_bits(own.weights[i], clamp_model_get(model, names[i])));
        CHECK(!same_bits(own.weights[i], part(initial, i)));
        CHECK(same_bits(own.copies[i], clamp_cast(own.weights[i], CLAMP_BF16)));
        CHECK(same_bits(clamp_optim_ema(own.optim, names[i]), clamp_optim_ema(optim, names[i])));
    }
}

TEST(adopted_parameters_get_the_bits_that_ours_do)
{
    check_against_our_model(CLAMP_F16, true);
    if (!test_small_only()) {
        check_against_our_model(CLAMP_F32, false);
        check_against_our_model(CLAMP_BF16, false);
    }
}

LARGE_TEST(a_checkpoint_resumes_into_the_programs_buffers)
{
    clamp_tensor *grads = random_grads();
    struct adopted first = adopt(random_grads(), CLAMP_F16, true);
    struct adopted second = adopt(random_grads(), CLAMP_F16, false);
    const char *path = temp_path("adopted.safetensors");
    step_adopted(&first, random_grads());
    clamp_checkpoint_save(ctx, path,
                          CLAMP_CHECKPOINT_OPTS(.optim = first.optim, .scaler = first.scaler));
    clamp_checkpoint_load(ctx, path,
                          CLAMP_CHECKPOINT_OPTS(.optim = second.optim, .scaler = second.scaler));
    CHECK(same_bits(first.copies[0], second.copies[0]));
    step_adopted(&first, grads);
    step_adopted(&second, grads);
    for (int i = 0; i < TENSORS; i++)
        CHECK(same_bits(first.weights[i], second.weights[i]));
}

TEST(adopted_weights_may_be_16_bit_frozen_or_given_to_our_backward)
{
    clamp_model *model = clamp_model_new(ctx);
    clamp_tensor *weights = own_copy(VECTOR(CLAMP_F16, 1, 2, 3), 1);
    clamp_tensor *grads = own_copy(VECTOR(CLAMP_F16, 1, 1, NAN), 1);
    clamp_tensor *w = clamp_model_adopt_parameter(model, "w", clamp_slice(weights, 0, 0, 2, 1),
                                                  clamp_slice(grads, 0, 0, 2, 1), NULL);
    clamp_set_requires_grad(clamp_model_adopt_parameter(model, "frozen",
                                                        clamp_slice(weights, 0, 2, 3, 1),
                                                        clamp_slice(grads, 0, 2, 3, 1), NULL),
                            false);
    clamp_optim *sgd = clamp_sgd_new(model, CLAMP_SGD_OPTS(.lr = 0.5));
    clamp_optim_grads_ready(sgd, NULL);
    clamp_optim_step(sgd);
    CHECK_VALUES(weights, 0, 0.5, 1.5, 3);

    clamp_backward(clamp_sum(clamp_mul(w, w), CLAMP_ALL_AXES, false));
    CHECK_VALUES(grads, 0, 1, 3, NAN);
    clamp_optim_step(sgd);
    CHECK_VALUES(weights, 0, 0, 0, 3);
}

TEST(mistakes_with_adopted_parameters_are_named)
{
    clamp_model *model = clamp_model_new(ctx);
    clamp_tensor *flat = own_copy(clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(8)), 0), *pairs[4];
    clamp_split(flat, CLAMP_DIMS(2, 2, 2, 2), 0, pairs);
    clamp_model_adopt_parameter(model, "w", pairs[0], pairs[0], NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "gradients of w overlaps the weights of w");
    clamp_model_adopt_parameter(model, "w", pairs[0], flat, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "gradients of w is fp32 [8]", "[2]");
    clamp_model_adopt_parameter(model, "w", pairs[0], pairs[1], pairs[2]);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "must be fp16 or bf16");
    clamp_model_adopt_parameter(model, "w", clamp_slice(flat, 0, 0, 4, 2), pairs[2], NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "row-major");

    clamp_model_adopt_parameter(model, "w", pairs[0], pairs[1], NULL);
    clamp_model_adopt_parameter(model, "v", clamp_slice(flat, 0, 3, 5, 1), pairs[3], NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "weights of v overlaps the gradients of w");
    clamp_linear_new(model, "fc", 2, 2, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "all of its parameters or none");

    clamp_optim *sgd = clamp_sgd_new(model, NULL);
    clamp_scaler *scaler = clamp_scaler_new(ctx, NULL);
    clamp_scaler_step(scaler, sgd);
    CHECK_ERROR(CLAMP_ERROR_ORDER, "Call clamp_optim_grads_ready");
    clamp_optim_grads_ready(sgd, NULL);
    clamp_scaler_step(scaler, sgd);
    CHECK_ERROR(CLAMP_ERROR_ORDER, "Give the scaler to clamp_optim_grads_ready");
    clamp_optim_grads_ready(sgd, scaler);
    clamp_optim_step(sgd);
    CHECK_ERROR(CLAMP_ERROR_ORDER, "carries a loss scale");
    CHECK(!clamp_trainer_new(sgd, NULL));
    CHECK_ERROR(CLAMP_ERROR_ORDER, "have a trainer");
    clamp_optim_grads_ready(clamp_sgd_new(model_of(flat), NULL), NULL);
    CHECK_ERROR(CLAMP_ERROR_ORDER, "is for adopted parameters");
    clamp_tensor_assign(clamp_scaler_scale_view(scaler), clamp_zeros(ctx, CLAMP_F32, CLAMP_SCALAR));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "read-only");
}

TEST(the_reductions_alone_unscale_clip_and_move_the_scale)
{
    clamp_scaler *scaler = clamp_scaler_new(ctx, CLAMP_SCALER_OPTS(.init_scale = 8));
    clamp_tensor *scale = clamp_scaler_scale_view(scaler);
    clamp_tensor *grads[] = {own_copy(clamp_full(ctx, CLAMP_F16, CLAMP_DIMS(100, 100), 3), 1),
                             clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(0)),
                             clamp_slice(VECTOR(CLAMP_BF16, 400, NAN, 0), 0, 0, 3, 2)};
    CHECK_VALUES(clamp_scaler_verdict(NULL, grads, 3, INFINITY), 1e-4, 1, 500, 0);
    CHECK_VALUES(clamp_scaler_verdict(scaler, grads, 3, 6.25), 1e-5, 0.0125, 62.5, 0);
    clamp_scaler_update(scaler);
    CHECK_VALUES(scale, 0, 8);

    clamp_tensor *last = clamp_slice(clamp_reshape(grads[0], CLAMP_DIMS(-1)), 0, -1, CLAMP_END, 1);
    clamp_tensor_write(last, CLAMP_F32, &(float){INFINITY}, 1);
    clamp_tensor *verdict = clamp_scaler_verdict(scaler, grads, 3, 1);
    CHECK_VALUES(clamp_slice(verdict, 0, CLAMP_VERDICT_SKIP, CLAMP_VERDICT_SKIP + 1, 1), 0, 1);
    clamp_scaler_update(scaler);
    CHECK_VALUES(scale, 0, 4);

    /* No scale cures a loss that is not finite. */
    clamp_scaler_scale(scaler, own_copy(VECTOR(CLAMP_F32, NAN), 0));
    CHECK_VALUES(clamp_scaler_verdict(scaler, &grads[2], 1, INFINITY), 0, 0.25, 100, 1);
    clamp_scaler_update(scaler);
    CHECK_VALUES(scale, 0, 4);
    CHECK_EQ(clamp_scaler_skipped(scaler), 2);

    clamp_scaler_verdict(scaler, grads, 3, 0);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "max_norm");
    clamp_scaler_verdict(scaler, NULL, 0, 1);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "no gradients");
}

TEST(a_write_through_the_programs_handle_reaches_the_copy_and_stops_a_stale_backward)
{
    clamp_model *model = clamp_model_new(ctx);
    clamp_tensor *weights = own_copy(VECTOR(CLAMP_F32, 1, 2), 1);
    clamp_tensor *copy = clamp_zeros(ctx, CLAMP_F16, CLAMP_DIMS(2));
    clamp_model_adopt_parameter(model, "w", weights, own_copy(weights, 0), copy);
    clamp_tensor_write(weights, CLAMP_F32, (const float[]){3, 4}, 2);
    CHECK_VALUES(copy, 0, 3, 4);
    int64_t offset;
    cl_mem buffer = clamp_tensor_buffer(weights, &offset);
    clEnqueueWriteBuffer(clamp_context_queue(ctx), buffer, CL_TRUE, (size_t)offset * sizeof(float),
                         sizeof(float), &(float){2049}, 0, NULL, NULL);
    clamp_tensor_mark_written(weights);
    CHECK_VALUES(copy, 0, 2048, 4);
    clamp_tensor_assign(copy, weights);
    CHECK_VALUES(weights, 0, 2049, 4);

    clamp_optim *sgd = clamp_sgd_new(model, NULL);
    clamp_tensor *x = clamp_set_requires_grad(VECTOR(CLAMP_F32, 1, 1), true);
    clamp_tensor *stale[] = {clamp_mul(x, weights), clamp_mul(x, copy)};
    clamp_optim_grads_ready(sgd, NULL);
    clamp_optim_step(sgd);
    for (size_t i = 0; i < COUNT_OF(stale); i++) {
        clamp_backward_with(stale[i], CLAMP_BACKWARD_OPTS(.grad = x));
        CHECK_ERROR(CLAMP_ERROR_ORDER, "overwritten");
    }
}

static clamp_tensor *faint_loss(void *model)
{
    return clamp_mul_scalar(clamp_sum(clamp_model_get(model, "w"), CLAMP_ALL_AXES, false), 1e-9);
}

LARGE_TEST(an_audit_does_not_round_its_reference_to_the_adopted_gradients_type)
{
    clamp_model *model = clamp_model_new(ctx);
    clamp_tensor *grads = own_copy(VECTOR(CLAMP_F16, 7), 1);
    clamp_tensor *w = clamp_model_adopt_parameter(model, "w", VECTOR(CLAMP_F32, 1), grads, NULL);
    const clamp_audit *audit = clamp_audit_run(model, faint_loss, model, NULL);
    CHECK_NEAR(audit ? audit->total->fp32_norm : NAN, 1e-9, 1e-15);
    CHECK_VALUES(grads, 0, 7);
    clamp_backward(w);
    CHECK_VALUES(grads, 0, 1);
}
