/* Copying the state of a run from rank 0 to the others. */
#include "device/queue.h"
#include "tensor/offload.h"
#include "train/distributed/replica.h"

#include <stdlib.h>

enum { CHUNK_BYTES = 4 << 20 };

static void transfer_policy(struct serializer *serializer)
{
    clamp_context *ctx = serializer->ctx;
    struct rules *rules = &autograd_state(ctx)->rules;
    size_t count = rules_count(rules);
    SERIALIZE_VALUE(serializer, count);
    if (!serializer->writing)
        rules_free(rules);
    for (size_t i = 0; i < count && clamp_ok(ctx); i++) {
        struct rule rule = serializer->writing ? *rules_at(rules, i) : (struct rule){0};
        const char *name = name_string(ctx, rule.name);
        serialize_name(serializer, &name);
        SERIALIZE_VALUE(serializer, rule.for_sites);
        SERIALIZE_VALUE(serializer, rule.rule);
        SERIALIZE_VALUE(serializer, rule.healed);
        rule.name = name_intern(ctx, name);
        if (!serializer->writing)
            rules_set(ctx, rules, rule);
    }
}

struct transfer {
    clamp_trainer *trainer;
    bool *placed; /* for each parameter: whether it has moments and the rest on rank 0 */
    void *chunk;
};

/* Settings too, as a checkpoint can bring its own. */
static void transfer_optimizer(struct serializer *serializer, clamp_optim *optim, bool *placed)
{
    clamp_model *model = optim->model;
    bool has_state = model->has_optimizer_state;
    SERIALIZE_VALUE(serializer, has_state);
    SERIALIZE_VALUE(serializer, optim->has_average);
    SERIALIZE_VALUE(serializer, optim->average_began);
    SERIALIZE_VALUE(serializer, optim->lr);
    SERIALIZE_VALUE(serializer, optim->rule);
    SERIALIZE_VALUE(serializer, optim->schedule);
    serialize_bytes(serializer, optim->settings, model->parameters.count * sizeof *optim->settings);
    optim->settings_changed = true;
    for (size_t i = 0; i < model->parameters.count; i++) {
        placed[i] = model->parameters.items[i].slab != NO_SLAB;
        SERIALIZE_VALUE(serializer, placed[i]);
        SERIALIZE_VALUE(serializer, model->parameters.items[i].was_trained);
        SERIALIZE_VALUE(serializer, model_leaf(model, i)->frozen);
    }
    if (optim_prepare_slabs(optim, placed))
        model->has_optimizer_state |= has_state;
}

static void transfer_numbers(struct serializer *serializer, void *user)
{
    const struct transfer *transfer = user;
    clamp_trainer *trainer = transfer->trainer;
    clamp_scaler *scaler = trainer->scaler;
    struct random_state random = trainer->ctx->random;
    SERIALIZE_VALUE(serializer, random);
    replica_set_random(trainer, random);
    SERIALIZE_VALUE(serializer, trainer->stats);
    SERIALIZE_VALUE(serializer, trainer->history);
    SERIALIZE_VALUE(serializer, trainer->accumulated_batches);
    SERIALIZE_VALUE(serializer, trainer->share_unit);
    SERIALIZE_VALUE(serializer, trainer->accumulated_weight);
    SERIALIZE_VALUE(serializer, scaler->reports_started);
    scaler->reports_read = scaler->reports_started;
    SERIALIZE_VALUE(serializer, scaler->skipped);
    SERIALIZE_VALUE(serializer, scaler->skips_in_row);
    SERIALIZE_VALUE(serializer, scaler->bad_losses_in_row);
    transfer_optimizer(serializer, trainer->optim, transfer->placed);
    buckets_make_room(&trainer->replica->buckets);
    transfer_policy(serializer);
}

/* `count` fp32 values. After an error the tensor may be the placeholder, but the calls must pair.
 */
static void broadcast(const struct transfer *transfer, const clamp_tensor *values, int64_t count)
{
    clamp_ranks *ranks = transfer->trainer->opts.ranks;
    size_t total = (size_t)count * sizeof(float);
    for (size_t done = 0; done < total; done += CHUNK_BYTES) {
        size_t bytes = (size_t)min64(CHUNK_BYTES, (int64_t)(total - done));
        struct buffer *buffer = values->storage ? values->storage->buffer : NULL;
        size_t at = buffer ? (size_t)tensor_start(values) * sizeof(float) + done : 0;
        if (ranks->hook.rank == 0)
            queue_read(ranks->ctx, buffer, at, transfer->chunk, bytes);
        ranks_broadcast(ranks, transfer->chunk, bytes, 0);
        if (ranks->hook.rank != 0)
            queue_write(ranks->ctx, buffer, at, transfer->chunk, bytes);
    }
}

/* As fp32, since the ranks may hold a frozen parameter in different ways. */
static void copy_weights(const struct transfer *transfer, clamp_tensor *parameter)
{
    bool sends = transfer->trainer->opts.ranks->hook.rank == 0;
    clamp_tensor *values = sends ? tensor_as(tensor_most_precise(parameter), CLAMP_F32)
                                 : tensor_new(parameter->ctx, CLAMP_F32, parameter->shape);
    broadcast(transfer, values, tensor_count(parameter));
    if (!sends)
        tensor_assign_offloaded(parameter, values);
}

/* By parameter, since the ranks may lay their slabs out differently. */
static void copy_parameter(const struct transfer *transfer, size_t index)
{
    const clamp_optim *optim = transfer->trainer->optim;
    const struct entry *entry = &optim->model->parameters.items[index];
    copy_weights(transfer, entry->tensor);
    if (entry->slab == NO_SLAB)
        return;
    if (!transfer->placed[index]) {
        optim_reset_parameter(optim, entry);
        return;
    }
    const struct optim_slab *own = &optim->slabs[entry->slab];
    const clamp_tensor *const flats[] = {own->first, own->second,
                                         optim->has_average ? own->ema : NULL};
    for (size_t i = 0; i < COUNT_OF(flats); i++)
        if (flats[i])
            broadcast(transfer, entry_view(entry, flats[i]), tensor_count(entry->tensor));
}

static void copy_tensors(const struct transfer *transfer)
{
    const clamp_optim *optim = transfer->trainer->optim;
    const clamp_model *model = optim->model;
    const clamp_tensor *const singles[] = {
        model->statistics, model->rollback, optim->parameter_states,
        optim->state,      optim->verdict,  transfer->trainer->scaler->state};
    for (size_t i = 0; i < COUNT_OF(singles); i++)
        if (singles[i])
            broadcast(transfer, singles[i], tensor_count(singles[i]));
    for (size_t i = 0; i < model->parameters.count; i++) {
        struct scope_mark mark = scope_mark(model->ctx);
        copy_parameter(transfer, i);
        scope_unwind(model->ctx, mark);
    }
    pool_trim(model->ctx);
}

bool replica_take_state(clamp_trainer *trainer)
{
    clamp_ranks *ranks = trainer->opts.ranks;
    struct transfer transfer = {
        trainer, host_alloc(trainer->ctx, trainer->optim->model->parameters.count, sizeof(bool)),
        host_alloc(trainer->ctx, CHUNK_BYTES, 1)};
    scaler_catch_up(trainer->scaler);
    average_follow_weights(trainer->optim);
    if (broadcast_serialized(ranks, 0, transfer_numbers, &transfer)) {
        copy_tensors(&transfer);
        if (ranks->hook.rank != 0)
            optim_end_step(trainer->optim, GRAD_NONE);
    }
    free(transfer.placed);
    free(transfer.chunk);
    trainer->replica->needs_state = !ranks_barrier(ranks);
    return !trainer->replica->needs_state;
}
