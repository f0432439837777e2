/* The ways to pool: see device/method.h. All keep the same `argmax`, so each pass chooses its own.
 */
#ifndef OPS_POOL_METHOD_H
#define OPS_POOL_METHOD_H

#include "ops/conv/window.h"

#include "pool/types.h"

/* Tensors are as_planes views. In backward they are the gradients. */
struct pool_args {
    enum pool_kind kind;
    clamp_tensor *image, *out; /* `out` is contiguous */
    clamp_tensor *argmax;      /* like `out`: each maximum's tap, as a float. NULL if not needed */
    bool accumulate;           /* backward adds to `image` */

    struct windows windows; /* from window_grid, as is the next */
    struct grid grid;
};

/* `supports` is given the pool_args. */
struct pool_method {
    struct method method;
    void (*forward)(const struct pool_args *args);
    void (*backward)(const struct pool_args *args);
};

extern const struct pool_method pool_max_2x2, pool_max_strips, pool_general;

#endif
