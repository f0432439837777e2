/* Skip mode never applies a step. Heal mode pins what needs fp32, and trains the model as it is. */
#include "walk.h"
#include "show.h"

static clamp_trainer *train(clamp_context *ctx, clamp_overflow_mode mode)
{
    struct walk run = walk_new(ctx);
    return train_200(run.model, CLAMP_TRAINER_OPTS(.on_overflow = mode), walk_loss, &run);
}

int main(void)
{
    return show_skip_then_heal(train);
}
