/* Frozen parameters have one copy on the device, and that changes no number. */
#include "support/files.h"
#include "support/network.h"

#include "tensor/tensor.h"

enum { WIDE = 512, MB = 1 << 20 };

struct job {
    clamp_context *ctx;
    struct network net;
    clamp_layer *norm;
    clamp_optim *optim;
    clamp_trainer *trainer;
};

enum moment { BEFORE_THE_OPTIMIZER, BEFORE_THE_FIRST_STEP, TOO_LATE_TO_MOVE };

static void set_frozen(const clamp_model *model, const char *start, bool frozen)
{
    clamp_tensor *parameter;
    for (int i = 0; (parameter = clamp_model_parameter_at(model, i)); i++)
        if (strncmp(clamp_tensor_name(parameter), start, strlen(start)) == 0)
            clamp_set_requires_grad(parameter, !frozen);
}

static void freeze_the_body(const struct job *job)
{
    set_frozen(job->net.model, "fc1", true);
    set_frozen(job->net.model, "norm", true);
    set_frozen(job->net.model, "table", true);
}

static void start(struct job *job, clamp_dtype precision, clamp_level level, enum moment moment)
{
    job->ctx = clamp_open(CLAMP_OPEN_OPTS(.log = clamp_log_nothing));
    job->net = network_new(job->ctx);
    job->norm = clamp_layer_norm_new(job->net.model, "norm", CLAMP_DIMS(20), NULL);
    clamp_embedding_new(job->net.model, "table", 3, 20, NULL);
    if (moment == BEFORE_THE_OPTIMIZER)
        freeze_the_body(job);
    job->optim =
        clamp_adamw_new(job->net.model, CLAMP_ADAMW_OPTS(.lr = 1e-2, .stochastic_rounding = 1));
    job->trainer = clamp_trainer_new(
        job->optim, CLAMP_TRAINER_OPTS(.precision = precision, .level = level, .clip_norm = 0.1));
    clamp_optim_set_ema(job->optim, 0.5);
    if (moment == TOO_LATE_TO_MOVE)
        clamp_optim_ema(job->optim, "fc1.weight");
    freeze_the_body(job);
}

/* The table is both looked up in and multiplied by, as a tied embedding is. */
static clamp_tensor *loss_of(void *user)
{
    const struct job *job = user;
    clamp_tensor *table = clamp_model_get(job->net.model, "table.weight");
    clamp_tensor *h = clamp_apply(job->norm, clamp_apply(job->net.fc1, job->net.x));
    h = clamp_add(h, clamp_embedding(job->net.labels, table, NULL));
    clamp_tensor *logits = clamp_add(clamp_apply(job->net.fc2, h), clamp_linear(h, table, NULL));
    return clamp_cross_entropy(clamp_mul_scalar(logits, 0.1), job->net.labels, NULL);
}

static void train(struct job *job, int steps)
{
    for (int i = 0; i < steps; i++)
        CHECKF(clamp_trainer_step(job->trainer, loss_of, job), "%s", clamp_error_message(job->ctx));
}

static const char *save(struct job *job, const char *name)
{
    const char *path = temp_path(name);
    CHECK(clamp_checkpoint_save(job->ctx, path, CLAMP_CHECKPOINT_OPTS(.trainer = job->trainer)));
    return path;
}

static void pin_and_thaw(struct job *job)
{
    train(job, 2);
    clamp_policy_set_site(job->ctx, "fc1/*", CLAMP_RULE_FLOAT);
    train(job, 2);
    set_frozen(job->net.model, "table", false);
    train(job, 1);
    set_frozen(job->net.model, "", false);
    train(job, 1);
}

TEST(when_a_parameter_is_frozen_changes_no_bit)
{
    for (clamp_level level = CLAMP_O0; level <= CLAMP_O3; level++) {
        const char *first = NULL;
        for (enum moment moment = 0; moment <= TOO_LATE_TO_MOVE; moment++) {
            struct job job;
            start(&job, level == CLAMP_O3 ? CLAMP_BF16 : CLAMP_F16, level, moment);
            pin_and_thaw(&job);
            CHECK_EQ(clamp_trainer_stats(job.trainer)->applied, 6);
            const char *path = save(&job, first ? "other" : "first");
            CHECKF(!first || same_files(first, path), "O%d, moment %d", level, moment);
            first = first ? first : path;
            clamp_close(&job.ctx);
        }
    }
}

TEST(a_run_resumes_exactly_between_thaws_and_freezes)
{
    for (clamp_level level = CLAMP_O1; level <= CLAMP_O3; level++) {
        struct job job, resumed;
        start(&job, CLAMP_BF16, level, BEFORE_THE_OPTIMIZER);
        const char *const thawed[] = {"table", "norm.bias"};
        for (size_t i = 0; i < COUNT_OF(thawed); i++) {
            train(&job, 1);
            set_frozen(job.net.model, thawed[i], false);
        }
        train(&job, 1);
        set_frozen(job.net.model, "table", true);
        const char *path = save(&job, "between");
        clamp_weights *file = clamp_weights_open(ctx, path);
        CHECK(clamp_weights_find(file, "clamp.first_moment.table.weight") &&
              !clamp_weights_find(file, "clamp.first_moment.fc1.weight"));
        clamp_weights_close(&file);

        start(&resumed, CLAMP_BF16, level, BEFORE_THE_FIRST_STEP);
        clamp_tensor_assign(clamp_model_get(resumed.net.model, "fc1.bias"),
                            clamp_zeros(resumed.ctx, CLAMP_F32, CLAMP_SCALAR));
        CHECK(clamp_checkpoint_load(resumed.ctx, path,
                                    CLAMP_CHECKPOINT_OPTS(.trainer = resumed.trainer)));
        pin_and_thaw(&job);
        pin_and_thaw(&resumed);
        CHECKF(same_files(save(&job, "straight"), save(&resumed, "resumed")), "O%d", level);
        clamp_close(&job.ctx);
        clamp_close(&resumed.ctx);
    }
}

static clamp_tensor *thawing_loss(void *user)
{
    struct job *job = user;
    set_frozen(job->net.model, "fc1", false);
    return clamp_mul_scalar(loss_of(job), 1e3); /* which must be replayed at a lower scale */
}

TEST(the_callback_may_thaw_in_the_middle_of_an_accumulated_step)
{
    struct job jobs[2];
    for (int i = 0; i < 2; i++) {
        start(&jobs[i], CLAMP_F16, CLAMP_O1, i ? TOO_LATE_TO_MOVE : BEFORE_THE_OPTIMIZER);
        clamp_trainer *trainer =
            clamp_trainer_new(jobs[i].optim, CLAMP_TRAINER_OPTS(.accumulate = 2));
        CHECK(clamp_trainer_step(trainer, loss_of, &jobs[i]));
        CHECK(clamp_trainer_step(trainer, thawing_loss, &jobs[i]));
        CHECK(clamp_trainer_stats(trainer)->applied == 1 && clamp_trainer_stats(trainer)->replayed);
    }
    CHECK(same_weights(jobs[0].net.model, jobs[1].net.model));
    clamp_close(&jobs[0].ctx);
    clamp_close(&jobs[1].ctx);
}

static clamp_model *wide_model(clamp_context *own, bool in_16_bits)
{
    clamp_model *model = clamp_model_new(own);
    if (in_16_bits)
        clamp_model_frozen_begin(model, CLAMP_F16);
    for (char name[] = "fc0"; name[2] < '4'; name[2]++)
        clamp_linear_new(model, name, WIDE, WIDE, NULL); /* a megabyte in fp32 */
    if (in_16_bits)
        clamp_model_frozen_end(model);
    clamp_model_add_parameter(model, "w", clamp_zeros(own, CLAMP_F32, CLAMP_SCALAR));
    return model;
}

static clamp_tensor *just_w(void *model)
{
    return clamp_mul_scalar(clamp_model_get(model, "w"), 1e-3);
}

static double megabytes(uint64_t bytes)
{
    return (double)bytes / MB;
}

TEST(a_frozen_matrix_takes_two_bytes_an_element)
{
    const char *path = temp_path("wide");
    CHECK(clamp_model_save(wide_model(ctx, false), path, NULL));
    for (int late = 0; late <= 1; late++) {
        for (clamp_level level = CLAMP_O1; level <= CLAMP_O3; level++) {
            clamp_context *own = clamp_open(NULL);
            clamp_model *model = wide_model(own, false);
            set_frozen(model, "fc", !late);
            clamp_trainer *trainer =
                clamp_trainer_new(clamp_adamw_new(model, NULL), CLAMP_TRAINER_OPTS(.level = level));
            CHECK(clamp_model_load(model, path, NULL));
            set_frozen(model, "fc", true);
            CHECK(clamp_trainer_step(trainer, just_w, model));
            pool_trim(own);
            CHECK_NEAR(megabytes(clamp_context_counters(own)->bytes), 2, 0.1);
            clamp_close(&own);
        }
    }
}

TEST(a_model_is_built_and_trained_in_16_bits_and_thaws_from_them)
{
    clamp_context *own = clamp_open(NULL);
    clamp_model *model = wide_model(own, true);
    clamp_tensor *weight = clamp_model_get(model, "fc0.weight");
    CHECK(clamp_tensor_dtype(weight) == CLAMP_F16 && !clamp_requires_grad(weight));
    clamp_trainer *trainer = clamp_trainer_new(clamp_adamw_new(model, NULL), NULL);
    CHECK(clamp_trainer_step(trainer, just_w, model));
    CHECK(megabytes(clamp_context_counters(own)->peak_bytes) < 2.6);

    clamp_tensor *before = clamp_cast(weight, CLAMP_F32);
    clamp_set_requires_grad(weight, true);
    CHECK(clamp_trainer_step(trainer, just_w, model) && same_bits(weight, before));
    clamp_close(&own);

    clamp_model_frozen_begin(clamp_model_new(ctx), CLAMP_I32);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "fp32, fp16 or bf16");
    clamp_model_frozen_end(clamp_model_new(ctx));
    CHECK_ERROR(CLAMP_ERROR_ORDER, "no clamp_model_frozen_begin");
}

TEST(a_change_of_precision_does_not_copy_the_masters)
{
    clamp_context *own = clamp_open(NULL);
    clamp_trainer_new(clamp_adamw_new(wide_model(own, false), NULL), NULL);
    CHECK_NEAR(megabytes(clamp_context_counters(own)->peak_bytes), 4 * 4.5, 0.1);
    clamp_close(&own);
}

/* [256, 256], with each value of a 16-bit type, or with fp32 values that neither holds. */
static clamp_tensor *hard_values(clamp_dtype dtype)
{
    static uint16_t bits[1 << 16];
    for (size_t i = 0; i < COUNT_OF(bits); i++)
        bits[i] = (uint16_t)i;
    if (dtype != CLAMP_F32)
        return clamp_from_host(ctx, dtype, CLAMP_DIMS(256, 256), bits);
    return clamp_exp(clamp_uniform(ctx, CLAMP_F32, CLAMP_DIMS(256, 256), -100, 100));
}

static clamp_model *frozen_matrix(clamp_tensor **weight)
{
    clamp_model *model = clamp_model_new(ctx);
    clamp_linear_new(model, "fc", 256, 256, CLAMP_LINEAR_OPTS(.bias = 0));
    *weight = clamp_set_requires_grad(clamp_model_get(model, "fc.weight"), false);
    return model;
}

/* NaN payloads may differ. */
static bool same_values(clamp_tensor *a, clamp_tensor *b)
{
    double *left = values_of(a), *right = values_of(b);
    bool same = true;
    for (int64_t i = 0; i < clamp_tensor_count(a); i++)
        same &= isnan(left[i]) ? isnan(right[i])
                               : left[i] == right[i] && !signbit(left[i]) == !signbit(right[i]);
    free(left);
    free(right);
    return same;
}

TEST(no_value_is_lost_in_loading_saving_or_thawing)
{
    const char *in = temp_path("in"), *out = temp_path("out");
    for (int turn = 0; turn < 3 * 2 * 2 * 2; turn++) {
        clamp_tensor *values = hard_values(turn % 3), *weight;
        if (turn / 12) /* so that few are inexact */
            clamp_tensor_assign(clamp_slice(values, 1, 0, 200, 1), VECTOR(CLAMP_F32, 0.5));
        clamp_weights_save(ctx, in, &(clamp_named_tensor){"fc.weight", values}, 1, NULL);
        clamp_model *model = frozen_matrix(&weight);
        bool loads_first = turn / 6 % 2;
        if (loads_first)
            clamp_model_load(model, in, NULL);
        clamp_model_set_precision(model, turn / 3 % 2 ? CLAMP_F16 : CLAMP_BF16, CLAMP_O2);
        if (!loads_first)
            clamp_model_load(model, in, NULL);
        CHECK(clamp_model_save(model, out, NULL) && !weight->storage->master);
        clamp_weights *file = clamp_weights_open(ctx, out);
        CHECKF(same_values(clamp_weights_tensor(file, "fc.weight"), values), "turn %d", turn);
        clamp_weights_close(&file);

        clamp_set_requires_grad(weight, true);
        clamp_sgd_new(model, NULL);
        CHECKF(same_values(clamp_master(weight), values), "turn %d", turn);
    }
}

static clamp_tensor *offloaded_at_o1(clamp_tensor *values)
{
    clamp_tensor *weight;
    clamp_model *model = frozen_matrix(&weight);
    clamp_tensor_assign(weight, values);
    clamp_model_set_precision(model, CLAMP_F16, CLAMP_O1);
    CHECK(weight->storage->remainder != NULL);
    return weight;
}

TEST(at_o1_a_frozen_matrix_is_fp32_to_the_program)
{
    clamp_tensor *values = clamp_normal(ctx, CLAMP_F32, CLAMP_DIMS(256, 256), 0, 1);
    clamp_tensor *weight = offloaded_at_o1(values);
    CHECK(same_bits(weight, values) && same_bits(clamp_detach(weight), values));
    const char *path = temp_path("weight.npy");
    CHECK(clamp_npy_save(weight, path) && same_bits(clamp_npy_load(ctx, path), values));
    CHECK(weight->storage->remainder != NULL);

    clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O1);
    CHECK(same_bits(clamp_relu(offloaded_at_o1(values)), clamp_relu(values)));
    CHECK(same_bits(clamp_transpose(offloaded_at_o1(values), 0, 1), clamp_transpose(values, 0, 1)));
    clamp_autocast_end(ctx);
    clamp_tensor *product = clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(256, 256));
    clamp_matmul_into(product, offloaded_at_o1(values), values, NULL);
    CHECK(same_bits(product, clamp_matmul(values, values)));

    clamp_tensor_assign(weight, product);
    CHECK(same_bits(weight, product));
    clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O1);
    CHECK(same_bits(clamp_matmul(values, weight), clamp_matmul(values, product)));
    clamp_autocast_end(ctx);
}

TEST(views_outlive_freezing_and_thawing)
{
    struct job job;
    start(&job, CLAMP_F16, CLAMP_O1, BEFORE_THE_FIRST_STEP);
    const char *const names[] = {"fc1.weight", "fc2.weight", "table.weight"};
    clamp_tensor *views[COUNT_OF(names)];
    for (size_t i = 0; i < COUNT_OF(names); i++)
        views[i] = clamp_detach(clamp_model_get(job.net.model, names[i]));
    pin_and_thaw(&job);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        CHECK(same_bits(views[i], clamp_model_get(job.net.model, names[i])));
    clamp_close(&job.ctx);
}

TEST(healing_pins_a_frozen_weight_that_fp16_cannot_hold)
{
    for (clamp_level level = CLAMP_O1; level <= CLAMP_O2; level++) {
        clamp_context *own = clamp_open(CLAMP_OPEN_OPTS(.log = clamp_log_nothing));
        struct network net = network_new(own);
        clamp_tensor *weight = clamp_model_get(net.model, "fc1.weight");
        clamp_tensor_assign(weight, clamp_mul_scalar(weight, 1e6));
        net.x = clamp_mul_scalar(net.x, 1e-6);
        set_frozen(net.model, "fc1", true);
        double loss = clamp_tensor_item(network_loss(&net));
        clamp_trainer *trainer =
            clamp_trainer_new(clamp_sgd_new(net.model, NULL), CLAMP_TRAINER_OPTS(.level = level));
        CHECK(clamp_trainer_step(trainer, network_loss, &net));
        CHECK_EQ(clamp_trainer_stats(trainer)->applied, 1);
        CHECK_NEAR(clamp_trainer_stats(trainer)->loss, loss, 2e-3);
        const char *pin = clamp_policy_site_at(own, 0, NULL);
        CHECK(pin && strcmp(pin, "fc1/linear#0") == 0);
        clamp_close(&own);
    }
}
