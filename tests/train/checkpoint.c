#include "support/files.h"
#include "support/network.h"

#include "tensor/tensor.h"

#include <jansson.h>

struct setup {
    clamp_dtype precision;
    clamp_level level;
    int accumulate;   /* 0 is 1 */
    double momentum;  /* SGD's; 0 is AdamW */
    bool moves_scale; /* with a scaler that soon overflows, backs off and grows again */
    bool bare;        /* no schedule, group or average */
    bool skips;       /* and does not heal */
    uint64_t seed;
};

/* Each batch is drawn from the context's random numbers. */
struct job {
    struct network net;
    clamp_context *ctx;
    clamp_tensor *seen; /* a running statistic, which the loss depends on */
    clamp_optim *optim;
    clamp_trainer *trainer;
    clamp_position batch;
    bool spoils_batch;
};

static void start(struct job *job, clamp_context *context, struct setup setup)
{
    clamp_seed(context, setup.seed);
    *job = (struct job){.net = network_new(context), .ctx = context, .batch = {"batch"}};
    clamp_model *model = job->net.model;
    job->seen =
        clamp_model_add_buffer(model, "seen", clamp_zeros(context, CLAMP_F32, CLAMP_SCALAR));
    job->optim =
        setup.momentum > 0
            ? clamp_sgd_new(model, CLAMP_SGD_OPTS(.lr = 0.05, .momentum = setup.momentum))
            : clamp_adamw_new(model, CLAMP_ADAMW_OPTS(.lr = 0.01, .stochastic_rounding = 1));
    const clamp_scaler_opts *restless =
        CLAMP_SCALER_OPTS(.init_scale = 0x1p19, .growth_interval = 3, .hysteresis = 2);
    job->trainer = clamp_trainer_new(
        job->optim, CLAMP_TRAINER_OPTS(.precision = setup.precision, .level = setup.level,
                                       .on_overflow = setup.skips ? CLAMP_SKIP : CLAMP_HEAL,
                                       .accumulate = setup.accumulate ? setup.accumulate : 1,
                                       .scaler = setup.moves_scale ? restless : NULL));
    if (setup.bare)
        return;
    clamp_optim_set_group(job->optim, "*.bias", CLAMP_GROUP_OPTS(.lr_scale = 2, .weight_decay = 0));
    clamp_optim_set_schedule(job->optim, CLAMP_SCHEDULE_OPTS(.kind = CLAMP_SCHEDULE_COSINE,
                                                             .warmup_steps = 3, .total_steps = 40));
    clamp_optim_set_ema(job->optim, 0.9);
}

static clamp_tensor *job_loss(void *user)
{
    struct job *job = user;
    /* As a norm layer's kernel does, this leaves the committed value alone. */
    tensor_accumulate(job->seen, clamp_full(job->ctx, CLAMP_F32, CLAMP_SCALAR, 0.01));
    job->net.x = clamp_normal(job->ctx, CLAMP_F32, CLAMP_DIMS(32, 12), 0, 4);
    job->net.x = clamp_add(job->net.x, job->seen);
    job->net.labels =
        clamp_cast(clamp_uniform(job->ctx, CLAMP_F32, CLAMP_DIMS(32), 0, 3), CLAMP_I32);
    if (job->spoils_batch)
        job->net.x = clamp_mul_scalar(job->net.x, NAN);
    return network_loss(&job->net);
}

/* One batch is bad, so that a step is skipped and undone. */
static void train_until(struct job *job, int64_t batches)
{
    for (; job->batch.value < batches; job->batch.value++) {
        job->spoils_batch = job->batch.value == 23;
        clamp_trainer_step(job->trainer, job_loss, job);
    }
}

#define JOB_OPTS(job, ...)                                                                         \
    CLAMP_CHECKPOINT_OPTS(.trainer = (job)->trainer, .positions = &(job)->batch,                   \
                          .position_count = 1, __VA_ARGS__)

static const char *save(struct job *job, const char *name)
{
    const char *path = temp_path(name);
    CHECKF(clamp_checkpoint_save(job->ctx, path, JOB_OPTS(job, )), "%s",
           clamp_error_message(job->ctx));
    return path;
}

static bool load(struct job *job, const char *path)
{
    return clamp_checkpoint_load(job->ctx, path, JOB_OPTS(job, ));
}

/* The checkpoint of a new run, after some batches. */
static const char *saved_run(struct job *job, struct setup setup, int64_t batches)
{
    start(job, ctx, setup);
    train_until(job, batches);
    return save(job, "run");
}

/* 40 batches, against `cut` + save + load into a run with another seed + the rest. */
static void check_resume(clamp_context *fresh, struct setup setup, int64_t cut)
{
    struct job straight, first, second;
    start(&straight, ctx, setup);
    train_until(&straight, 40);
    const char *expected = save(&straight, "straight"), *path = saved_run(&first, setup, cut);

    setup.seed = 99;
    start(&second, fresh, setup);
    CHECK(load(&second, path) && second.batch.value == cut);
    train_until(&second, 40);
    CHECK(same_weights(straight.net.model, second.net.model));
    CHECK(same_bits(straight.seen, second.seen));
    CHECK(same_bits(clamp_optim_ema(straight.optim, "fc1.bias"),
                    clamp_optim_ema(second.optim, "fc1.bias")));
    CHECK(same_files(expected, save(&second, "resumed")));

    const clamp_train_stats *stats = clamp_trainer_stats(second.trainer);
    CHECK(stats->steps == 40 && stats->applied >= 6 && isfinite(stats->loss));
    CHECK(stats->skipped >= 1 && (!setup.moves_scale || stats->skipped + stats->replayed > 2));
    CHECK_EQ(stats->scale, clamp_trainer_stats(straight.trainer)->scale);
}

TEST(resuming_gives_the_same_bits)
{
    const struct setup setups[] = {
        {CLAMP_F32, CLAMP_O0},
        {CLAMP_F32, CLAMP_O0, .momentum = 0.9},
        {CLAMP_F16, CLAMP_O1, .moves_scale = true},
        {CLAMP_F16, CLAMP_O1, .moves_scale = true, .skips = true},
        {CLAMP_F16, CLAMP_O2, .moves_scale = true},
        {CLAMP_BF16, CLAMP_O1},
        {CLAMP_BF16, CLAMP_O3},
        {CLAMP_F16, CLAMP_O3},
        {CLAMP_F16, CLAMP_O2, .moves_scale = true, .accumulate = 3},
    };
    clamp_context *fresh = clamp_open(NULL);
    for (size_t i = 0; i < COUNT_OF(setups); i++)
        check_resume(fresh, setups[i], 20);

    /* Before the first batch; and just before and after the bad one, in the middle of a step. */
    const int64_t cuts[] = {0, 23, 24};
    for (size_t i = 0; i < COUNT_OF(cuts); i++)
        check_resume(fresh, (struct setup){CLAMP_F16, CLAMP_O1, .accumulate = 5}, cuts[i]);
    clamp_close(&fresh);
}

TEST(loading_rolls_a_run_back)
{
    struct job job;
    const struct setup setup = {CLAMP_F16, CLAMP_O1, .moves_scale = true, .accumulate = 2};
    const char *early = saved_run(&job, setup, 8);
    train_until(&job, 15);
    const char *late = save(&job, "late");
    train_until(&job, 19);
    CHECK(load(&job, early));
    train_until(&job, 15);
    CHECK(same_files(late, save(&job, "again")));
    CHECK(!strstr(test_log(), "other settings"));
}

struct manual {
    clamp_tensor *w;
    clamp_checkpoint_opts parts;
};

static struct manual manual_new(const clamp_scaler_opts *scaler)
{
    clamp_model *model = model_of(VECTOR(CLAMP_F32, 0));
    return (struct manual){
        clamp_model_get(model, "w"),
        {CLAMP_CHECKPOINT_DEFAULTS, .optim = clamp_sgd_new(model, CLAMP_SGD_OPTS(.lr = 1)),
         .scaler = clamp_scaler_new(ctx, scaler)},
    };
}

static void manual_backward(struct manual *loop, double gradient)
{
    clamp_tensor *loss = loss_with_gradient(loop->w, VECTOR(CLAMP_F32, gradient));
    clamp_backward(clamp_scaler_scale(loop->parts.scaler, loss));
}

/* '.' is a clean step and 'O' an overflow. Gives the scale after them. */
static double manual_steps(struct manual *loop, const char *trace)
{
    for (; *trace; trace++) {
        manual_backward(loop, *trace == 'O' ? INFINITY : 1);
        clamp_scaler_step(loop->parts.scaler, loop->parts.optim);
        clamp_scaler_update(loop->parts.scaler);
    }
    return clamp_scaler_get_scale(loop->parts.scaler);
}

static struct manual manual_resumed(struct manual *loop, const clamp_scaler_opts *scaler)
{
    const char *path = temp_path("manual");
    struct manual next = manual_new(scaler);
    CHECK(clamp_checkpoint_save(ctx, path, &loop->parts));
    CHECK(clamp_checkpoint_load(ctx, path, &next.parts));
    return next;
}

TEST(resuming_keeps_the_scale_and_its_growth_count)
{
    const clamp_scaler_opts *opts = CLAMP_SCALER_OPTS(.growth_interval = 3);
    struct manual loop = manual_new(opts);
    CHECK_EQ(manual_steps(&loop, "OOOOOOOO.."), 256);
    loop = manual_resumed(&loop, opts);
    CHECK_EQ(manual_steps(&loop, ""), 256);
    CHECK_EQ(manual_steps(&loop, "."), 512);
    CHECK_EQ(clamp_scaler_skipped(loop.parts.scaler), 8);
    CHECK_EQ(clamp_optim_steps(loop.parts.optim), 3);
}

TEST(resuming_keeps_hysteresis_and_skips_in_a_row)
{
    const clamp_scaler_opts *opts = CLAMP_SCALER_OPTS(.hysteresis = 2, .max_skips = 3);
    struct manual loop = manual_new(opts);
    CHECK_EQ(manual_steps(&loop, "O"), 65536);
    loop = manual_resumed(&loop, opts);
    CHECK_EQ(manual_steps(&loop, "O"), 32768);
    manual_steps(&loop, "O");
    CHECK_ERROR(CLAMP_ERROR_NUMERIC, "step 3: 3 steps in a row");
}

TEST(the_scale_suits_the_new_scaler_and_accumulated_gradients_follow_it)
{
    const clamp_scaler_opts *fixed = CLAMP_SCALER_OPTS(.init_scale = 1, .dynamic = 0);
    const struct {
        const clamp_scaler_opts *from, *to;
        double scale;
    } cases[] = {{NULL, NULL, 32768},
                 {fixed, NULL, 65536},
                 {NULL, fixed, 1},
                 {fixed, CLAMP_SCALER_OPTS(.init_scale = 128, .dynamic = 0), 128},
                 {NULL, CLAMP_SCALER_OPTS(.max_scale = 8192), 8192}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct manual loop = manual_new(cases[i].from);
        manual_steps(&loop, "O");
        manual_backward(&loop, 2);
        loop = manual_resumed(&loop, cases[i].to);
        CHECK_EQ(manual_steps(&loop, "."), cases[i].scale);
        CHECK_VALUES(loop.w, 0, -3);
    }
}

TEST(resuming_at_another_precision_starts_from_the_masters)
{
    struct job wide, narrow;
    const char *path = saved_run(&wide, (struct setup){CLAMP_F32}, 5);
    start(&narrow, ctx, (struct setup){CLAMP_F16, CLAMP_O2, .seed = 1});
    CHECK(load(&narrow, path));
    clamp_tensor *weight = clamp_model_get(narrow.net.model, "fc1.weight");
    CHECK(same_bits(clamp_master(weight), clamp_model_get(wide.net.model, "fc1.weight")));
    CHECK(same_bits(weight, clamp_cast(clamp_master(weight), CLAMP_F16)));
    CHECK_EQ(clamp_trainer_stats(narrow.trainer)->scale, 65536);
    CHECK(strstr(test_log(), "trainer.precision = fp16 (not fp32)"));

    CHECK(load(&wide, save(&narrow, "narrow")));
    CHECK_EQ(clamp_trainer_stats(wide.trainer)->scale, 1);
}

TEST(settings_are_the_programs_unless_it_asks_for_the_files)
{
    struct job saved, kept, taken;
    const char *path = saved_run(&saved, (struct setup){CLAMP_F32}, 5);
    start(&kept, ctx, (struct setup){CLAMP_F32, .bare = true});
    clamp_optim_set_lr(kept.optim, 0.25);
    CHECK(load(&kept, path));
    train_until(&kept, 6);
    CHECK_EQ(clamp_optim_last_lr(kept.optim), 0.25);
    const char *notes[] = {"the program's: optim.lr = 0.25 (not 0.01)", "no moving average",
                           "schedule.kind = constant (not cosine)",
                           "fc2.bias.lr_scale = 1 (not 2)"};
    for (size_t i = 0; i < COUNT_OF(notes); i++)
        CHECKF(strstr(test_log(), notes[i]), "\"%s\" is not in: %s", notes[i], test_log());

    start(&taken, ctx, (struct setup){CLAMP_F32, .bare = true});
    clamp_optim_set_lr(taken.optim, 0.25);
    train_until(&taken, 1); /* so that the device already holds other groups */
    CHECK(clamp_checkpoint_load(ctx, path, JOB_OPTS(&taken, .restore_settings = 1)));
    CHECK(strstr(test_log(), "the file's: optim.lr = 0.01 (not 0.25)"));
    train_until(&taken, 8);
    const char *result = save(&taken, "taken");
    CHECK(same_files(result, saved_run(&saved, (struct setup){CLAMP_F32}, 8)));
}

TEST(a_new_average_starts_from_the_loaded_weights)
{
    struct job saved, job;
    const char *path = saved_run(&saved, (struct setup){CLAMP_F32, .bare = true}, 3);
    start(&job, ctx, (struct setup){CLAMP_F32});
    CHECK(load(&job, path));
    CHECK(same_bits(clamp_optim_ema(job.optim, "fc1.weight"),
                    clamp_model_get(saved.net.model, "fc1.weight")));
}

TEST(each_parameter_keeps_its_own_step_count)
{
    struct job job;
    start(&job, ctx, (struct setup){CLAMP_F32});
    clamp_tensor *bias = clamp_set_requires_grad(clamp_model_get(job.net.model, "fc1.bias"), false);
    train_until(&job, 4);
    const char *path = save(&job, "frozen");
    clamp_set_requires_grad(bias, true);
    train_until(&job, 6);
    const clamp_model *thawed = job.net.model;
    start(&job, ctx, (struct setup){CLAMP_F32});
    CHECK(load(&job, path));
    train_until(&job, 6);
    CHECK(same_weights(thawed, job.net.model));
    CHECK(strstr(test_log(), "the program's: fc1.bias.frozen = 0 (not 1)"));
}

TEST(site_rules_and_wide_numbers_come_back)
{
    struct job job;
    clamp_position positions[] = {{"least", INT64_MIN}, {"most", INT64_MAX}};
    const char *path = temp_path("sites");
    start(&job, ctx, (struct setup){CLAMP_F16, CLAMP_O1, .seed = UINT64_MAX});
    clamp_checkpoint_opts opts = {CLAMP_CHECKPOINT_DEFAULTS, .trainer = job.trainer,
                                  .positions = positions, .position_count = 2};
    clamp_policy_set_site(ctx, "fc*", CLAMP_RULE_FLOAT);
    clamp_policy_set_site(ctx, "fc2/*", CLAMP_RULE_LOW);
    CHECK(clamp_checkpoint_save(ctx, path, &opts));
    clamp_policy_set_site(ctx, "fc*", CLAMP_RULE_DEFAULT);
    clamp_policy_set_site(ctx, "fc2/*", CLAMP_RULE_DEFAULT);

    clamp_context *fresh = clamp_open(NULL);
    start(&job, fresh, (struct setup){CLAMP_F16, CLAMP_O1});
    opts.trainer = job.trainer;
    positions[0].value = positions[1].value = 0;
    CHECK(clamp_checkpoint_load(fresh, path, &opts) && fresh->random.seed == UINT64_MAX);
    CHECK(positions[0].value == INT64_MIN && positions[1].value == INT64_MAX);
    clamp_autocast_begin(fresh, CLAMP_F16, CLAMP_O1);
    clamp_tensor *hidden = clamp_apply(job.net.fc1, job.net.x);
    CHECK_EQ(clamp_tensor_dtype(hidden), CLAMP_F32);
    CHECK_EQ(clamp_tensor_dtype(clamp_apply(job.net.fc2, hidden)), CLAMP_F16);
    clamp_close(&fresh);
}

TEST(a_long_site_pattern_comes_back_whole)
{
    static char pattern[5001];
    memset(pattern, 'a', sizeof pattern - 2);
    pattern[sizeof pattern - 2] = '*';
    struct manual loop = manual_new(NULL);
    clamp_policy_set_site(ctx, pattern, CLAMP_RULE_FLOAT);
    manual_resumed(&loop, NULL);
    clamp_policy_set_site(ctx, pattern, CLAMP_RULE_DEFAULT);
    CHECK(!clamp_policy_site_at(ctx, 0, NULL));
}

TEST(a_checkpoint_serves_as_weights_but_weights_are_no_checkpoint)
{
    struct job saved, job;
    const char *path = saved_run(&saved, (struct setup){CLAMP_F32}, 2);
    start(&job, ctx, (struct setup){CLAMP_F32, .seed = 1});
    CHECK(clamp_model_load(job.net.model, path, CLAMP_LOAD_OPTS(.refuse_extra = 1)));
    CHECK(same_weights(job.net.model, saved.net.model) && !strstr(test_log(), "no use for"));
    CHECK(clamp_model_save(job.net.model, path, NULL) && !load(&job, path));
    CHECK_ERROR(CLAMP_ERROR_FILE, "not a checkpoint", "Load it as weights");
}

TEST(a_trainer_and_a_manual_loop_trade_runs_between_steps)
{
    struct job job;
    const char *path = saved_run(&job, (struct setup){CLAMP_F32, .accumulate = 2}, 3);
    const clamp_checkpoint_opts *by_hand = CLAMP_CHECKPOINT_OPTS(.optim = job.optim);
    clamp_checkpoint_load(ctx, path, by_hand);
    CHECK_ERROR(CLAMP_ERROR_FILE, "middle of accumulating", "only a trainer");

    train_until(&job, 4);
    CHECK(clamp_checkpoint_load(ctx, save(&job, "between"), by_hand));
    CHECK(clamp_checkpoint_save(ctx, path, by_hand));
    start(&job, ctx, (struct setup){CLAMP_F32});
    CHECK(clamp_checkpoint_load(ctx, path, CLAMP_CHECKPOINT_OPTS(.trainer = job.trainer)));
    CHECK_EQ(clamp_trainer_stats(job.trainer)->applied, 2);
}

/* A copy with one field of the metadata changed, or removed if `value` is NULL. A `key` that names
 * a tensor sets its first element instead. */
static const char *damaged(const char *path, const char *key, const char *value)
{
    struct bytes file = file_bytes(path);
    uint64_t length;
    memcpy(&length, file.data, sizeof length);
    char *data = file.data + sizeof length + length;
    json_t *header = json_loadb(file.data + sizeof length, length, 0, NULL);
    json_t *metadata = json_object_get(header, "__metadata__");
    json_t *offsets = json_object_get(json_object_get(header, key), "data_offsets");
    if (!value)
        CHECK(json_object_del(metadata, key) == 0);
    else if (offsets)
        memcpy(data + json_integer_value(json_array_get(offsets, 0)), &(float){strtof(value, NULL)},
               sizeof(float));
    else
        json_object_set_new(metadata, key, json_string(value));
    char *json = json_dumps(header, JSON_COMPACT);
    path = write_safetensors(temp_path("damaged"), json, data, file.size - sizeof length - length);
    free(json);
    json_decref(header);
    return path;
}

TEST(a_failed_load_changes_nothing)
{
    const char *cases[][3] = {
        {"clamp.version", "2", "Use a newer libclamp"},
        {"clamp.optim.kind", "adam", "optimizer adam, which is of no use to adamw"},
        {"clamp.optim.kind", "lion", "clamp.optim.kind cannot be \"lion\""},
        {"clamp.optim.steps", "-1", "cannot be"},
        {"clamp.optim.steps", "4294967297", "cannot be"},
        {"clamp.optim.lr", "0,01", "cannot be"},
        {"clamp.random.seed", "-1", "cannot be"},
        {"clamp.random.draws", "", "cannot be"},
        {"clamp.scaler.scale", "0", "cannot be"},
        {"clamp.scaler.scale", "nan", "cannot be"},
        {"clamp.scaler.scale", NULL, "has no clamp.scaler.scale"},
        {"clamp.schedule.step_size", "0", "cannot be"},
        {"clamp.schedule.total_steps", "3", "within its warm-up"},
        {"clamp.sites", "10000", "has no clamp.site.0.pattern"},
        {"clamp.sites", "200001", "cannot be"},
        {"clamp.optim.lr", "0.03", "its metadata does not match its checksum"},
        {"fc2.bias", "-1", "the values of fc2.bias do not match their checksum"},
        {"clamp.ema.fc2.bias", "-1", "do not match their checksum"},
        {"clamp.position.batch", NULL, "has no clamp.position.batch"},
        {"clamp.parameter.fc2.bias.has_gradient", "1", "Missing: clamp.gradient.fc2.bias"},
        {"clamp.first_moment.fc2.bias", "inf", "clamp.first_moment.fc2.bias is inf"},
        {"clamp.second_moment.fc2.bias", "-1", "clamp.second_moment.fc2.bias is -1"},
    };
    struct job job;
    const char *good = saved_run(&job, (struct setup){CLAMP_F16, CLAMP_O1}, 4);
    start(&job, ctx, (struct setup){CLAMP_F16, CLAMP_O1, .accumulate = 2, .bare = true, .seed = 1});
    train_until(&job, 3);
    const char *before = save(&job, "before");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        CHECK(!clamp_checkpoint_load(ctx, damaged(good, cases[i][0], cases[i][1]),
                                     JOB_OPTS(&job, .restore_settings = 1)));
        CHECK_ERROR(CLAMP_ERROR_FILE, cases[i][2]);
        CHECK(same_files(before, save(&job, "after")));
    }
    CHECK(load(&job,
               damaged(damaged(good, "clamp.checksum", NULL), "clamp.from.a.later.release", "1")));

    struct manual other = manual_new(NULL);
    clamp_checkpoint_load(ctx, good, &other.parts);
    CHECK_ERROR(CLAMP_ERROR_FILE, "does not fit the model", "Missing: w");
}

static clamp_tensor *saving_loss(void *user)
{
    struct job *job = user;
    clamp_checkpoint_save(ctx, temp_path("never"), JOB_OPTS(job, ));
    return job_loss(job);
}

TEST(a_save_after_an_error_does_nothing)
{
    struct job job;
    const char *path = saved_run(&job, (struct setup){CLAMP_F32, .accumulate = 4}, 0);
    struct bytes old = file_bytes(path);
    train_until(&job, 2);
    CHECK(!clamp_trainer_step(job.trainer, saving_loss, &job));
    CHECK(!clamp_checkpoint_save(ctx, path, JOB_OPTS(&job, )));
    CHECK_ERROR(CLAMP_ERROR_ORDER, "from the loss callback");
    CHECK(same_files(path, write_file(temp_path("old"), old.data, old.size)));

    /* The error spoilt the accumulated batches, so a later save leaves them out. */
    clamp_weights *file = clamp_weights_open(ctx, save(&job, "cleared"));
    CHECK(file && strcmp(clamp_weights_metadata(file, "clamp.in_hand.batches"), "0") == 0);
    CHECK_VALUES(clamp_weights_tensor(file, "seen"), 0, 0);
}

TEST(calls_that_cannot_work_say_why)
{
    const char *path = temp_path("never");
    struct manual loop = manual_new(NULL);
    clamp_checkpoint_load(ctx, path, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "either a trainer, or an optimizer");
    clamp_checkpoint_save(ctx, path,
                          CLAMP_CHECKPOINT_OPTS(.optim = loop.parts.optim, .position_count = 2,
                                                .positions = (clamp_position[]){{"a"}, {"a"}}));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "its own name");
    clamp_checkpoint_save(
        ctx, path,
        CLAMP_CHECKPOINT_OPTS(.optim = loop.parts.optim, .positions = (clamp_position[]){{"a"}}));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "position_count");

    manual_backward(&loop, 1);
    clamp_checkpoint_save(ctx, path, CLAMP_CHECKPOINT_OPTS(.optim = loop.parts.optim));
    CHECK_ERROR(CLAMP_ERROR_ORDER, "gradient of w", "Name its scaler");
    clamp_scaler_unscale(loop.parts.scaler, loop.parts.optim);
    clamp_checkpoint_save(ctx, path, &loop.parts);
    CHECK_ERROR(CLAMP_ERROR_ORDER, "half done");
    clamp_scaler_step(loop.parts.scaler, loop.parts.optim);
    clamp_checkpoint_save(ctx, path, &loop.parts);
    CHECK_ERROR(CLAMP_ERROR_ORDER, "half done");
    CHECK_EQ(file_bytes(path).size, 0);
}

/* Written by the first release, and never made again: old files must load for ever. */
TEST(loads_format_1)
{
    struct job job;
    start(&job, ctx, (struct setup){CLAMP_F16, CLAMP_O1, .moves_scale = true, .accumulate = 3});
    CHECK(load(&job, FORMAT_FIXTURE("checkpoint_1.safetensors")));
    CHECK(!strstr(test_log(), "other settings"));
    const clamp_train_stats *stats = clamp_trainer_stats(job.trainer);
    CHECK(job.batch.value == 20 && stats->steps == 20 && stats->applied + stats->skipped == 6);
    train_until(&job, 21);
    stats = clamp_trainer_stats(job.trainer);
    CHECK(stats->applied + stats->skipped == 7 && isfinite(stats->loss));
}

TEST(a_parameter_that_is_now_frozen_keeps_the_moments_of_format_1)
{
    const char *path = FORMAT_FIXTURE("checkpoint_1.safetensors");
    struct job job;
    start(&job, ctx, (struct setup){CLAMP_F16, CLAMP_O2, .moves_scale = true, .accumulate = 3});
    clamp_set_requires_grad(clamp_model_get(job.net.model, "fc1.weight"), false);
    CHECK(load(&job, path));
    clamp_weights *old = clamp_weights_open(ctx, path);
    clamp_weights *again = clamp_weights_open(ctx, save(&job, "again"));
    const char *const names[] = {"fc1.weight", "clamp.second_moment.fc1.weight",
                                 "clamp.ema.fc1.weight"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        CHECK(
            same_bits(clamp_weights_tensor(old, names[i]), clamp_weights_tensor(again, names[i])));
    clamp_weights_close(&old);
    clamp_weights_close(&again);
}
