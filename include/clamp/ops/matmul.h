/* Matrix products. They accumulate in fp32 and round once, whatever the types. */
#ifndef CLAMP_OPS_MATMUL_H
#define CLAMP_OPS_MATMUL_H

#include <clamp/base.h>

CLAMP_BEGIN_DECLS

/* [batch..., n, k] @ [batch..., k, m]. Batch axes broadcast, and a vector counts as one row on the
 * left or one column on the right. Transposed views cost nothing extra. */
CLAMP_API clamp_tensor *clamp_matmul(clamp_tensor *a, clamp_tensor *b);

/* x @ weight^T + bias, for x [..., in], weight [out, in] and bias [out] or NULL. */
CLAMP_API clamp_tensor *clamp_linear(clamp_tensor *x, clamp_tensor *weight, clamp_tensor *bias);

CLAMP_END_DECLS

#endif
