/* The ways to compute attention and its gradients: see device/method.h. */
#ifndef OPS_ATTENTION_METHOD_H
#define OPS_ATTENTION_METHOD_H

#include "autograd/op.h"

#include "attention/types.h"

/* Indices of attention_args.tensors. The op's inputs come first. */
enum {
    QUERY,
    KEY,
    VALUE,
    MASK,
    INPUT_COUNT,
    OUT = INPUT_COUNT,
    OUT_GRAD,
    GRADS,                       /* GRADS + i is for input i's gradient, if that is wanted */
    SAVED = GRADS + INPUT_COUNT, /* from here on, the method's own: see `forward` */
    ATTENTION_TENSORS = SAVED + MAX_SAVED,
};

/* A call, or a slice of its batch. Tensors have the scores' rank and batch axes, and are NULL where
 * not needed. The mask's gradient is the exception: it is fp32 zeros to be added to, with a size of
 * 1 where the mask broadcasts. */
struct attention_args {
    clamp_context *ctx;
    clamp_dtype dtype;
    double scale;
    bool recorded;       /* backward may follow */
    struct shape scores; /* [batch..., queries, keys] */
    struct score_rows rows;
    clamp_tensor *tensors[ATTENTION_TENSORS];
};

/* `supports` is given forward's attention_args. The method that ran forward runs backward. */
struct attention_method {
    struct method method;

    /* READS_INPUT and READS_OUTPUT: what backward reads, besides the query for the key's gradient
     * and the key for the query's. */
    unsigned reads;

    /* Whether it takes more scores than a tensor can hold, if there is no mask or dropout. */
    bool any_length;

    /* Writes OUT. What it puts at SAVED and after comes back there in backward. */
    void (*forward)(struct attention_args *args);
    void (*backward)(const struct attention_args *args);
};

extern const struct attention_method attention_flash, attention_fused, attention_by_gemm;

#define READS_INPUTS                                                                               \
    (READS_INPUT(QUERY) | READS_INPUT(KEY) | READS_INPUT(VALUE) | READS_INPUT(MASK))

/* flash.c: the first-use test of a struct mma_program. */
bool attention_flash_test(clamp_context *ctx, const void *subject);

/* ---- slices.c: each calls `work` on slices that cover the call, in order ---- */

typedef void attention_work(const struct attention_args *args);

/* Whether there are at most a tile of scores (struct kernel_shape). */
bool attention_fits_a_tile(const struct attention_args *args);

/* Each slice fits a tile, or is one head. */
void attention_slice_batch(const struct attention_args *args, attention_work *work);

/* Along a batch axis, or the queries. The axes before it have a size of 1. */
void attention_slice_along(const struct attention_args *args, int axis, attention_work *work);

/* ---- gemm.c ---- */

/* Sums the scores' gradients over the axes along which the mask broadcasts, into its gradient. */
void attention_add_mask_gradient(clamp_tensor *total, clamp_tensor *score_grads);

#endif
