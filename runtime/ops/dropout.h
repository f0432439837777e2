/* Dropout for ops and layers to build on. */
#ifndef OPS_DROPOUT_H
#define OPS_DROPOUT_H

#include "tensor/generate.h"

#include "lib/dropout_mask.h"

/* Fails, naming `function`, unless p is from 0 to 1. */
bool dropout_check(clamp_context *ctx, const char *function, double p);

/* Checks p and takes the context's next random numbers. A p of 0 takes none, and in evaluation
 * every p counts as 0. */
struct dropout_mask dropout_draw(clamp_context *ctx, const char *function, double p);

#endif
