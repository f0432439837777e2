/* One run of a batch, of which each rank has a part. */
#include "train/distributed/replica.h"

struct part_result {
    double weighted_loss;
    uint64_t draws;
    float grad_norm;
    int bad_loss, overflow;
    struct overflow_flags flags;
    int rounds; /* of its running statistics */
};

/* Enqueues forward, backward and this rank's own check. The caller gets a reference to the loss. */
static clamp_tensor *start_part(clamp_trainer *trainer, const struct batch *batch,
                                const struct backward_watch *watch, struct batch_moments *moments)
{
    struct pass_frame frame;
    pass_push(trainer->ctx, &frame)->moments = moments;
    clamp_tensor *loss = trainer_run_batch(trainer, batch, trainer->replica->weight, watch);
    pass_pop(trainer->ctx, &frame);
    if (trainer->opts.on_overflow != CLAMP_SKIP) {
        trainer_prepare_optim(trainer, trainer->accumulated_weight + 1);
        optim_check(trainer->optim, trainer->scaler, "clamp_trainer_step");
        optim_uncheck(trainer->optim);
    }
    return loss;
}

static bool is_at_fault(const struct part_result *part)
{
    return part->bad_loss || part->overflow || part->flags.forward || part->flags.backward;
}

/* Adds all parts to the status of the step's earlier batches. */
static struct step_status add_parts(clamp_trainer *trainer, struct step_status status)
{
    const clamp_ranks *ranks = trainer->opts.ranks;
    struct replica *replica = trainer->replica;
    double loss = 0;
    status.grad_norm = 0;
    replica->rounds = 0;
    for (int rank = ranks->hook.count - 1; rank >= 0; rank--) {
        struct part_result part;
        ranks_read_payload(ranks, rank, &part, sizeof part);
        loss += part.weighted_loss;
        replica->rounds = (int)max64(replica->rounds, part.rounds);
        if (part.flags.forward && !status.flags.forward)
            status.flags.forward = SITE_OF_ANOTHER_RANK;
        if (part.flags.backward && !status.flags.backward)
            status.flags.backward = SITE_OF_ANOTHER_RANK;
        status.bad_loss |= part.bad_loss;
        status.overflow |= part.overflow;
        if (part.draws > trainer->ctx->random.draws)
            trainer->ctx->random.draws = part.draws;
        if (is_at_fault(&part)) {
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
        tensor_download(batch->model->statistics, replica->statistics.values);
    if (!ranks_barrier(ranks))
        return false;

    bool is_last = trainer->accumulated_batches + 1 >= trainer->opts.accumulate;
    const struct backward_watch watch = buckets_begin(&replica->buckets, trainer->opts.wire);
    struct batch_moments moments = {.statistics = batch->model->statistics};
    clamp_tensor *loss =
        replica->weight > 0 ? start_part(trainer, batch, is_last ? &watch : NULL, &moments) : NULL;
    if (is_last)
        buckets_finish(&replica->buckets);
    statistics_read(&replica->statistics, batch->model, &moments);
    batch_moments_free(&moments);

    tensor_download(trainer->scaler->state, after);
    const struct part_result own = {loss ? replica->weight * clamp_tensor_item(loss) : 0,
                                    trainer->ctx->random.draws,
                                    after->status.grad_norm,
                                    after->status.bad_loss,
                                    after->status.overflow,
                                    after->status.flags,
                                    replica->statistics.rounds};
    object_unref(loss);
    replica->at_fault = is_at_fault(&own);
    if (!ranks_allgather(ranks, &own, sizeof own))
        return false;

    before.status.replayed_from = after->status.replayed_from;
    before.status.flags = own.flags;
    after->status = add_parts(trainer, before.status);
    return tensor_upload(trainer->scaler->state, after);
}

bool replica_keep_batch(clamp_trainer *trainer)
{
    clamp_ranks *ranks = trainer->opts.ranks;
    struct replica *replica = trainer->replica;
    if (replica->statistics.count > 0 && ranks_barrier(ranks))
        statistics_combine(&replica->statistics, trainer->optim->model, ranks, replica->weight,
                           replica->rounds);
    if (trainer->accumulated_batches + 1 >= trainer->opts.accumulate)
        buckets_keep(&replica->buckets, trainer->scaler->id);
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
