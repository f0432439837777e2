#include "autograd/journal.h"

#include "autograd/state.h"

#include <stdlib.h>

bool op_may_update(const struct op_call *call, clamp_tensor *tensor)
{
    const struct autograd *state = autograd_state(call->ctx);
    if (!clamp_ok(call->ctx) || state->modes.recomputing || state->experiment.running)
        return false;
    struct journal *journal = state->journal;
    if (journal && RESERVE(call->ctx, journal->items, journal->capacity, journal->count + 1))
        journal->items[journal->count++] = (struct saved_state){
            object_ref(tensor_alias(tensor)), object_ref(tensor_clone(tensor, tensor->dtype))};
    tensor_count_write(tensor);
    return true;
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
    *journal = (struct journal){0};
}
