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

typedef struct clamp_matmul_opts {
    size_t size;
    double alpha;
    const clamp_tensor *bias; /* broadcasts to the result */
    int64_t accumulate;       /* add to what `out` holds */
} clamp_matmul_opts;

#define CLAMP_MATMUL_DEFAULTS .size = sizeof(clamp_matmul_opts), .alpha = 1
#define CLAMP_MATMUL_OPTS(...) CLAMP_OPTS(clamp_matmul_opts, CLAMP_MATMUL_DEFAULTS, __VA_ARGS__)

/* out = alpha * (a @ b) + bias, in place, for a program with a backward pass of its own: it is not
 * recorded, and autocast has no say. Each of the three has two axes or more, any float type and any
 * strides. */
CLAMP_API bool clamp_matmul_into(clamp_tensor *out, const clamp_tensor *a, const clamp_tensor *b,
                                 const clamp_matmul_opts *opts);

CLAMP_END_DECLS

#endif
