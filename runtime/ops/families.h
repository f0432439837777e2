/* Every family lists its ops, ending with NULL, so that the policy can be read and set by name. */
#ifndef OPS_FAMILIES_H
#define OPS_FAMILIES_H

#include "autograd/op.h"

/* clang-format off */
#define OP_FAMILIES(FAMILY) \
    FAMILY(arithmetic) \
    FAMILY(attention) \
    FAMILY(batch_norm) \
    FAMILY(conv) \
    FAMILY(conv_transpose) \
    FAMILY(convert) \
    FAMILY(cross_entropy) \
    FAMILY(cumsum) \
    FAMILY(dropout) \
    FAMILY(index) \
    FAMILY(integer) \
    FAMILY(join) \
    FAMILY(loss) \
    FAMILY(matmul) \
    FAMILY(norm) \
    FAMILY(normalize) \
    FAMILY(pool) \
    FAMILY(rotary) \
    FAMILY(select) \
    FAMILY(sum) \
    FAMILY(scatter) \
    FAMILY(shape) \
    FAMILY(softmax) \
    FAMILY(statistics) \
    FAMILY(unfold)
/* clang-format on */

#define DECLARE_FAMILY(family) extern const struct op *const family##_ops[];
OP_FAMILIES(DECLARE_FAMILY)

#endif
