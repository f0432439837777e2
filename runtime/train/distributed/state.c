/* Copying the state of a run from rank 0 to the others. */
#include "device/queue.h"
#include "train/distributed/replica.h"

#include <stdlib.h>

enum { CHUNK_BYTES = 4 << 20 };

static void pass_policy(struct parcel *parcel)
{
    struct autograd *state = autograd_state(parcel->ctx);
    size_t count = state ? state->change_count : 0;
    PARCEL_VALUE(parcel, count);
    if (state && !parcel->packing)
        state->change_count = 0;
    for (size_t i = 0; state && i < count && clamp_ok(parcel->ctx); i++) {
        struct rule_change change = parcel->packing ? state->changes[i] : (struct rule_change){0};
        const char *name = name_string(parcel->ctx, change.name);
        parcel_name(parcel, &name);
        PARCEL_VALUE(parcel, change.for_sites);
        PARCEL_VALUE(parcel, change.rule);
        if (!parcel->packing)
            policy_change(parcel->ctx, name, change.for_sites, change.rule);
    }
}

/* Settings too, as a checkpoint can bring its own. */
static void pass_optimizer(struct parcel *parcel, clamp_optim *optim)
{
    const clamp_model *model = optim->model;
    bool has_average = optim->slabs[0].ema;
    PARCEL_VALUE(parcel, has_average);
    PARCEL_VALUE(parcel, optim->lr);
    PARCEL_VALUE(parcel, optim->rule);
    PARCEL_VALUE(parcel, optim->schedule);
    parcel_bytes(parcel, optim->settings, model->parameters.count * sizeof *optim->settings);
    optim->settings_changed = true;
    if (has_average && !optim->slabs[0].ema) {
        const struct update_rule rule = optim->rule;
        clamp_optim_set_ema(optim, 0.5); /* only for its memory */
        optim->rule = rule;
    }
}

static void pass_numbers(struct parcel *parcel, void *user)
{
    clamp_trainer *trainer = user;
    clamp_scaler *scaler = trainer->scaler;
    struct random_state random = trainer->ctx->random;
    PARCEL_VALUE(parcel, random);
    replica_set_random(trainer, random);
    PARCEL_VALUE(parcel, trainer->stats);
    PARCEL_VALUE(parcel, trainer->batches_in_hand);
    PARCEL_VALUE(parcel, scaler->reports_started);
    scaler->reports_read = scaler->reports_started;
    PARCEL_VALUE(parcel, scaler->skipped);
    PARCEL_VALUE(parcel, scaler->skips_in_row);
    PARCEL_VALUE(parcel, scaler->bad_losses_in_row);
    pass_optimizer(parcel, trainer->optim);
    pass_policy(parcel);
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
    const clamp_tensor *const singles[] = {model->statistics,       model->committed,
                                           optim->parameter_states, optim->state,
                                           optim->verdict,          trainer->scaler->state};
    for (size_t i = 0; i < COUNT_OF(singles); i++)
        copy_tensor(trainer->opts.ranks, chunk, singles[i]);
    for (size_t slab = 0; slab < model->slab_count; slab++) {
        const struct optim_slab *own = &optim->slabs[slab];
        const clamp_tensor *const flats[] = {model->slabs[slab].weights, model->slabs[slab].low,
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
    if (parcel_send(ranks, 0, pass_numbers, trainer)) {
        copy_tensors(trainer, chunk);
        if (ranks->hook.rank != 0)
            optim_end_step(trainer->optim, GRAD_NONE);
    }
    free(chunk);
    trainer->replica->needs_state = !ranks_all_ok(ranks);
    return !trainer->replica->needs_state;
}
