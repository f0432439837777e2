/* No precision can train on the large batches. Skip mode drops them without a word; heal mode says
 * which op fails and why. Both keep the weights, and go on when the batches are sane again. */
#include "performer.h"
#include "show.h"

static clamp_trainer *train(clamp_context *ctx, clamp_overflow_mode mode)
{
    struct performer run = performer_new(ctx);
    /* By default, 50 skips in a row would end the run. */
    const clamp_scaler_opts *patient = CLAMP_SCALER_OPTS(.max_skips = 0);
    clamp_trainer *trainer =
        clamp_trainer_new(clamp_adam_new(run.model, NULL),
                          CLAMP_TRAINER_OPTS(.on_overflow = mode, .scaler = patient));
    performer_train(&run, trainer, run.sane, 100);
    performer_train(&run, trainer, run.large, 100);
    performer_train(&run, trainer, run.sane, 20);
    return trainer;
}

int main(void)
{
    return show_skip_then_heal(train);
}
