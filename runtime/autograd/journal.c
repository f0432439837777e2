#include "autograd/journal.h"

#include "autograd/state.h"

#include <stdlib.h>

static void save(struct journal *journal, const clamp_tensor *tensor)
{
    if (RESERVE(tensor->ctx, journal->items, journal->capacity, journal->count + 1))
        journal->items[journal->count++] = (struct saved_state){
            object_ref(tensor_alias(tensor)), object_ref(tensor_clone(tensor, tensor->dtype))};
}

static void prepare_write(struct journal *journal, clamp_tensor *tensor)
{
    if (journal && !tensors_may_overlap(tensor, journal->statistics)) {
        save(journal, tensor);
    } else if (journal && !journal->has_statistics) {
        save(journal, journal->statistics);
        journal->has_statistics = true;
    }
    tensor_count_write(tensor);
}

static struct running_update defer(struct batch_moments *list, struct moments moments)
{
    clamp_context *ctx = moments.running_mean->ctx;
    int64_t channels = tensor_count(moments.running_mean);
    clamp_tensor *batch = tensor_zeros(ctx, CLAMP_F32, SHAPE(2, channels));
    if (!clamp_ok(ctx) || !RESERVE(ctx, list->items, list->capacity, list->count + 1))
        return (struct running_update){0};
    moments.running_mean = object_ref(tensor_alias(moments.running_mean));
    moments.running_variance = object_ref(tensor_alias(moments.running_variance));
    moments.batch = object_ref(batch);
    list->items[list->count++] = moments;

    clamp_tensor *variance = tensor_within(batch, channels, SHAPE(channels));
    tensor_fill(variance, -1);
    return (struct running_update){tensor_within(batch, 0, SHAPE(channels)), variance, 1, 1};
}

struct running_update op_running_update(const struct op_call *call, clamp_tensor *mean,
                                        clamp_tensor *variance, double momentum, double count)
{
    const struct pass *pass = &autograd_state(call->ctx)->pass;
    if (!mean || !clamp_ok(call->ctx) || pass->is_rerun)
        return (struct running_update){0};
    if (pass->moments && tensors_may_overlap(mean, pass->moments->statistics) &&
        tensors_may_overlap(variance, pass->moments->statistics))
        return defer(pass->moments, (struct moments){mean, variance, NULL, momentum, count});
    prepare_write(pass->journal, mean);
    prepare_write(pass->journal, variance);
    return (struct running_update){mean, variance, momentum, count > 1 ? count / (count - 1) : 1};
}

void batch_moments_free(struct batch_moments *moments)
{
    for (size_t i = 0; i < moments->count; i++) {
        object_unref(moments->items[i].running_mean);
        object_unref(moments->items[i].running_variance);
        object_unref(moments->items[i].batch);
    }
    free(moments->items);
}

void journal_undo(struct journal *journal)
{
    for (size_t i = journal->count; i-- > 0;)
        tensor_copy(journal->items[i].tensor, journal->items[i].copy);
    journal_forget(journal);
}

void journal_forget(struct journal *journal)
{
    for (size_t i = 0; i < journal->count; i++) {
        object_unref(journal->items[i].tensor);
        object_unref(journal->items[i].copy);
    }
    free(journal->items);
    *journal = (struct journal){.statistics = journal->statistics};
}
