/* A small GAN in the manual loop: two models, two losses and two optimizers on one scaler. The
 * generator learns to draw points around (2, -1), with a spread of 0.5. */
#include <clamp/clamp.h>

#include <stdio.h>

enum { BATCH = 128, NOISE = 4, HIDDEN = 32, STEPS = 1000 };

struct player {
    clamp_layer *hidden, *out;
    clamp_optim *optim;
};

static struct player player_new(clamp_context *ctx, const char *hidden, const char *out, int inputs,
                                int outputs, double lr)
{
    clamp_model *model = clamp_model_new(ctx);
    struct player player;
    player.hidden = clamp_linear_new(model, hidden, inputs, HIDDEN, NULL);
    player.out = clamp_linear_new(model, out, HIDDEN, outputs, NULL);
    clamp_model_set_precision(model, CLAMP_F16, CLAMP_O1);
    player.optim = clamp_adam_new(model, CLAMP_ADAM_OPTS(.lr = lr, .beta1 = 0.5));
    return player;
}

static clamp_tensor *play(const struct player *player, clamp_tensor *x)
{
    return clamp_apply(player->out, clamp_leaky_relu(clamp_apply(player->hidden, x), 0.2));
}

static clamp_tensor *draw_real(clamp_context *ctx)
{
    clamp_tensor *centre = clamp_from_host(ctx, CLAMP_F32, CLAMP_DIMS(2), (const float[]){2, -1});
    return clamp_add(clamp_normal(ctx, CLAMP_F32, CLAMP_DIMS(BATCH, 2), 0, 0.5), centre);
}

static clamp_tensor *draw_fake(clamp_context *ctx, const struct player *generator, int count)
{
    return play(generator, clamp_normal(ctx, CLAMP_F32, CLAMP_DIMS(count, NOISE), 0, 1));
}

/* How far the critic is from saying that the points are real (1) or fake (0). */
static clamp_tensor *verdict_loss(const struct player *critic, clamp_tensor *points, double label)
{
    clamp_tensor *labels =
        clamp_full(clamp_tensor_context(points), CLAMP_F32, CLAMP_DIMS(BATCH, 1), label);
    return clamp_binary_cross_entropy_with_logits(play(critic, points), labels, NULL);
}

static void train_step(clamp_context *ctx, const struct player *generator,
                       const struct player *critic, clamp_scaler *scaler)
{
    clamp_scope_begin(ctx, NULL);
    clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O1);
    clamp_tensor *fake = draw_fake(ctx, generator, BATCH);
    clamp_tensor *on_real = verdict_loss(critic, draw_real(ctx), 1);
    clamp_tensor *loss = clamp_add(on_real, verdict_loss(critic, clamp_detach(fake), 0));
    clamp_autocast_end(ctx);
    clamp_backward(clamp_scaler_scale(scaler, loss));
    clamp_scaler_step(scaler, critic->optim);

    clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O1);
    loss = verdict_loss(critic, fake, 1);
    clamp_autocast_end(ctx);
    clamp_backward(clamp_scaler_scale(scaler, loss));
    clamp_scaler_step(scaler, generator->optim);
    clamp_optim_zero_grad(critic->optim); /* the generator's loss reached it too */

    clamp_scaler_update(scaler); /* once, after both have stepped */
    clamp_scope_end(ctx, NULL);
}

static void print_samples(clamp_context *ctx, const struct player *generator, int step)
{
    float mean[2] = {0}, spread[2] = {0};
    clamp_scope_begin(ctx, NULL);
    clamp_no_grad_begin(ctx);
    clamp_tensor *points = draw_fake(ctx, generator, 4096);
    clamp_tensor_read(clamp_mean(points, CLAMP_DIMS(0), false), CLAMP_F32, mean, 2);
    clamp_tensor_read(clamp_sqrt(clamp_var(points, 1, CLAMP_DIMS(0), false)), CLAMP_F32, spread, 2);
    clamp_no_grad_end(ctx);
    clamp_scope_end(ctx, NULL);
    if (clamp_ok(ctx))
        printf("{\"step\": %d, \"x\": %.2f, \"y\": %.2f, \"x_spread\": %.2f, \"y_spread\": %.2f}\n",
               step, mean[0], mean[1], spread[0], spread[1]);
}

int main(void)
{
    clamp_context *ctx = clamp_open(NULL);
    struct player generator = player_new(ctx, "generator.hidden", "generator.out", NOISE, 2, 1e-3);
    struct player critic = player_new(ctx, "critic.hidden", "critic.out", 2, 1, 1e-2);
    clamp_scaler *scaler = clamp_scaler_new(ctx, NULL);
    for (int step = 0; step < STEPS; step++) {
        if (step % 200 == 0)
            print_samples(ctx, &generator, step);
        train_step(ctx, &generator, &critic, scaler);
    }
    print_samples(ctx, &generator, STEPS);

    bool ok = clamp_ok(ctx);
    if (!ok)
        fprintf(stderr, "%s\n", clamp_error_message(ctx));
    clamp_close(&ctx);
    return ok ? 0 : 1;
}
