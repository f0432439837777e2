/* The two ways to compute attention and its gradients. */
#ifndef OPS_ATTENTION_METHOD_H
#define OPS_ATTENTION_METHOD_H

#include "tensor/tensor.h"

#include "attention/types.h"

/* The op's inputs, and then the other tensors that are cut up with them. */
enum { QUERY, KEY, VALUE, MASK, INPUT_COUNT };
enum { WEIGHTS = INPUT_COUNT, OUT, GRADS, PIECE_TENSORS = GRADS + INPUT_COUNT };

/* Some of the batch. Its tensors have the scores' rank, and are NULL where not needed. In backward,
 * OUT is the result's gradient and GRADS + i is input i's. */
struct piece {
    clamp_context *ctx;
    clamp_dtype dtype;
    double scale;
    struct shape scores; /* [batch..., queries, keys] */
    struct score_rows rows;
    clamp_tensor *tensors[PIECE_TENSORS];
};

/* attention_products.c: through matmul, on any device. */
void attend_by_products(const struct piece *whole, bool backward);

/* attention_fused.c: in one kernel, on a CPU. False if that does not suit this call. */
bool attend_fused(const struct piece *whole, bool backward);

#endif
