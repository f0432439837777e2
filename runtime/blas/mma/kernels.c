#include "blas/mma/kernels.h"

#include "device/crash_guard.h"

#include <stdio.h>

struct mma_state *mma_state(clamp_context *ctx)
{
    if (!backends_tuning(ctx))
        return NULL;
    void **state = backend_state(ctx, BACKEND_mma);
    if (!*state)
        *state = host_alloc(ctx, 1, sizeof(struct mma_state));
    return *state;
}

bool mma_check_shape(clamp_context *ctx)
{
    return ctx->device->shape.local_size >= MMA_LOCAL_SIZE ||
           fail(ctx, CLAMP_ERROR_ARGUMENT,
                "the mma matmul needs work-groups of %d. Set CLAMP_KERNELS=gpu, or unset "
                "CLAMP_MATMUL",
                MMA_LOCAL_SIZE);
}

struct kernel_id mma_kernel(clamp_context *ctx, struct mma_program program, const char *name)
{
    static const char *const files[] = {"gemm/mma.cl", "attention/flash_mma.cl"};
    char prelude[32] = "";
    if (!program.emulated)
        snprintf(prelude, sizeof prelude, "#define FORM %d\n", program.form);
    return (struct kernel_id){files[program.file], name, prelude_copy(ctx, prelude),
                              .local_size = MMA_LOCAL_SIZE};
}

struct arg mma_scratch(clamp_context *ctx, struct mma_program program, int64_t groups)
{
    if (!program.emulated)
        return arg_buffer(NULL);
    return arg_whole(tensor_new_for(ctx, CLAMP_I32, SHAPE(groups, MMA_LOCAL_SIZE, MMA_SHOWN_WORDS),
                                    LIFETIME_SCRATCH));
}

/* ---- First use ---- */

/* Earlier work is finished first, so that its faults are not blamed on the test. */
bool mma_guarded(clamp_context *ctx, backend_test *test, const struct mma_program *program)
{
    struct mma_state *state = mma_state(ctx);
    if (!state || state->guarded || program->emulated)
        return state && test(ctx, program);
    if (!clamp_sync(ctx))
        return false;
    state->guarded = true;
    crash_guard_begin(ctx);
    bool passed = test(ctx, program);
    crash_guard_end(ctx);
    state->guarded = false;
    return passed;
}

struct trial {
    struct mma_program program;
    backend_test *test;
};

static bool run_trial(clamp_context *ctx, const void *subject)
{
    const struct trial *trial = subject;
    return mma_guarded(ctx, trial->test, &trial->program);
}

bool mma_is_proven(clamp_context *ctx, struct mma_program program, backend_test *test)
{
    struct mma_state *state = mma_state(ctx);
    if (!state || program.emulated)
        return state;
    if (state->verdict[program.file][program.form] == UNTRIED) {
        state->verdict[program.file][program.form] = PROVEN; /* for the test's own launches */
        if (!backend_passes(ctx, BACKEND_mma, run_trial, &(struct trial){program, test}))
            state->verdict[program.file][program.form] = clamp_ok(ctx) ? REFUTED : UNTRIED;
    }
    return state->verdict[program.file][program.form] == PROVEN;
}

/* ---- Operands ---- */

bool mma_lies_in_chunks(const clamp_tensor *matrices)
{
    int last = matrices->shape.rank - 1;
    const int64_t *dims = matrices->shape.dims, *strides = matrices->strides;
    bool aligned =
        !matrices->storage->buffer->misaligned && tensor_start(matrices) % MMA_CHUNK == 0;
    for (int axis = 0; axis < last; axis++)
        aligned &= dims[axis] == 1 || strides[axis] % MMA_CHUNK == 0;
    return aligned && (dims[last] == 1 || strides[last] == 1);
}

/* What is broadcast along an outer axis is copied once. */
const clamp_tensor *mma_in_chunks(const clamp_tensor *matrices)
{
    if (!clamp_ok(matrices->ctx) || mma_lies_in_chunks(matrices))
        return matrices;
    struct shape whole = matrices->shape;
    int last = whole.rank - 1;
    for (int axis = 0; axis < last && clamp_ok(matrices->ctx); axis++)
        if (matrices->strides[axis] == 0)
            matrices = tensor_slice(matrices, axis, 0, 1, 1);
    struct shape padded = matrices->shape;
    padded.dims[last] = round_up(whole.dims[last], MMA_CHUNK);
    clamp_tensor *copy = tensor_new_for(matrices->ctx, matrices->dtype, padded, LIFETIME_SCRATCH);
    copy = tensor_slice(copy, last, 0, whole.dims[last], 1);
    tensor_copy(copy, matrices);
    return tensor_expand(copy, whole);
}
