/* Resuming restores what the run changed, and names what the program now sets otherwise. */
#include "support/files.h"
#include "support/network.h"

struct job {
    clamp_context *ctx;
    struct network net;
    clamp_optim *optim;
    clamp_trainer *trainer;
    char log[4096];
};

static void keep_warnings(void *user, clamp_log_level level, const char *message)
{
    struct job *job = user;
    size_t length = strlen(job->log);
    if (level == CLAMP_LOG_WARNING)
        snprintf(job->log + length, sizeof job->log - length, "%s\n", message);
}

static void set_up(struct job *job, double lr)
{
    *job = (struct job){clamp_open(CLAMP_OPEN_OPTS(.log = keep_warnings, .log_user = job))};
    job->net = network_new(job->ctx);
    job->optim = clamp_adamw_new(job->net.model, CLAMP_ADAMW_OPTS(.lr = lr));
    job->trainer = clamp_trainer_new(job->optim, NULL);
    clamp_policy_set_op(job->ctx, "relu", CLAMP_RULE_FLOAT);
}

static void step(struct job *job)
{
    CHECK(clamp_trainer_step(job->trainer, network_loss, &job->net));
}

static const char *save(struct job *job, const char *name)
{
    const char *path = temp_path(name);
    CHECK(clamp_checkpoint_save(job->ctx, path, CLAMP_CHECKPOINT_OPTS(.trainer = job->trainer)));
    return path;
}

static void load(struct job *job, const char *path)
{
    CHECK(clamp_checkpoint_load(job->ctx, path, CLAMP_CHECKPOINT_OPTS(.trainer = job->trainer)));
}

static void change_everything(struct job *job)
{
    clamp_optim_set_lr(job->optim, 1e-5);
    clamp_optim_set_group(job->optim, "fc1.*", CLAMP_GROUP_OPTS(.lr_scale = 3));
    clamp_optim_set_schedule(job->optim,
                             CLAMP_SCHEDULE_OPTS(.kind = CLAMP_SCHEDULE_STEP, .gamma = 0.5));
    clamp_optim_set_ema(job->optim, 0.5);
    clamp_set_requires_grad(clamp_model_get(job->net.model, "fc2.bias"), false);
    clamp_policy_set_op(job->ctx, "linear", CLAMP_RULE_FLOAT);
    clamp_policy_set_op(job->ctx, "relu", CLAMP_RULE_DEFAULT);
}

TEST(what_the_run_changed_comes_back_without_a_word)
{
    struct job first, next;
    set_up(&first, 1e-3);
    step(&first);
    change_everything(&first);
    step(&first);
    const char *path = save(&first, "run");
    for (int resumes = 0; resumes < 2; resumes++) {
        set_up(&next, 1e-3);
        load(&next, path);
        CHECKF(!next.log[0], "%s", next.log);
        CHECK_EQ(clamp_policy_get_op(next.ctx, "linear", CLAMP_O1), CLAMP_RULE_FLOAT);
        CHECK_EQ(clamp_policy_get_op(next.ctx, "relu", CLAMP_O1), CLAMP_RULE_WIDEST);
        step(&first);
        step(&next);
        CHECK(same_weights(first.net.model, next.net.model));
        CHECK(same_files(save(&first, "straight"), path = save(&next, "run")));
        clamp_close(&next.ctx);
    }
    clamp_close(&first.ctx);
}

TEST(a_rate_and_a_rule_set_before_the_first_step_come_back_by_name)
{
    struct job first, next;
    set_up(&first, 1e-3);
    clamp_optim_set_lr(first.optim, 1e-5);
    clamp_policy_set_op(first.ctx, "linear", CLAMP_RULE_FLOAT);
    step(&first);
    set_up(&next, 1e-3);
    load(&next, save(&first, "run"));
    step(&next);
    CHECK_NEAR(clamp_optim_last_lr(next.optim), 1e-5, 1e-12);
    CHECK_EQ(clamp_policy_get_op(next.ctx, "linear", CLAMP_O1), CLAMP_RULE_FLOAT);
    CHECKF(strstr(next.log, "the file's: optim.lr = 1e-05 (not 0.001)") &&
               strstr(next.log, "the rule of linear = float"),
           "%s", next.log);
    clamp_close(&first.ctx);
    clamp_close(&next.ctx);
}

TEST(another_set_up_is_kept_and_named)
{
    struct job first, next;
    set_up(&first, 1e-3);
    step(&first);
    change_everything(&first);
    set_up(&next, 0.25);
    clamp_seed(next.ctx, 7);
    clamp_policy_set_op(next.ctx, "linear", CLAMP_RULE_WIDEST);
    clamp_policy_set_site(next.ctx, "fc2/*", CLAMP_RULE_FLOAT);
    clamp_optim_set_schedule(next.optim, CLAMP_SCHEDULE_OPTS(.warmup_steps = 1));
    load(&next, save(&first, "run"));
    const char *parts[] = {"optim.lr = 0.25 (not 1e-05)",
                           "schedule.kind = constant (not step)",
                           "the rule of linear = widest (not float)",
                           "the rule of fc2/* = float",
                           "the file's: random.seed = 0 (not 7)",
                           NULL};
    test_has_parts(next.log, parts, __FILE__, __LINE__);
    step(&next);
    CHECK_EQ(clamp_optim_last_lr(next.optim), 0.25);
    clamp_close(&first.ctx);
    clamp_close(&next.ctx);
}

static clamp_optim *average_of_a_half(clamp_model **model)
{
    *model = model_of(VECTOR(CLAMP_F32, 0.5));
    clamp_optim *optim = clamp_sgd_new(*model, CLAMP_SGD_OPTS(.lr = 0));
    clamp_optim_set_ema(optim, 0.999);
    return optim;
}

TEST(an_average_starts_from_weights_loaded_later_unless_it_was_assigned)
{
    const char *path = temp_path("two");
    CHECK(clamp_model_save(model_of(VECTOR(CLAMP_F32, 2)), path, NULL));
    for (int assigned = 0; assigned <= 1; assigned++) {
        clamp_model *model;
        clamp_optim *optim = average_of_a_half(&model);
        CHECK_VALUES(clamp_optim_ema(optim, "w"), 0, 0.5);
        if (assigned)
            clamp_tensor_assign(clamp_optim_ema(optim, "w"), VECTOR(CLAMP_F32, 3));
        CHECK(clamp_model_load(model, path, NULL));
        for (int i = 0; i < 100; i++) {
            clamp_backward(clamp_mul_scalar(clamp_model_get(model, "w"), 1));
            clamp_optim_step(optim);
        }
        CHECK_VALUES(clamp_optim_ema(optim, "w"), 1e-5, 2 + assigned * pow(0.999, 100));
    }
}
