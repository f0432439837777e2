#include "train/attempt.h"

#include "train/distributed/replica.h"

#include <math.h>
#include <stdlib.h>

struct attempt attempt_begin(clamp_trainer *trainer, const struct batch *batch)
{
    clamp_context *ctx = trainer->ctx;
    const clamp_model *model = batch->model;
    struct attempt attempt = {trainer, batch, .journal.statistics = model->statistics,
                              .samples = {{ctx}},
                              .watches_flags = trainer->opts.on_overflow == CLAMP_HEAL};
    if (trainer->accumulated_batches == 0)
        return attempt;

    tensor_download(trainer->scaler->state, &attempt.before);
    attempt.grads_scale = attempt.before.scale;
    attempt.grads_before = host_alloc(ctx, model->slab_count + 1, sizeof(clamp_tensor *));
    attempt.had_grad = host_alloc(ctx, model->parameters.count, sizeof *attempt.had_grad);
    for (size_t i = 0; i < model->slab_count && clamp_ok(ctx); i++)
        attempt.grads_before[i] = tensor_clone(model->slabs[i].grads, CLAMP_F32);
    for (size_t i = 0; i < model->parameters.count && clamp_ok(ctx); i++)
        attempt.had_grad[i] = model_leaf(model, i)->state == GRAD_PENDING;
    return attempt;
}

void attempt_end(struct attempt *attempt)
{
    journal_forget(&attempt->journal);
    samples_free(&attempt->samples);
    free(attempt->grads_before);
    free(attempt->had_grad);
}

static bool run_alone(clamp_trainer *trainer, const struct batch *batch, struct scaler_state *after)
{
    object_unref(trainer_run_batch(trainer, batch, 1, NULL));
    trainer_prepare_optim(trainer, trainer->accumulated_weight + 1);
    return optim_check(trainer->optim, trainer->scaler, "clamp_trainer_step") &&
           tensor_download(trainer->scaler->state, after);
}

/* Anomaly mode's observer goes on watching. */
struct sampler {
    struct samples *samples;
    const struct observer *outer;
};

static void sample_forward(void *user, const struct op_request *request, const struct op_call *call)
{
    const struct sampler *sampler = user;
    samples_add_result(sampler->samples, call);
    if (sampler->outer && sampler->outer->forward)
        sampler->outer->forward(sampler->outer->user, request, call);
}

static void sample_gradient(void *user, struct node *node)
{
    samples_add_gradient(((const struct sampler *)user)->samples, node);
}

static void pass_backward_on(void *user, struct node *node)
{
    const struct observer *outer = ((const struct sampler *)user)->outer;
    outer->backward(outer->user, node);
}

bool attempt_run(struct attempt *attempt)
{
    clamp_trainer *trainer = attempt->trainer;
    struct pass_frame frame;
    struct pass *pass = pass_push(trainer->ctx, &frame);
    struct sampler sampler = {&attempt->samples, pass->observer};
    const struct observer observer = {
        sample_forward, sampler.outer && sampler.outer->backward ? pass_backward_on : NULL,
        &sampler, sample_gradient};
    pass->journal = &attempt->journal;
    samples_free(&attempt->samples);
    if (attempt->is_sampled)
        pass->observer = &observer;
    bool ran = (trainer->replica ? replica_run_batch : run_alone)(trainer, attempt->batch,
                                                                  &attempt->after);
    pass_pop(trainer->ctx, &frame);
    if (!ran)
        return false;
    if (attempt->before.scale == 0) { /* the first run of a step's first batch */
        attempt->before = attempt->after;
        attempt->before.status =
            (struct step_status){.replayed_from = attempt->after.status.replayed_from};
    }
    const struct step_status *status = &attempt->after.status;
    return outcome_of(status) == STEP_APPLIED &&
           !(attempt->watches_flags && (status->flags.forward || status->flags.backward));
}

bool attempt_keep(struct attempt *attempt)
{
    clamp_trainer *trainer = attempt->trainer;
    if (trainer->opts.on_overflow == CLAMP_HEAL &&
        !attempt->watches_flags) { /* they are explained */
        attempt->after.status.flags = (struct overflow_flags){0};
        tensor_upload(trainer->scaler->state, &attempt->after);
    }
    return trainer->replica ? replica_keep_batch(trainer) : clamp_ok(trainer->ctx);
}

/* The gradients of earlier batches follow the scale of `state`. */
static void restore(struct attempt *attempt, const struct scaler_state *state)
{
    clamp_trainer *trainer = attempt->trainer;
    const clamp_model *model = attempt->batch->model;
    journal_undo(&attempt->journal);
    tensor_upload(trainer->scaler->state, state);

    optim_end_step(trainer->optim, GRAD_NONE);
    if (!attempt->grads_before || !clamp_ok(trainer->ctx))
        return;
    clamp_tensor *ratio = tensor_new(trainer->ctx, CLAMP_F32, SCALAR_SHAPE);
    tensor_fill(ratio, state->scale / attempt->grads_scale);
    for (size_t i = 0; attempt->grads_before[i]; i++)
        tensor_copy_scaled(model->slabs[i].grads, attempt->grads_before[i], ratio, INFINITY);
    for (size_t i = 0; i < model->parameters.count; i++)
        if (attempt->had_grad[i])
            model_leaf(model, i)->state = GRAD_PENDING;
}

void attempt_undo(struct attempt *attempt, float scale)
{
    struct scaler_state state = attempt->before;
    state.scale = scale;
    if (scale < attempt->before.scale && state.status.replayed_from == 0)
        state.status.replayed_from = attempt->before.scale;
    restore(attempt, &state);
}

void attempt_set_scale(struct attempt *attempt, float scale)
{
    attempt->before.scale = scale;
    attempt->before.status.replayed_from = 0;
    restore(attempt, &attempt->before);
}

float attempt_back_off(struct attempt *attempt)
{
    struct scaler_state state = attempt->before;
    if (state.status.replayed_from == 0) /* or else the step's update will do it */
        BACK_OFF(&state, attempt->trainer->scaler->rules);
    restore(attempt, &state);
    return state.scale;
}
