/* Dropout. */
#ifndef CLAMP_OPS_DROPOUT_H
#define CLAMP_OPS_DROPOUT_H

#include <clamp/base.h>

CLAMP_BEGIN_DECLS

/* Multiplies each element by 0 with probability p, and otherwise by 1 / (1 - p); so a dropped NaN
 * or infinity gives NaN. The mask follows from the context's seed and the element's row-major
 * index, and is the same in every type and on every device. A p of 0 uses no random numbers.
 * Inside clamp_eval_begin every p counts as 0. */
CLAMP_API clamp_tensor *clamp_dropout(clamp_tensor *x, double p);

CLAMP_END_DECLS

#endif
