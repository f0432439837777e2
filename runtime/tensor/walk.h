/* Walking several tensors of any strides in step: the host's side of cl/lib/layout.h and
 * cl/lib/matrices.h. */
#ifndef TENSOR_WALK_H
#define TENSOR_WALK_H

#include "tensor/tensor.h"

#include "lib/layout.h"
#include "lib/matrices.h"

/* Operands broadcast to `shape`; NULL ones are skipped. */
struct layout layout_of(const clamp_context *ctx, struct shape shape,
                        const clamp_tensor *const operands[LAYOUT_OPERANDS]);
#define LAYOUT_OF(ctx, shape, ...)                                                                 \
    layout_of(ctx, shape, (const clamp_tensor *[LAYOUT_OPERANDS]){__VA_ARGS__})

/* Of a tensor with two axes or more. NULL gives zeros. */
struct matrices matrices_of(const clamp_tensor *tensor);

static inline struct grid grid_for(const struct layout *layout)
{
    return grid_items((int64_t)layout->rows * layout->spans_per_row);
}

#endif
