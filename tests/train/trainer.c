#include "support/network.h"

static clamp_trainer *trainer_for(const struct network *net, const clamp_trainer_opts *opts)
{
    return clamp_trainer_new(clamp_adamw_new(net->model, CLAMP_ADAMW_OPTS(.lr = 0.02)), opts);
}

static struct network seeded_network(uint64_t seed)
{
    clamp_seed(ctx, seed);
    return network_new(ctx);
}

static const clamp_train_stats *train(struct network *net, int steps,
                                      const clamp_trainer_opts *opts)
{
    clamp_trainer *trainer = trainer_for(net, opts);
    for (int i = 0; i < steps; i++)
        clamp_trainer_step(trainer, network_loss, net);
    return clamp_trainer_stats(trainer);
}

TEST(every_precision_and_level_learns_as_fp32_does)
{
    struct network net = seeded_network(1);
    double reference = train(&net, 20, CLAMP_TRAINER_OPTS(.precision = CLAMP_F32))->loss;
    CHECK(reference < 0.4);
    for (clamp_dtype precision = CLAMP_F16; precision <= CLAMP_BF16; precision++) {
        for (clamp_level level = CLAMP_O0; level <= CLAMP_O3; level++) {
            net = seeded_network(1);
            const clamp_train_stats *stats =
                train(&net, 20, CLAMP_TRAINER_OPTS(.precision = precision, .level = level));
            bool scaled = precision == CLAMP_F16 && (level == CLAMP_O1 || level == CLAMP_O2);
            CHECK_NEAR(stats->loss, reference, level == CLAMP_O0 ? 0 : 0.05 * reference);
            CHECK(stats->applied == 20 && stats->scale == (scaled ? 65536 : 1));
            CHECK(clamp_tensor_dtype(clamp_model_parameter_at(net.model, 0)) ==
                  (level >= CLAMP_O2 ? precision : CLAMP_F32));
        }
    }
}

TEST(the_same_seed_gives_the_same_bits)
{
    struct network nets[] = {seeded_network(1), seeded_network(1), seeded_network(2)};
    for (int i = 0; i < 3; i++)
        train(&nets[i], 10, NULL);
    CHECK(same_weights(nets[0].model, nets[1].model));
    CHECK(!same_weights(nets[0].model, nets[2].model));
}

TEST(the_manual_loop_gives_the_managed_steps_bits)
{
    const clamp_scaler_opts *too_high = CLAMP_SCALER_OPTS(.init_scale = 0x1p23);
    struct network managed = seeded_network(1), manual = seeded_network(1);
    const clamp_train_stats *stats =
        train(&managed, 12,
              CLAMP_TRAINER_OPTS(.on_overflow = CLAMP_SKIP, .clip_norm = 0.1, .scaler = too_high));
    CHECK(stats->skipped > 0 && stats->applied > 0 && stats->skipped + stats->applied == 12);

    clamp_optim *adamw = clamp_adamw_new(manual.model, CLAMP_ADAMW_OPTS(.lr = 0.02));
    clamp_scaler *scaler = clamp_scaler_new(ctx, too_high);
    for (int i = 0; i < 12; i++) {
        clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O1);
        clamp_tensor *loss = network_loss(&manual);
        clamp_autocast_end(ctx);
        clamp_backward(clamp_scaler_scale(scaler, loss));
        clamp_scaler_unscale(scaler, adamw);
        clamp_optim_clip_norm(adamw, 0.1);
        clamp_scaler_step(scaler, adamw);
        clamp_scaler_update(scaler);
    }
    CHECK(same_weights(managed.model, manual.model));
    CHECK_EQ(clamp_scaler_get_scale(scaler), stats->scale);
}

TEST(accumulation_averages_batches)
{
    struct network whole = seeded_network(1), parts = seeded_network(1);
    clamp_trainer *trainers[2];
    for (int i = 0; i < 2; i++)
        trainers[i] =
            clamp_trainer_new(clamp_sgd_new(i ? parts.model : whole.model, CLAMP_SGD_OPTS(.lr = 1)),
                              CLAMP_TRAINER_OPTS(.precision = CLAMP_F32, .accumulate = i ? 4 : 1));

    /* The second group has two batches, and is flushed. */
    for (int64_t size = 8; size <= 16; size += 8) {
        clamp_trainer_step(trainers[0], network_loss, &whole);
        for (int64_t start = 0; start < 32; start += size) {
            parts.x = clamp_slice(whole.x, 0, start, start + size, 1);
            parts.labels = clamp_slice(whole.labels, 0, start, start + size, 1);
            clamp_trainer_step(trainers[1], network_loss, &parts);
        }
    }
    clamp_trainer_flush(trainers[1]);
    const clamp_train_stats *stats = clamp_trainer_stats(trainers[1]);
    CHECK(stats->steps == 6 && stats->applied == 2);
    CHECK_NEAR(stats->loss, clamp_trainer_stats(trainers[0])->loss, 1e-6);
    double *expected = values_of(clamp_model_parameter_at(whole.model, 0));
    test_values(clamp_model_parameter_at(parts.model, 0), expected, 240, 1e-6, __FILE__, __LINE__);
    free(expected);
}

struct history {
    clamp_step_record records[16];
    int count;
};

static void remember(void *user, const clamp_step_record *record)
{
    struct history *history = user;
    history->records[history->count++] = *record;
}

TEST(a_nan_batch_is_skipped_at_any_precision_and_leaves_the_scale)
{
    for (clamp_dtype precision = CLAMP_F32; precision <= CLAMP_BF16; precision++) {
        struct history history = {0};
        struct network clean = seeded_network(1), net = seeded_network(1);
        train(&clean, 8, CLAMP_TRAINER_OPTS(.precision = precision));
        clamp_trainer *trainer =
            trainer_for(&net, CLAMP_TRAINER_OPTS(.precision = precision, .on_overflow = CLAMP_SKIP,
                                                 .on_step = remember, .user = &history));
        for (int i = 0; i < 9; i++) {
            net.x = i == 2 ? clamp_mul_scalar(clean.x, NAN) : clean.x;
            clamp_trainer_step(trainer, network_loss, &net);
        }
        CHECK_EQ(clamp_trainer_stats(trainer)->skipped, 1);
        CHECK(same_weights(net.model, clean.model));
        CHECK_EQ(history.count, 9);
        for (int i = 0; i < history.count; i++) {
            const clamp_step_record *record = &history.records[i];
            CHECK(record->step == i + 1 && record->applied == (i != 2));
            CHECK((!isnan(record->loss)) == record->applied &&
                  record->scale == history.records[0].scale);
        }
    }
}

TEST(a_label_out_of_range_is_named_and_never_applied)
{
    struct network net = seeded_network(1), untouched = seeded_network(1);
    clamp_tensor_assign(clamp_slice(net.labels, 0, 5, 6, 1), VECTOR(CLAMP_I32, 3));
    clamp_trainer *trainer = trainer_for(&net, CLAMP_TRAINER_OPTS(.on_overflow = CLAMP_SKIP));
    int steps = 0;
    while (steps < 10 && clamp_trainer_step(trainer, network_loss, &net))
        steps++;
    CHECK(steps < 4);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "cross_entropy#0: label 3 at position 5", "0 to 2");
    CHECK(same_weights(net.model, untouched.model));

    net.labels = untouched.labels;
    CHECK(clamp_trainer_step(trainer, network_loss, &net));
    CHECK_EQ(clamp_trainer_stats(trainer)->applied, 1);
}

static clamp_tensor *leaves_things_open(void *net)
{
    clamp_scope_begin(ctx, "open");
    clamp_autocast_begin(ctx, CLAMP_BF16, CLAMP_O3);
    return network_loss(net);
}

static clamp_tensor *returns_user(void *user)
{
    return user;
}

static clamp_tensor *steps_again(void *trainer)
{
    clamp_trainer_step(trainer, returns_user, NULL);
    return NULL;
}

TEST(mistakes_in_the_callback_are_named_and_training_can_go_on)
{
    struct network net = seeded_network(1);
    clamp_trainer *trainer = trainer_for(&net, NULL);
    clamp_trainer_step(trainer, returns_user, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "loss callback is NULL");
    clamp_trainer_step(trainer, returns_user, net.x);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "one element", "[32, 12]");
    clamp_trainer_step(trainer, returns_user, VECTOR(CLAMP_F32, NAN));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "nothing that needs a gradient");
    clamp_trainer_step(trainer, steps_again, trainer);
    CHECK_ERROR(CLAMP_ERROR_ORDER, "from the loss callback");

    CHECK(clamp_trainer_step(trainer, leaves_things_open, &net));
    CHECK(clamp_tensor_dtype(clamp_relu(net.x)) == CLAMP_F32);
    const clamp_train_stats *stats = clamp_trainer_stats(trainer);
    CHECK(stats->steps == 1 && stats->applied == 1);
    clamp_trainer_free(&trainer);
}

static void count_step(void *count, const clamp_step_record *record)
{
    CHECK_EQ(record->step, ++*(int *)count);
}

TEST(a_flush_delivers_the_last_records)
{
    int count = 0;
    struct network net = network_new(ctx);
    clamp_trainer *trainer = clamp_trainer_new(
        clamp_sgd_new(net.model, NULL),
        CLAMP_TRAINER_OPTS(.on_overflow = CLAMP_SKIP, .on_step = count_step, .user = &count));
    for (int step = 0; step < 10; step++)
        clamp_trainer_step(trainer, network_loss, &net);
    clamp_trainer_flush(trainer);
    CHECK_EQ(count, 10);
}
