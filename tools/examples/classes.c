/* Weight gradients are summed in fp32, so the default loss scale usually suits this run as it is.
 * From a scale that is too high, skip mode loses a batch for each halving. Heal mode replays the
 * batch, and raises no alarm. */
#include "classes.h"
#include "show.h"

#include <stdio.h>

static double first_scale = 65536;

static clamp_trainer *train(clamp_context *ctx, clamp_overflow_mode mode)
{
    struct classes run = classes_new(ctx);
    const clamp_scaler_opts *scaler = CLAMP_SCALER_OPTS(.init_scale = first_scale);
    printf("starting at a loss scale of %.0f\n", first_scale);
    return train_200(run.model, CLAMP_TRAINER_OPTS(.on_overflow = mode, .scaler = scaler),
                     classes_loss, &run);
}

int main(void)
{
    int status = show_skip_then_heal(train);
    printf("\n");
    first_scale *= 32;
    return status | show_skip_then_heal(train);
}
