/* A storage may know that it is a `rounded` copy of another, its `source`, laid out alike. While
 * the tape keeps the source, and nothing else holds the copy, the copy gives up its buffer and
 * holds a reference to the source. So backward keeps no value in two types. */
#ifndef TENSOR_ROUNDED_H
#define TENSOR_ROUNDED_H

#include "tensor/tensor.h"

/* Both are all of their storages. Does nothing once the context has failed. */
void tensor_note_rounded(const clamp_tensor *copy, const clamp_tensor *source);

/* Undoes that, for a storage that is being destroyed or whose buffer is to come from elsewhere. */
void storage_forget_rounding(struct storage *storage);

/* Accepts NULL, and a storage that is no copy. */
void storage_drop_if_redundant(struct storage *copy);

/* Gives a copy its buffer again, if need be, until the current scope ends. */
void tensor_round_again(const clamp_tensor *copy);

#endif
