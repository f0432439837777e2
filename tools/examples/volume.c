/* Skip mode never applies a step. Heal mode names the first convolution, pins it, and trains. */
#include "volume.h"
#include "show.h"

static clamp_trainer *train(clamp_context *ctx, clamp_overflow_mode mode)
{
    struct volume run = volume_new(ctx);
    return train_200(run.model, CLAMP_TRAINER_OPTS(.on_overflow = mode), volume_loss, &run);
}

int main(void)
{
    return show_skip_then_heal(train);
}
