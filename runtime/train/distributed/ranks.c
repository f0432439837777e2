#include "train/distributed/ranks.h"

#include "autograd/state.h"

#include <stdlib.h>
#include <string.h>

static const char *const call_names[] = {
    [CALL_JOIN] = "clamp_ranks_new",       [CALL_TRAINER] = "clamp_trainer_new",
    [CALL_STEP] = "clamp_trainer_step",    [CALL_FLUSH] = "clamp_trainer_flush",
    [CALL_SAVE] = "clamp_checkpoint_save", [CALL_LOAD] = "clamp_checkpoint_load",
    [CALL_SUM] = "clamp_ranks_sum",        [CALL_LEAVE] = "clamp_close",
};

static const char *call_name(int call)
{
    return (size_t)call < COUNT_OF(call_names) ? call_names[call] : "another version of libclamp";
}

static void check_transport(clamp_ranks *ranks, const char *problem)
{
    if (!problem)
        return;
    ranks->ended = ranks->failed = true;
    if (ranks->call != CALL_LEAVE)
        fail(ranks->ctx, CLAMP_ERROR_DEVICE, "%s: rank %d cannot reach the others: %.1000s",
             call_name(ranks->call), ranks->hook.rank, problem);
}

void ranks_sum(clamp_ranks *ranks, float *values, size_t count, clamp_dtype wire)
{
    if (ranks->failed || count == 0)
        return;
    ranks->bytes_summed += count * clamp_dtype_size(wire);
    check_transport(ranks, ranks->hook.sum(ranks->hook.user, values, count, wire));
}

void ranks_broadcast(clamp_ranks *ranks, void *data, size_t bytes, int from)
{
    if (!ranks->failed && bytes > 0)
        check_transport(ranks, ranks->hook.broadcast(ranks->hook.user, data, bytes, from));
}

static void receive_error(clamp_ranks *ranks, int from)
{
    struct text message = {0};
    text_add(&message, "%s", ranks->ctx ? ranks->ctx->message.chars : clamp_error_message(NULL));
    ranks_broadcast(ranks, message.chars, sizeof message.chars, from);
    if (ranks->call != CALL_LEAVE)
        fail(ranks->ctx, (clamp_status)ranks->headers[from].status, "rank %d: %.4000s", from,
             message.chars);
}

static void check_headers(clamp_ranks *ranks)
{
    int in_error = -1, elsewhere = -1;
    for (int rank = ranks->hook.count - 1; rank >= 0; rank--) {
        const struct header *header = &ranks->headers[rank];
        in_error = header->status != CLAMP_OK ? rank : in_error;
        elsewhere = header->call != ranks->headers[0].call ? rank : elsewhere;
        ranks->ended |= header->call == CALL_LEAVE;
    }
    if (in_error >= 0)
        receive_error(ranks, in_error);
    else if (elsewhere >= 0 && ranks->call != CALL_LEAVE)
        fail(
            ranks->ctx, CLAMP_ERROR_ORDER,
            "rank %d is in %s while rank 0 is in %s. Every rank must make the same calls: give one "
            "that has run out of data a share of 0",
            elsewhere, call_name(ranks->headers[elsewhere].call),
            call_name(ranks->headers[0].call));
    ranks->failed |= in_error >= 0 || elsewhere >= 0;
}

bool ranks_allgather(clamp_ranks *ranks, const void *own, size_t size)
{
    if (ranks->failed)
        return false;
    struct header header = {(int)ranks->call, (int)clamp_error(ranks->ctx)};
    if (own)
        memcpy(header.payload, own, size);
    check_transport(ranks,
                    ranks->hook.gather(ranks->hook.user, &header, ranks->headers, sizeof header));
    if (!ranks->failed)
        check_headers(ranks);
    return !ranks->failed;
}

bool ranks_open_call(clamp_ranks *ranks, enum ranks_call call, const void *own, size_t size)
{
    ranks->call = call;
    ranks->failed = ranks->ended;
    if (ranks->ended && call != CALL_LEAVE)
        return fail(ranks->ctx, CLAMP_ERROR_ORDER, "%s: a rank has left, so the run is over",
                    call_name(call));
    return ranks_allgather(ranks, own, size);
}

bool ranks_barrier(clamp_ranks *ranks)
{
    return !ranks || ranks_allgather(ranks, NULL, 0);
}

void ranks_read_payload(const clamp_ranks *ranks, int rank, void *to, size_t size)
{
    memcpy(to, ranks->headers[rank].payload, size);
}

float ranks_least(clamp_ranks *ranks, float value)
{
    if (ranks && !ranks_allgather(ranks, &value, sizeof value))
        return 0;
    for (int rank = 0; ranks && rank < ranks->hook.count; rank++) {
        float other;
        ranks_read_payload(ranks, rank, &other, sizeof other);
        value = other < value ? other : value;
    }
    return value;
}

static void destroy_ranks(void *self)
{
    clamp_ranks *ranks = self;
    ranks_open_call(ranks, CALL_LEAVE, NULL, 0);
    if (ranks->hook.release)
        ranks->hook.release(ranks->hook.user);
    free(ranks);
}

static bool read_hook(clamp_context *ctx, clamp_collective *hook, const clamp_collective *given)
{
    if (!options_copy(ctx, "clamp_ranks_new", hook, given))
        return false;
    if (!hook->gather || !hook->broadcast || !hook->sum)
        return fail(ctx, CLAMP_ERROR_ARGUMENT,
                    "clamp_ranks_new: the hook needs gather, broadcast and sum. Make it with "
                    "CLAMP_COLLECTIVE_OPTS");
    return (hook->rank >= 0 && hook->rank < hook->count) ||
           fail(ctx, CLAMP_ERROR_ARGUMENT, "clamp_ranks_new: there is no rank %d among %d",
                hook->rank, hook->count);
}

/* Each rank updates its own copy of the weights, with its device's arithmetic. */
static bool join(clamp_ranks *ranks)
{
    const clamp_device_info *info = clamp_context_device(ranks->ctx);
    struct text device = {0};
    if (info)
        text_add(&device, "%s %s %s", info->name, info->driver, clamp_version());
    uint64_t digest = hash_bytes(device.chars, device.length);
    if (!ranks_open_call(ranks, CALL_JOIN, &digest, sizeof digest))
        return false;
    for (int rank = 1; rank < ranks->hook.count; rank++) {
        if (ranks->headers[rank].payload[0] != ranks->headers[0].payload[0]) {
            log_message(ranks->ctx, CLAMP_LOG_WARNING,
                        "ranks 0 and %d differ in their device, its driver or libclamp's version, "
                        "so their weights may drift apart by rounding",
                        rank);
            break;
        }
    }
    return true;
}

clamp_ranks *clamp_ranks_new(clamp_context *ctx, const clamp_collective *given)
{
    clamp_collective hook = {CLAMP_COLLECTIVE_DEFAULTS};
    clamp_ranks *ranks = NULL;
    if (read_hook(ctx, &hook, given))
        ranks = calloc(1, sizeof *ranks + (size_t)hook.count * sizeof(struct header));
    if (!ranks) {
        fail(ctx, CLAMP_ERROR_MEMORY, "the host is out of memory for %d ranks", hook.count);
        if (hook.release)
            hook.release(hook.user);
        return NULL;
    }
    *ranks = (clamp_ranks){.object = {1, destroy_ranks}, .ctx = ctx, .hook = hook};
    if (!join(ranks)) {
        ranks->ended = true;
        object_unref(ranks);
        return NULL;
    }
    handle_open(&ranks->handle, ctx, ranks);
    return ranks;
}

void clamp_ranks_free(clamp_ranks **ranks)
{
    if (ranks && *ranks) {
        handle_close(&(*ranks)->handle);
        *ranks = NULL;
    }
}

int clamp_ranks_index(const clamp_ranks *ranks)
{
    return ranks ? ranks->hook.rank : 0;
}

int clamp_ranks_count(const clamp_ranks *ranks)
{
    return ranks ? ranks->hook.count : 1;
}

uint64_t clamp_ranks_bytes_summed(const clamp_ranks *ranks)
{
    return ranks ? ranks->bytes_summed : 0;
}

static bool sum_one_payload(clamp_ranks *ranks, double *values, size_t count)
{
    double terms[PAYLOAD_BYTES / sizeof(double)];
    if (!ranks_allgather(ranks, values, count * sizeof *values))
        return false;
    memset(values, 0, count * sizeof *values);
    for (int rank = 0; rank < ranks->hook.count; rank++) {
        ranks_read_payload(ranks, rank, terms, sizeof terms);
        for (size_t i = 0; i < count; i++)
            values[i] += terms[i];
    }
    return true;
}

bool clamp_ranks_sum(clamp_ranks *ranks, double *values, int count)
{
    if (!ranks)
        return true;
    const struct autograd *state = autograd_state(ranks->ctx);
    if (state && state->pass.trained)
        return fail(ranks->ctx, CLAMP_ERROR_ORDER,
                    "clamp_ranks_sum cannot be called from the loss callback");
    if (count < 0 || (count > 0 && !values))
        fail(ranks->ctx, CLAMP_ERROR_ARGUMENT, "clamp_ranks_sum: there must be `count` values");
    if (!ranks_open_call(ranks, CALL_SUM, &count, sizeof count) || !values)
        count = 0;
    for (int rank = 1; rank < ranks->hook.count && !ranks->failed; rank++)
        if (ranks->headers[rank].payload[0] != ranks->headers[0].payload[0])
            return fail(ranks->ctx, CLAMP_ERROR_ARGUMENT,
                        "clamp_ranks_sum: ranks 0 and %d give different counts", rank);
    const int64_t most = PAYLOAD_BYTES / sizeof(double);
    for (int64_t done = 0; done < count; done += most)
        sum_one_payload(ranks, values + done, (size_t)min64(most, count - done));
    return !ranks->failed;
}
