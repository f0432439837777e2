/* Runs of each optimizer against PyTorch's, from tests/fixtures/pytorch/training_cases.py.
 *
 * The loss is linear, with gradients that every type holds exactly. So the weights are held to
 * fp32's accuracy in every mode, with a loss scale that keeps changing. */
#include "support/oracle.h"

enum { STEPS = 12 };

struct settings {
    const clamp_schedule_opts *schedule;
    const clamp_group_opts *bias_group;
    double clip_norm, clip_value, ema;
    int accumulate;
    int bias_from;      /* the bias is frozen until this step */
    unsigned overflows; /* a bit for each step whose gradients are infinite */
};

static clamp_tensor *joined(clamp_tensor *weight, clamp_tensor *bias)
{
    return clamp_concat((clamp_tensor *[]){weight, bias}, 2, 0);
}

static clamp_model *with_parameters(const struct trial *trial)
{
    clamp_model_add_parameter(trial->model, "weight", fixture_tensor("weight"));
    clamp_model_add_parameter(trial->model, "bias", fixture_tensor("bias"));
    clamp_model_set_precision(trial->model, trial->precision, trial->level);
    return trial->model;
}

static void backward(const struct trial *trial, const struct settings *settings,
                     clamp_scaler *scaler, int step)
{
    clamp_tensor *weight = clamp_model_get(trial->model, "weight");
    clamp_tensor *bias = clamp_model_get(trial->model, "bias");
    clamp_set_requires_grad(bias, step >= settings->bias_from);
    clamp_tensor *gradient = clamp_slice(fixture_tensor("gradients"), 0, step, step + 1, 1);
    clamp_autocast_begin(ctx, trial->precision, trial->level);
    clamp_tensor *loss = clamp_matmul(gradient, joined(weight, bias));
    clamp_autocast_end(ctx);
    loss = clamp_div_scalar(loss, settings->accumulate);
    if (settings->overflows >> step & 1) /* zero, with an infinite slope */
        loss = clamp_sqrt(clamp_sub(loss, clamp_detach(loss)));
    clamp_backward(clamp_scaler_scale(scaler, loss));
}

/* Returns the learning rate, the gradients' norm and the scale. */
static clamp_tensor *update(const struct settings *settings, clamp_optim *optim,
                            clamp_scaler *scaler)
{
    double scale = clamp_scaler_get_scale(scaler);
    if (settings->clip_norm > 0)
        clamp_optim_clip_norm(optim, settings->clip_norm);
    if (settings->clip_value > 0)
        clamp_optim_clip_value(optim, settings->clip_value);
    clamp_scaler_step(scaler, optim);
    clamp_scaler_update(scaler);
    double norm = clamp_optim_grad_norm(optim);
    return VALUES(CLAMP_F32, CLAMP_DIMS(1, 3), clamp_optim_last_lr(optim),
                  isfinite(norm) ? norm : INFINITY, scale);
}

static void run(const struct trial *trial, clamp_optim *optim, const struct settings *settings)
{
    if (settings->schedule)
        clamp_optim_set_schedule(optim, settings->schedule);
    if (settings->bias_group)
        clamp_optim_set_group(optim, "bias", settings->bias_group);
    if (settings->ema > 0)
        clamp_optim_set_ema(optim, settings->ema);
    clamp_scaler *scaler =
        clamp_scaler_new(ctx, CLAMP_SCALER_OPTS(.init_scale = 256, .growth_interval = 3));

    clamp_tensor *records[STEPS];
    int updates = 0;
    for (int step = 0; step < STEPS; step++) {
        backward(trial, settings, scaler, step);
        if ((step + 1) % settings->accumulate == 0)
            records[updates++] = update(settings, optim, scaler);
    }
    clamp_tensor *table = clamp_concat(records, updates, 0);
    const char *const columns[] = {"rates", "norms", "scales"};
    for (int i = 0; i < 3; i++)
        trial_compare(trial, clamp_reshape(clamp_slice(table, 1, i, i + 1, 1), CLAMP_DIMS(-1)),
                      columns[i]);
    trial_compare(trial,
                  joined(clamp_master(clamp_model_get(trial->model, "weight")),
                         clamp_master(clamp_model_get(trial->model, "bias"))),
                  "weights");
    if (settings->ema > 0)
        trial_compare(trial,
                      joined(clamp_optim_ema(optim, "weight"), clamp_optim_ema(optim, "bias")),
                      "averages");
    clamp_scaler_free(&scaler);
    clamp_optim_free(&optim);
}

#define RUN(name, optim, ...)                                                                      \
    FOR_TRIALS (name, 0)                                                                           \
    run(&trial, optim, &(struct settings){.accumulate = 1, __VA_ARGS__})
#define PLAIN .ema = 0
#define SGD(...) clamp_sgd_new(with_parameters(&trial), CLAMP_SGD_OPTS(__VA_ARGS__))
#define ADAM(...) clamp_adam_new(with_parameters(&trial), CLAMP_ADAM_OPTS(__VA_ARGS__))
#define ADAMW(...) clamp_adamw_new(with_parameters(&trial), CLAMP_ADAMW_OPTS(__VA_ARGS__))
#define MOMENTUM(...) SGD(.lr = 0.1, .momentum = 0.9, __VA_ARGS__)
#define OWN_GROUP .bias_group = CLAMP_GROUP_OPTS(.lr_scale = 3, .weight_decay = 0)
#define SCHEDULE(name, ...)                                                                        \
    .schedule = CLAMP_SCHEDULE_OPTS(.kind = CLAMP_SCHEDULE_##name, __VA_ARGS__)

FIXTURE_TEST(optim)
{
    RUN("sgd", SGD(), PLAIN);
    RUN("sgd-decay", SGD(.lr = 0.1, .weight_decay = 0.1), PLAIN);
    RUN("sgd-momentum", MOMENTUM(.weight_decay = 0.1), PLAIN);
    RUN("sgd-nesterov", MOMENTUM(.weight_decay = 0.1, .nesterov = 1), PLAIN);
    RUN("sgd-groups", MOMENTUM(.weight_decay = 0.1), OWN_GROUP);
    RUN("sgd-thawed", MOMENTUM(.weight_decay = 0.1), .bias_from = 5);
    RUN("adam", ADAM(), PLAIN);
    RUN("adam-options",
        ADAM(.lr = 0.1, .beta1 = 0.8, .beta2 = 0.9, .eps = 1e-3, .weight_decay = 0.1), PLAIN);
    RUN("adamw", ADAMW(), PLAIN);
    RUN("adamw-options",
        ADAMW(.lr = 0.1, .beta1 = 0, .beta2 = 0.95, .eps = 1e-3, .weight_decay = 0.3), PLAIN);
    RUN("adamw-groups", ADAMW(.lr = 0.1, .weight_decay = 0.3), OWN_GROUP);
    RUN("adamw-thawed", ADAMW(.lr = 0.1), .bias_from = 5);
    RUN("clip_norm", MOMENTUM(.weight_decay = 0.1), .clip_norm = 2);
    RUN("clip_value", ADAMW(.lr = 0.1), .clip_value = 0.3);
    RUN("accumulate", MOMENTUM(), .clip_norm = 1, .accumulate = 4);
    RUN("warm_up", MOMENTUM(), SCHEDULE(CONSTANT, .warmup_steps = 4));
    RUN("cosine", ADAMW(.lr = 0.1), SCHEDULE(COSINE, .total_steps = STEPS));
    RUN("cosine-warm_up", ADAMW(.lr = 0.1),
        SCHEDULE(COSINE, .warmup_steps = 3, .total_steps = STEPS, .final_factor = 0.2));
    RUN("linear", MOMENTUM(), SCHEDULE(LINEAR, .warmup_steps = 3, .total_steps = 10));
    RUN("step", MOMENTUM(), SCHEDULE(STEP, .step_size = 5));
    RUN("step-warm_up", MOMENTUM(),
        SCHEDULE(STEP, .warmup_steps = 2, .step_size = 3, .gamma = 0.5));
    RUN("ema", ADAMW(.lr = 0.1), .ema = 0.8);
    RUN("overflows", ADAMW(.lr = 0.1), SCHEDULE(COSINE, .total_steps = STEPS, .final_factor = 0.2),
        .ema = 0.8, .overflows = 1 << 1 | 1 << 2 | 1 << 7);
}
