/* What the users of the tensor cores share: see cl/gemm/mma_tiles.h. */
#ifndef BLAS_MMA_KERNELS_H
#define BLAS_MMA_KERNELS_H

#include "blas/backend.h"

#include "gemm/mma_types.h"

/* Each form of a file is a program of its own. */
enum mma_file { MMA_GEMM, MMA_ATTENTION, MMA_FILE_COUNT };
enum { MMA_MAX_FORMS = 128 };

struct mma_program {
    enum mma_file file;
    int form;
    bool emulated;
};

/* Fails unless kernels have the GPU's shape. */
bool mma_check_shape(clamp_context *ctx);

struct kernel_id mma_kernel(clamp_context *ctx, struct mma_program program, const char *name);

/* The last two arguments of each kernel. */
#define MMA_ARGS(ctx, program, groups) arg_int((program).form), mma_scratch(ctx, program, groups)
struct arg mma_scratch(clamp_context *ctx, struct mma_program program, int64_t groups);

/* Runs a test, which is given the program, where a crash of the driver will be remembered. */
bool mma_guarded(clamp_context *ctx, backend_test *test, const struct mma_program *program);

/* Whether a program may be used. The first call runs its test; if that fails, the back end is given
 * up. The emulation is all one program, which the back end's own test has covered. */
bool mma_is_proven(clamp_context *ctx, struct mma_program program, backend_test *test);

/* The matrices, or a copy of them, with each row starting at a multiple of MMA_CHUNK. */
bool mma_lies_in_chunks(const clamp_tensor *matrices);
const clamp_tensor *mma_in_chunks(const clamp_tensor *matrices);

/* How a product is divided among work-groups. */
struct mma_plan {
    int tile; /* MMA_HALF_M and MMA_HALF_N */
    int64_t splits;
};

/* What a context keeps. NULL on failure. */
struct mma_state {
    const struct mma_plan *forced; /* by a test, in place of the best */
    bool guarded;
    enum { UNTRIED, PROVEN, REFUTED } verdict[MMA_FILE_COUNT][MMA_MAX_FORMS];
};
struct mma_state *mma_state(clamp_context *ctx);

#endif
