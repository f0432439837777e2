/* The first of a step's two passes over memory: are the gradients finite, and what is their norm?
 * It knows only flat buffers and tables of blocks, so its launches do not grow with the tensors. */
#ifndef AMP_CHECK_H
#define AMP_CHECK_H

#include "amp/scaler.h"

/* norms[its number] = the norm of each block of `grads`, of any float type; 0 if its parameter is
 * not active. `blocks` holds struct block and `settings` struct parameter_settings. If both are
 * NULL, the blocks cover all of `grads`, which is contiguous. */
void check_blocks(clamp_tensor *norms, const clamp_tensor *grads, const clamp_tensor *blocks,
                  const clamp_tensor *settings);

/* Turns all blocks' norms into a struct verdict, and tells the scaler if there is one. The
 * gradients are the sum of `batches` batches. max_norm may be infinite. */
void check_judge(clamp_tensor *verdict, clamp_scaler *scaler, const clamp_tensor *norms,
                 double batches, double max_norm);

#endif
