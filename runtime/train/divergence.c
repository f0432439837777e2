/* Telling a run that diverges from one that meets a wild batch. Both make the loss explode, but
 * only the first follows an update that moved the weights far. */
#include "train/trainer.h"

#include <math.h>

static const double EXPLOSION = 30;      /* times the usual loss */
static const double DRIFT = 1.02;        /* the most that the usual loss moves in a step */
static const double LARGE_UPDATE = 0.05; /* of the weights' norm */

static bool is_explosion(const struct history *history, double loss)
{
    return history->usual_loss > 0 && isfinite(loss) && loss > EXPLOSION * history->usual_loss;
}

static double update_length(const clamp_trainer *trainer, double lr, double grad_norm)
{
    const clamp_optim *optim = trainer->optim;
    if (optim->rule.kind < UPDATE_ADAM) {
        double limit = trainer->opts.clip_norm > 0 ? trainer->opts.clip_norm : INFINITY;
        return lr * fmin(grad_norm, limit) / (1 - optim->rule.beta1);
    }
    double squares = 0; /* Adam moves each weight by about the rate */
    for (size_t i = 0; i < optim->model->parameters.count; i++)
        if (!model_leaf(optim->model, i)->frozen)
            squares += (double)tensor_count(optim->model->parameters.items[i].tensor) *
                       pow(optim->settings[i].lr_scale, 2);
    return lr * sqrt(squares);
}

static double norm_of_trained_weights(const clamp_model *model)
{
    struct readback readback = {model->ctx};
    struct scope_mark mark = scope_mark(model->ctx);
    struct pending_difference all = {0};
    for (size_t i = 0; i < model->parameters.count; i++)
        if (!model_leaf(model, i)->frozen)
            all.chunks += difference_start(&readback,
                                           clamp_master(model->parameters.items[i].tensor), 1, NULL)
                              .chunks;
    scope_unwind(model->ctx, mark);
    double squares = readback_read(&readback) ? difference_finish(&readback, all).aa : NAN;
    readback_free(&readback);
    return sqrt(squares);
}

/* The device may be some steps ahead of the reports, so its own last update counts too. */
static bool updates_are_large(const clamp_trainer *trainer)
{
    struct verdict verdict = {0};
    tensor_download(trainer->optim->verdict, &verdict);
    double length = trainer->history.update_length;
    if (isfinite(verdict.norm) && verdict.skip == 0 &&
        trainer->scaler->reports_read < trainer->scaler->reports_started)
        length = fmax(length, update_length(trainer, trainer->history.lr, verdict.norm));
    return length >= LARGE_UPDATE * norm_of_trained_weights(trainer->optim->model);
}

static void announce(clamp_trainer *trainer, const clamp_step_record *record)
{
    const struct history *history = &trainer->history;
    const struct incident incident = {
        .step = record->step, .explosion = {history->usual_loss, record->loss, history->lr}};
    struct diagnosis *diagnosis = diagnosis_new(trainer->ctx, &incident);
    if (diagnosis)
        trainer_announce(trainer, diagnosis);
    object_unref(diagnosis);
}

void divergence_watch(clamp_trainer *trainer, const clamp_step_record *record)
{
    struct history *history = &trainer->history;
    if (!isfinite(record->loss))
        return;
    if (record->applied) {
        history->update_length = update_length(trainer, record->lr, record->grad_norm);
        history->lr = record->lr;
    }
    bool exploded = is_explosion(history, record->loss);
    history->has_diverged &= exploded;
    int row = history->explosions_in_row = exploded ? history->explosions_in_row + 1 : 0;
    /* Asking waits for the device, so a loss that just stays high is asked about ever less often.
     */
    if (!history->has_diverged && row > 1 && (row & (row - 1)) == 0 && updates_are_large(trainer))
        announce(trainer, record);

    double usual = history->usual_loss, loss = fabs(record->loss);
    if (!history->has_diverged)
        history->usual_loss = usual > 0 ? fmin(fmax(loss, usual / DRIFT), usual * DRIFT) : loss;
}

struct explosion divergence_behind(clamp_trainer *trainer, const struct rerun *fp32)
{
    const struct history *history = &trainer->history;
    bool diverged = scaler_catch_up(trainer->scaler) && history->has_diverged;
    if (!diverged && is_explosion(history, fp32->loss) && !has_large_input(&fp32->trace))
        diverged = updates_are_large(trainer);
    return diverged ? (struct explosion){history->usual_loss, fp32->loss, history->lr}
                    : (struct explosion){0};
}
