/* The ways to multiply. Here a gemm's tensors all have the same rank and batch axes, and its result
 * is not empty. */
#ifndef BLAS_ENGINE_H
#define BLAS_ENGINE_H

#include "blas/gemm.h"

typedef void gemm_fn(const struct gemm *gemm);

/* blocks.c: for any types. */
void gemm_by_clblast(const struct gemm *gemm);

/* A GEMM of our own, for an instruction that CLBlast cannot issue. It is used for operands that
 * both have one of its types, once a test has shown it right on this device. */
struct gemm_engine {
    const char *name;
    unsigned dtypes; /* a bit for each clamp_dtype */
    gemm_fn *run;

    /* Whether the device has the instruction. NULL for a form that emulates it, so that the rest of
     * the kernel can be tested anywhere; CLAMP_MATMUL asks for that by name. */
    bool (*is_available)(clamp_context *ctx);

    struct gemm_size test_size; /* past one tile, with ragged edges */
    bool tests_layouts;         /* whether to test each of GEMM_LAYOUTS too */
};

extern const struct gemm_engine bf16_dot_engine, bf16_dot_emulated_engine;
extern const struct gemm_engine mma_engine, mma_emulated_engine;

static inline struct gemm_size gemm_size_of(const struct gemm *gemm)
{
    return (struct gemm_size){tensor_dim(gemm->out, -2), tensor_dim(gemm->out, -1),
                              tensor_dim(gemm->a, -1)};
}

static inline int64_t gemm_batches(const struct gemm *gemm)
{
    return shape_product(gemm->out->shape, 0, gemm->out->shape.rank - 2);
}

/* ---- parts.c ---- */

/* The length of the fewest even parts that are at most an eighth longer than `limit`. */
int64_t even_part(int64_t total, int64_t limit, int64_t multiple);

struct cut {
    int axis; /* of out */
    int64_t length;
};

/* Along the outermost batch axis, into parts of about `most` matrices. There must be several. */
struct cut cut_batches(const struct gemm *gemm, int64_t most);

/* The product for a stretch of one of out's axes. */
struct gemm gemm_part(const struct gemm *gemm, int axis, int64_t start, int64_t length);

/* Cuts a product until `find_cut` leaves its axis whole, and runs each part. */
void gemm_in_parts(const struct gemm *gemm, struct cut (*find_cut)(const struct gemm *part),
                   gemm_fn *run);

/* ---- exact.c ---- */

/* Whether `run` gets two products of small integers exactly right. Waits for the device. */
bool gemm_is_exact(clamp_context *ctx, gemm_fn *run, clamp_dtype dtype, struct gemm_size size);

/* The same for operands that are views, with NaN after each aligned row. Bit 0 of `layout` stores a
 * transposed, and bit 1 b. */
enum { GEMM_LAYOUTS = 4 };
bool gemm_is_exact_in(clamp_context *ctx, gemm_fn *run, clamp_dtype dtype, struct gemm_size size,
                      int layout);

#endif
