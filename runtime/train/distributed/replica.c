/* The handshake that opens each of a trainer's collective calls. */
#include "train/distributed/replica.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

struct handshake {
    uint64_t model, settings, progress; /* digests */
    int64_t parameters, values;
    struct random_state random;
    double share;
    int64_t needs_state, interrupted;
};
_Static_assert(sizeof(struct handshake) <= PAYLOAD_BYTES, "it must fit a header");

static void mix_word(uint64_t *digest, uint64_t word)
{
    *digest = (*digest ^ word) * 0x9e3779b97f4a7c15u;
    *digest ^= *digest >> 32;
}

static void mix(uint64_t *digest, const void *data, size_t size)
{
    mix_word(digest, hash_bytes(data, size));
}

/* For values with no padding. */
#define MIX(digest, value) mix(digest, &(value), sizeof(value))

static void describe_entries(struct handshake *own, const struct entry_list *entries)
{
    for (size_t i = 0; i < entries->count; i++) {
        const clamp_tensor *tensor = entries->items[i].tensor;
        const char *name = entries->items[i].name;
        mix(&own->model, name, strlen(name));
        mix(&own->model, tensor->shape.dims, (size_t)tensor->shape.rank * sizeof(int64_t));
        mix_word(&own->model, tensor->node && tensor->node->frozen);
        own->parameters++;
        own->values += tensor_count(tensor);
    }
}

static uint64_t digest_settings(const clamp_trainer *trainer)
{
    const clamp_trainer_opts *opts = &trainer->opts;
    const clamp_optim *optim = trainer->optim;
    const int64_t choices[] = {opts->precision,     opts->level,       opts->on_overflow,
                               opts->accumulate,    opts->max_replays, opts->bucket_bytes,
                               opts->wire,          opts->check_every, optim->model->precision,
                               optim->model->level, optim->has_average};
    uint64_t digest = 0;
    for (size_t i = 0; i < COUNT_OF(choices); i++)
        mix_word(&digest, (uint64_t)choices[i]);
    MIX(&digest, opts->clip_norm);
    MIX(&digest, opts->clip_value);
    MIX(&digest, optim->lr);
    MIX(&digest, optim->rule);
    MIX(&digest, optim->schedule);
    MIX(&digest, trainer->scaler->rules);
    for (size_t i = 0; i < optim->model->parameters.count; i++) {
        MIX(&digest, optim->settings[i].lr_scale);
        MIX(&digest, optim->settings[i].weight_decay);
    }
    return digest;
}

static uint64_t digest_progress(const clamp_trainer *trainer)
{
    struct rules *rules = &autograd_state(trainer->ctx)->rules;
    const struct rule *rule;
    uint64_t digest = 0;
    MIX(&digest, trainer->stats.steps);
    MIX(&digest, trainer->accumulated_batches);
    for (size_t i = 0; (rule = rules_at(rules, i)); i++) {
        const char *name = name_string(trainer->ctx, rule->name);
        mix(&digest, name, strlen(name));
        MIX(&digest, rule->rule);
        MIX(&digest, rule->healed);
    }
    return digest;
}

static struct handshake describe(const clamp_trainer *trainer, double share)
{
    struct handshake own = {.settings = digest_settings(trainer),
                            .progress = digest_progress(trainer),
                            .random = trainer->ctx->random,
                            .share = share,
                            .needs_state = trainer->replica->needs_state,
                            .interrupted = trainer->interrupted};
    describe_entries(&own, &trainer->optim->model->parameters);
    describe_entries(&own, &trainer->optim->model->buffers);
    return own;
}

static void compare(clamp_context *ctx, const struct handshake *first,
                    const struct handshake *other, int rank)
{
    if (other->model != first->model)
        fail(ctx, CLAMP_ERROR_ARGUMENT,
             "ranks 0 and %d have different models: %lld tensors with %lld values, and %lld with "
             "%lld. Names, shapes, their order and what is frozen must all match",
             rank, (long long)first->parameters, (long long)first->values,
             (long long)other->parameters, (long long)other->values);
    if (other->settings != first->settings)
        fail(ctx, CLAMP_ERROR_ARGUMENT,
             "ranks 0 and %d have different settings. Those of the trainer, scaler and optimizer "
             "must match, the learning rate, schedule and groups included",
             rank);
}

void replica_set_random(clamp_trainer *trainer, struct random_state common)
{
    uint64_t offset = (uint64_t)trainer->opts.ranks->hook.rank * 0x9e3779b97f4a7c15u;
    trainer->replica->common_seed = common.seed;
    trainer->ctx->random = (struct random_state){common.seed ^ offset, common.draws};
}

/* Rank 0's answers, with the total of the shares, the most draws, and each flag if any rank has it.
 */
static struct handshake combine_handshakes(const clamp_ranks *ranks)
{
    struct handshake all, other;
    int ahead = 0;
    ranks_read_payload(ranks, 0, &all, sizeof all);
    for (int rank = 1; rank < ranks->hook.count; rank++) {
        ranks_read_payload(ranks, rank, &other, sizeof other);
        compare(ranks->ctx, &all, &other, rank);
        if (other.progress != all.progress)
            ahead = rank;
        if (other.random.draws > all.random.draws)
            all.random.draws = other.random.draws;
        all.share += other.share;
        all.needs_state |= other.needs_state;
        all.interrupted |= other.interrupted;
    }
    if (ahead && !all.needs_state && !all.interrupted)
        fail(ranks->ctx, CLAMP_ERROR_ORDER,
             "ranks 0 and %d have different precision rules, or are stepping different trainers. "
             "Change a rule on every rank",
             ahead);
    return all;
}

bool replica_open_call(clamp_trainer *trainer, enum ranks_call call, double share)
{
    clamp_ranks *ranks = trainer->opts.ranks;
    if (!ranks)
        return clamp_ok(trainer->ctx);
    optim_prepare_slabs(trainer->optim, NULL);
    buckets_make_room(&trainer->replica->buckets);
    const struct handshake own = describe(trainer, share);
    if (!ranks_open_call(ranks, call, &own, sizeof own))
        return false;
    const struct handshake all = combine_handshakes(ranks);
    if (!(all.share > 0 && isfinite(all.share)))
        fail(trainer->ctx, CLAMP_ERROR_ARGUMENT,
             "the ranks' shares of the batch add up to %g. At least one rank needs an example",
             all.share);
    if (!clamp_ok(trainer->ctx))
        return false;

    trainer->replica->total_share = all.share;
    trainer->replica->weight = share / all.share;
    replica_set_random(trainer, all.random);
    if (all.interrupted)
        trainer_drop_accumulated_batches(trainer);
    /* An error can stop one rank just before an update that the others make. */
    if (all.needs_state || all.interrupted)
        replica_take_state(trainer);
    return clamp_ok(trainer->ctx);
}

static void make_replica(clamp_trainer *trainer)
{
    clamp_model *model = trainer->optim->model;
    struct replica *replica = trainer->replica = host_alloc(trainer->ctx, 1, sizeof *replica);
    if (!replica)
        return;
    replica->needs_state = true;
    statistics_open(&replica->statistics, model);
    buckets_open(&replica->buckets, trainer->opts.ranks, model, trainer->opts.bucket_bytes);
}

bool replica_join(clamp_ranks *ranks, clamp_trainer *trainer)
{
    if (!ranks)
        return true;
    if (trainer)
        make_replica(trainer);
    if (!trainer || !trainer->replica) {
        fail(ranks->ctx, CLAMP_ERROR_ARGUMENT,
             "clamp_trainer_new: the optimizer is NULL, or not of the ranks' context");
        return ranks_open_call(ranks, CALL_TRAINER, NULL, 0);
    }
    replica_open_call(trainer, CALL_TRAINER, 1);
    /* The program may yet load weights or set a moving average. */
    trainer->replica->needs_state = true;
    return ranks_barrier(ranks);
}

void replica_free(struct replica *replica)
{
    if (!replica)
        return;
    buckets_close(&replica->buckets);
    statistics_close(&replica->statistics);
    free(replica);
}
