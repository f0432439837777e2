/* Undoing what a forward pass did to state such as running statistics. */
#ifndef AUTOGRAD_JOURNAL_H
#define AUTOGRAD_JOURNAL_H

#include "autograd/op.h"

/* While the autograd state points to one, op_may_update saves here what is about to change. */
struct journal {
    struct saved_state {
        clamp_tensor *tensor, *copy;
    } * items;
    size_t count, capacity;
};

/* Both leave it empty. */
void journal_undo(struct journal *journal);
void journal_forget(struct journal *journal);

#endif
