/* Small networks trained as PyTorch trains them, from tests/fixtures/pytorch/training_cases.py. */
#include "support/oracle.h"

/* Each step rounds anew, and such errors grow with the square root of their number. */
enum { STEPS = 12, ROUNDINGS = 4 };

struct job {
    const struct trial *trial;
    clamp_layer *layers[3];
    clamp_tensor *x, *y;
    double losses[STEPS];
};

static clamp_tensor *batch_of(const struct job *job, const char *entry, int step)
{
    clamp_tensor *all = fixture_tensor("%s/%s", job->trial->name, entry);
    clamp_dims shape = clamp_tensor_shape(all);
    if (!clamp_ok(ctx) || shape.count == 0)
        return all;
    if (clamp_tensor_dtype(all) == CLAMP_BF16)
        all = clamp_cast(all, CLAMP_F32);
    return clamp_reshape(clamp_slice(all, 0, step, step + 1, 1),
                         (clamp_dims){shape.count - 1, shape.values + 1});
}

static void next_batch(struct job *job, int step)
{
    job->x = batch_of(job, "inputs", step);
    job->y = batch_of(job, "targets", step);
}

static void compare_losses(const struct job *job)
{
    trial_compare(job->trial, tensor_of(CLAMP_F32, CLAMP_DIMS(STEPS), job->losses), "losses");
}

static void train(struct job *job, clamp_loss_fn *loss_fn, const clamp_sgd_opts *opts)
{
    const struct trial *trial = job->trial;
    trial_load(trial, trial->model, "");
    clamp_optim *sgd = clamp_sgd_new(trial->model, opts);
    clamp_trainer *trainer = clamp_trainer_new(
        sgd, CLAMP_TRAINER_OPTS(.precision = trial->precision, .level = trial->level));
    for (int step = 0; step < STEPS; step++) {
        next_batch(job, step);
        clamp_trainer_step(trainer, loss_fn, job);
        job->losses[step] = clamp_trainer_stats(trainer)->loss;
    }
    compare_losses(job);
    trial_compare_state(trial, trial->model, "");
    clamp_trainer_free(&trainer);
    clamp_optim_free(&sgd);
}

static clamp_tensor *convnet_loss(void *user)
{
    const struct job *job = user;
    clamp_tensor *h = clamp_silu(clamp_apply(job->layers[1], clamp_apply(job->layers[0], job->x)));
    return clamp_cross_entropy(clamp_apply(job->layers[2], clamp_global_avg_pool(h)), job->y, NULL);
}

static void train_convnet(const struct trial *trial)
{
    struct job job = {.trial = trial};
    job.layers[0] = clamp_conv2d_new(trial->model, "conv", 1, 4, CLAMP_DIMS(3), NULL);
    job.layers[1] = clamp_batch_norm_new(trial->model, "norm", 4, NULL);
    job.layers[2] = clamp_linear_new(trial->model, "head", 4, 3, NULL);
    clamp_set_requires_grad(clamp_model_get(trial->model, "head.bias"), false);
    train(&job, convnet_loss, CLAMP_SGD_OPTS(.lr = 0.05, .momentum = 0.9, .weight_decay = 0.01));
}

static clamp_tensor *block(void *user, clamp_tensor *const *inputs)
{
    const struct job *job = user;
    return clamp_add(inputs[0],
                     clamp_apply(job->layers[2], clamp_apply(job->layers[1], inputs[0])));
}

static clamp_tensor *transformer_loss(void *user)
{
    const struct job *job = user;
    clamp_tensor *x = clamp_apply(job->layers[0], job->x);
    x = clamp_recompute(block, user, &x, 1);
    x = clamp_linear(x, clamp_model_get(job->trial->model, "embed.weight"), NULL);
    return clamp_cross_entropy(x, job->y, CLAMP_CROSS_ENTROPY_OPTS(.class_axis = -1));
}

static void train_transformer(const struct trial *trial)
{
    struct job job = {.trial = trial};
    job.layers[0] = clamp_embedding_new(trial->model, "embed", 7, 4, NULL);
    job.layers[1] = clamp_layer_norm_new(trial->model, "norm", CLAMP_DIMS(4), NULL);
    job.layers[2] = clamp_attention_new(trial->model, "attention", 4, 2,
                                        CLAMP_ATTENTION_LAYER_OPTS(.causal = 1));
    train(&job, transformer_loss, CLAMP_SGD_OPTS(.lr = 0.05, .momentum = 0.9));
}

struct player {
    clamp_model *model;
    clamp_layer *layer;
    clamp_optim *optim;
    clamp_scaler *scaler;
};

static struct player player_new(const struct trial *trial, const char *name, int in, int out,
                                const clamp_sgd_opts *opts)
{
    struct player player = {.model = clamp_model_new(ctx)};
    player.layer = clamp_linear_new(player.model, name, in, out, NULL);
    trial_load(trial, player.model, name);
    clamp_model_set_precision(player.model, trial->precision, trial->level);
    player.optim = clamp_sgd_new(player.model, opts);
    player.scaler =
        clamp_scaler_new(ctx, CLAMP_SCALER_OPTS(.init_scale = 256, .growth_interval = 3));
    return player;
}

static void player_finish(const struct trial *trial, struct player *player, const char *name)
{
    trial_compare_state(trial, player->model, name);
    clamp_scaler_free(&player->scaler);
    clamp_optim_free(&player->optim);
    clamp_model_free(&player->model);
}

static clamp_tensor *judged(const struct player *critic, clamp_tensor *samples, double label)
{
    clamp_tensor *labels = clamp_full(ctx, CLAMP_F32, CLAMP_DIMS(4, 1), label);
    return clamp_binary_cross_entropy_with_logits(clamp_apply(critic->layer, samples), labels,
                                                  NULL);
}

static void descend(const struct player *player, clamp_scaler *scaler, clamp_tensor *loss)
{
    clamp_optim_zero_grad(player->optim);
    clamp_backward(clamp_scaler_scale(scaler, loss));
    clamp_scaler_step(scaler, player->optim);
}

static void train_gan(const struct trial *trial, bool one_scaler)
{
    struct job job = {.trial = trial};
    struct player generator =
        player_new(trial, "generator", 2, 3, CLAMP_SGD_OPTS(.lr = 0.1, .momentum = 0.5));
    struct player critic = player_new(trial, "critic", 3, 1, CLAMP_SGD_OPTS(.lr = 0.2));
    for (int step = 0; step < STEPS; step++) {
        next_batch(&job, step);
        clamp_autocast_begin(ctx, trial->precision, trial->level);
        clamp_tensor *fake = clamp_tanh(clamp_apply(generator.layer, job.x));
        clamp_tensor *loss =
            clamp_add(judged(&critic, job.y, 1), judged(&critic, clamp_detach(fake), 0));
        clamp_autocast_end(ctx);
        descend(&critic, one_scaler ? generator.scaler : critic.scaler, loss);

        clamp_autocast_begin(ctx, trial->precision, trial->level);
        loss = judged(&critic, fake, 1);
        clamp_autocast_end(ctx);
        descend(&generator, generator.scaler, loss);
        clamp_scaler_update(generator.scaler);
        if (!one_scaler)
            clamp_scaler_update(critic.scaler);
        job.losses[step] = clamp_tensor_item(loss);
    }
    compare_losses(&job);
    player_finish(trial, &generator, "generator");
    player_finish(trial, &critic, "critic");
}

FIXTURE_TEST(training)
{
    FOR_TRIALS ("convnet", ROUNDINGS)
        train_convnet(&trial);
    FOR_TRIALS ("transformer", ROUNDINGS)
        train_transformer(&trial);
    FOR_TRIALS ("gan", ROUNDINGS)
        train_gan(&trial, true);
    FOR_TRIALS ("gan", ROUNDINGS)
        train_gan(&trial, false);
}
