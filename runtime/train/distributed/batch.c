/* One run of a batch, of which each rank has a part. */
#include "train/distributed/replica.h"

#include <math.h>
#include <string.h>

struct part_result {
    double weighted_loss;
    uint64_t draws;
    float grad_norm;
    int bad_loss, overflow;
};

/* Changes are averaged, not values, so that a buffer that stands still keeps its bits. */
static void sum_changes(const clamp_trainer *trainer)
{
    const struct replica *replica = trainer->replica;
    const clamp_model *model = trainer->optim->model;
    size_t count = count_statistics(model);
    if (count > 0)
        tensor_download(model->statistics, replica->changes);
    for (size_t i = 0; i < count; i++) {
        float before = replica->statistics[i], now = replica->changes[i];
        replica->changes[i] = now == before ? 0 : (float)(replica->weight * ((double)now - before));
    }
    ranks_sum(trainer->opts.ranks, replica->changes, count, CLAMP_F32);
}

static void keep_changes(const clamp_trainer *trainer)
{
    const struct replica *replica = trainer->replica;
    const clamp_model *model = trainer->optim->model;
    for (size_t i = 0; i < count_statistics(model); i++)
        if (replica->changes[i] != 0)
            replica->statistics[i] += replica->changes[i];
    if (model->statistics)
        tensor_upload(model->statistics, replica->statistics);
}

/* Enqueues forward, backward and this rank's own check. The caller gets a reference to the loss. */
static clamp_tensor *start_part(clamp_trainer *trainer, const struct batch *batch,
                                const struct backward_watch *watch)
{
    clamp_tensor *loss = trainer_run_batch(trainer, batch, trainer->replica->weight, watch);
    if (trainer->opts.on_overflow != CLAMP_SKIP) {
        trainer_prepare_optim(trainer, trainer->accumulated_weight + 1);
        optim_check(trainer->optim, trainer->scaler, "clamp_trainer_step");
        optim_uncheck(trainer->optim);
    }
    return loss;
}

/* Adds all parts to the status of the step's earlier batches. */
static struct step_status add_parts(clamp_trainer *trainer, struct step_status status)
{
    const clamp_ranks *ranks = trainer->opts.ranks;
    struct replica *replica = trainer->replica;
    double loss = 0;
    status.grad_norm = 0;
    for (int rank = ranks->hook.count - 1; rank >= 0; rank--) {
        struct part_result part;
        ranks_read_payload(ranks, rank, &part, sizeof part);
        loss += part.weighted_loss;
        status.bad_loss |= part.bad_loss;
        status.overflow |= part.overflow;
        if (part.draws > trainer->ctx->random.draws)
            trainer->ctx->random.draws = part.draws;
        if (part.bad_loss || part.overflow) {
            replica->first_at_fault = rank;
            status.grad_norm = part.grad_norm;
        }
    }
    status.losses++;
    status.loss_sum += (float)loss;
    return status;
}

bool replica_run_batch(clamp_trainer *trainer, const struct batch *batch,
                       struct scaler_state *after)
{
    clamp_ranks *ranks = trainer->opts.ranks;
    struct replica *replica = trainer->replica;
    struct scaler_state before = {0};
    if (trainer->accumulated_batches > 0)
        tensor_download(trainer->scaler->state, &before);
    if (batch->model->statistics)
        tensor_download(batch->model->statistics, replica->statistics);
    if (!ranks_barrier(ranks))
        return false;

    bool is_last = trainer->accumulated_batches + 1 >= trainer->opts.accumulate;
    const struct backward_watch watch = buckets_begin(&replica->buckets, trainer->opts.wire);
    clamp_tensor *loss =
        replica->weight > 0 ? start_part(trainer, batch, is_last ? &watch : NULL) : NULL;
    if (is_last)
        buckets_finish(&replica->buckets);
    sum_changes(trainer);

    tensor_download(trainer->scaler->state, after);
    const struct part_result own = {loss ? replica->weight * clamp_tensor_item(loss) : 0,
                                    trainer->ctx->random.draws, after->status.grad_norm,
                                    after->status.bad_loss, after->status.overflow};
    object_unref(loss);
    replica->at_fault = own.bad_loss || own.overflow;
    if (!ranks_allgather(ranks, &own, sizeof own))
        return false;

    before.status.replayed_from = after->status.replayed_from;
    after->status = add_parts(trainer, before.status);
    tensor_upload(trainer->scaler->state, after);
    if (trainer->opts.on_overflow == CLAMP_SKIP || outcome_of(&after->status) == STEP_APPLIED) {
        keep_changes(trainer);
        if (is_last)
            buckets_keep(&replica->buckets, trainer->scaler->id);
    }
    return clamp_ok(trainer->ctx);
}

bool replica_sum_gradients(clamp_trainer *trainer, clamp_dtype wire)
{
    clamp_ranks *ranks = trainer->opts.ranks;
    if (!ranks || !ranks_barrier(ranks))
        return clamp_ok(trainer->ctx);
    buckets_begin(&trainer->replica->buckets, wire);
    buckets_finish(&trainer->replica->buckets);
    if (ranks_barrier(ranks))
        buckets_keep(&trainer->replica->buckets, trainer->scaler->id);
    return clamp_ok(trainer->ctx);
}
