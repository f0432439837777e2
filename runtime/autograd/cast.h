/* Giving an op its inputs in the right types, and keeping no value for backward in two. */
#ifndef AUTOGRAD_CAST_H
#define AUTOGRAD_CAST_H

#include "autograd/tape.h"

/* What the call computes with in place of its input i, which may be NULL. */
clamp_tensor *cast_input(const struct op_call *call, int i, clamp_tensor *input);

/* Where the tape has both one of the node's values and a rounded copy of it, frees the copy's
 * memory. Accepts NULL. */
void keep_values_once(const struct node *node);

/* Makes such copies again, for the node's backward. */
void round_values_again(const struct node *node);

#endif
