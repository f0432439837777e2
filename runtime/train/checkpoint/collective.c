/* Saving and loading for any number of ranks: rank 0 has the file. */
#include "train/checkpoint/checkpoint.h"
#include "train/distributed/replica.h"

/* The trainer, if the call is collective. It reads the options even after an error. A call that is
 * misplaced is left to fail on this rank. */
static clamp_trainer *with_ranks(const clamp_context *ctx, const clamp_checkpoint_opts *opts)
{
    clamp_checkpoint_opts own = {CLAMP_CHECKPOINT_DEFAULTS};
    options_copy(NULL, __func__, &own, opts);
    clamp_trainer *trainer = own.trainer;
    return trainer && trainer->replica && trainer->ctx == ctx && !trainer->in_step ? trainer : NULL;
}

/* The file has one gradient for each parameter, so rank 0 takes over the others' terms. */
static bool collect_gradients(clamp_trainer *trainer)
{
    if (trainer->accumulated_batches > 0 && replica_sum_gradients(trainer, CLAMP_F32) &&
        clamp_ranks_index(trainer->opts.ranks) != 0)
        optim_end_step(trainer->optim, GRAD_NONE);
    return clamp_ok(trainer->ctx);
}

bool clamp_checkpoint_save(clamp_context *ctx, const char *path, const clamp_checkpoint_opts *opts)
{
    clamp_trainer *trainer = with_ranks(ctx, opts);
    if (!trainer)
        return checkpoint_write(ctx, path, opts);
    if (replica_open_call(trainer, CALL_SAVE, 1) && collect_gradients(trainer) &&
        scaler_catch_up(trainer->scaler) && clamp_ranks_index(trainer->opts.ranks) == 0)
        checkpoint_write(ctx, path, opts);
    return ranks_barrier(trainer->opts.ranks);
}

static void transfer_positions(struct serializer *serializer, void *user)
{
    const clamp_checkpoint_opts *opts = user;
    int count = opts->position_count;
    SERIALIZE_VALUE(serializer, count);
    if (count != opts->position_count || (count > 0 && !opts->positions))
        fail(serializer->ctx, CLAMP_ERROR_ARGUMENT,
             "clamp_checkpoint_load: every rank must give the %d positions that rank 0 does",
             count);
    for (int i = 0; i < count && clamp_ok(serializer->ctx); i++)
        SERIALIZE_VALUE(serializer, opts->positions[i].value);
}

bool clamp_checkpoint_load(clamp_context *ctx, const char *path, const clamp_checkpoint_opts *opts)
{
    clamp_trainer *trainer = with_ranks(ctx, opts);
    if (!trainer)
        return checkpoint_read(ctx, path, opts);
    clamp_ranks *ranks = trainer->opts.ranks;
    clamp_checkpoint_opts own = {CLAMP_CHECKPOINT_DEFAULTS};
    options_read(ctx, "clamp_checkpoint_load", &own, opts);
    if (replica_open_call(trainer, CALL_LOAD, 1) && clamp_ranks_index(ranks) == 0)
        checkpoint_read(ctx, path, opts);
    if (ranks_barrier(ranks) && replica_take_state(trainer))
        broadcast_serialized(ranks, 0, transfer_positions, &own);
    return ranks_barrier(ranks);
}
