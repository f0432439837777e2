/* Softmax along one axis. A line that holds NaN or +infinity gives NaN throughout. */
#ifndef CLAMP_OPS_SOFTMAX_H
#define CLAMP_OPS_SOFTMAX_H

#include <clamp/base.h>

CLAMP_BEGIN_DECLS

/* A line that is all -infinity, as when a mask hides every entry, gives zeros and zero gradients.
 */
CLAMP_API clamp_tensor *clamp_softmax(clamp_tensor *x, int axis);

/* A line that is all -infinity stays so, and has zero gradients. */
CLAMP_API clamp_tensor *clamp_log_softmax(clamp_tensor *x, int axis);

CLAMP_END_DECLS

#endif
