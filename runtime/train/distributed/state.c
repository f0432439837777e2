/* Copying the state of a run from rank 0 to the others. */
#include "device/queue.h"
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

/* Settings too, as a checkpoint can bring its own. */
static void transfer_optimizer(struct serializer *serializer, clamp_optim *optim)
{
    const clamp_model *model = optim->model;
    bool has_average = optim->slabs[0].ema;
    SERIALIZE_VALUE(serializer, has_average);
    SERIALIZE_VALUE(serializer, optim->average_began);
    SERIALIZE_VALUE(serializer, optim->lr);
    SERIALIZE_VALUE(serializer, optim->rule);
    SERIALIZE_VALUE(serializer, optim->schedule);
    serialize_bytes(serializer, optim->settings, model->parameters.count * sizeof *optim->settings);
    optim->settings_changed = true;
    for (size_t i = 0; i < model->parameters.count; i++)
        SERIALIZE_VALUE(serializer, model_leaf(model, i)->frozen);
    if (has_average && !optim->slabs[0].ema) {
        const struct update_rule rule = optim->rule;
        clamp_optim_set_ema(optim, 0.5); /* only for its memory */
        optim->rule = rule;
    }
}

static void transfer_numbers(struct serializer *serializer, void *user)
{
    clamp_trainer *trainer = user;
    clamp_scaler *scaler = trainer->scaler;
    struct random_state random = trainer->ctx->random;
    SERIALIZE_VALUE(serializer, random);
    replica_set_random(trainer, random);
    SERIALIZE_VALUE(serializer, trainer->stats);
    SERIALIZE_VALUE(serializer, trainer->accumulated_batches);
    SERIALIZE_VALUE(serializer, trainer->share_unit);
    SERIALIZE_VALUE(serializer, trainer->accumulated_weight);
    SERIALIZE_VALUE(serializer, scaler->reports_started);
    scaler->reports_read = scaler->reports_started;
    SERIALIZE_VALUE(serializer, scaler->skipped);
    SERIALIZE_VALUE(serializer, scaler->skips_in_row);
    SERIALIZE_VALUE(serializer, scaler->bad_losses_in_row);
    transfer_optimizer(serializer, trainer->optim);
    transfer_policy(serializer);
}

static void copy_tensor(clamp_ranks *ranks, void *chunk, const clamp_tensor *flat)
{
    if (!flat)
        return;
    int64_t element = (int64_t)clamp_dtype_size(flat->dtype);
    int64_t start = flat->storage->start * element, end = start + tensor_count(flat) * element;
    for (int64_t at = start; at < end; at += CHUNK_BYTES) {
        size_t bytes = (size_t)min64(CHUNK_BYTES, end - at);
        if (ranks->hook.rank == 0)
            queue_read(ranks->ctx, flat->storage->buffer, (size_t)at, chunk, bytes);
        ranks_broadcast(ranks, chunk, bytes, 0);
        if (ranks->hook.rank != 0)
            queue_write(ranks->ctx, flat->storage->buffer, (size_t)at, chunk, bytes);
    }
}

static void copy_tensors(const clamp_trainer *trainer, void *chunk)
{
    const clamp_optim *optim = trainer->optim;
    const clamp_model *model = optim->model;
    const clamp_tensor *const singles[] = {model->statistics,       model->rollback,
                                           optim->parameter_states, optim->state,
                                           optim->verdict,          trainer->scaler->state};
    for (size_t i = 0; i < COUNT_OF(singles); i++)
        copy_tensor(trainer->opts.ranks, chunk, singles[i]);
    for (size_t slab = 0; slab < model->slab_count; slab++) {
        const struct optim_slab *own = &optim->slabs[slab];
        const clamp_tensor *const flats[] = {model->slabs[slab].weights, model->slabs[slab].compute,
                                             own->first, own->second, own->ema};
        for (size_t i = 0; i < COUNT_OF(flats); i++)
            copy_tensor(trainer->opts.ranks, chunk, flats[i]);
    }
}

bool replica_take_state(clamp_trainer *trainer)
{
    clamp_ranks *ranks = trainer->opts.ranks;
    void *chunk = host_alloc(trainer->ctx, CHUNK_BYTES, 1);
    scaler_catch_up(trainer->scaler);
    average_follow_weights(trainer->optim);
    if (broadcast_serialized(ranks, 0, transfer_numbers, trainer)) {
        copy_tensors(trainer, chunk);
        if (ranks->hook.rank != 0)
            optim_end_step(trainer->optim, GRAD_NONE);
    }
    free(chunk);
    trainer->replica->needs_state = !ranks_barrier(ranks);
    return !trainer->replica->needs_state;
}
