/* Brings a product into the form that the engines take, and chooses one. */
#include "blas/backend.h"
#include "blas/state.h"

#include <clamp/tuning.h>

#include <stdlib.h>
#include <string.h>

static const struct gemm_engine *const engines[] = {&bf16_dot_engine, &bf16_dot_emulated_engine,
                                                    &mma_engine, &mma_emulated_engine};
_Static_assert(COUNT_OF(engines) <= MAX_ENGINES, "struct blas has a place for each engine");

static bool is_wanted(clamp_context *ctx, const struct gemm_engine *engine)
{
    const char *asked = getenv("CLAMP_MATMUL");
    if (!asked || !*asked)
        return engine->is_available && engine->is_available(ctx);

    struct text known = {0};
    bool is_known = strcmp(asked, "clblast") == 0;
    for (size_t i = 0; i < COUNT_OF(engines); i++) {
        if (!engines[i]->is_available) {
            is_known |= strcmp(asked, engines[i]->name) == 0;
            text_add(&known, ", %s", engines[i]->name);
        }
    }
    if (!is_known)
        fail(ctx, CLAMP_ERROR_ARGUMENT, "CLAMP_MATMUL is \"%.40s\"; use one of clblast%s", asked,
             known.chars);
    return !engine->is_available && strcmp(asked, engine->name) == 0;
}

static bool is_exact(clamp_context *ctx, const struct gemm_engine *engine, clamp_dtype dtype)
{
    bool exact = gemm_is_exact(ctx, engine->run, dtype, engine->test_size);
    for (int layout = 0; exact && engine->tests_layouts && layout < GEMM_LAYOUTS; layout++)
        exact = gemm_is_exact_in(ctx, engine->run, dtype, engine->test_size, layout);
    return exact;
}

/* An engine that does not build, or is wrong, is only passed over. */
static bool passes_test(clamp_context *ctx, const struct gemm_engine *engine)
{
    bool exact = true;
    ctx->tolerated = CLAMP_ERROR_KERNEL;
    for (clamp_dtype dtype = CLAMP_F16; dtype <= CLAMP_BF16; dtype++)
        if (engine->dtypes >> dtype & 1)
            exact = exact && is_exact(ctx, engine, dtype);
    ctx->tolerated = CLAMP_OK;
    bool builds = clamp_error(ctx) != CLAMP_ERROR_KERNEL;
    if (!builds)
        clamp_clear_error(ctx);
    if (!exact && clamp_ok(ctx))
        log_message(ctx, CLAMP_LOG_WARNING, "the %s matmul %s on this device; using CLBlast",
                    engine->name, builds ? "fails its test" : "does not build");
    return exact;
}

/* NULL for CLBlast. */
static const struct gemm_engine *engine_for(clamp_context *ctx, clamp_dtype dtype)
{
    struct blas *blas = blas_state(ctx);
    for (size_t i = 0; blas && i < COUNT_OF(engines); i++) {
        if (!(engines[i]->dtypes >> dtype & 1))
            continue;
        if (blas->engines[i] == UNTESTED) {
            bool ready = is_wanted(ctx, engines[i]) && passes_test(ctx, engines[i]);
            blas->engines[i] = !clamp_ok(ctx) ? UNTESTED : ready ? READY : UNUSABLE;
        }
        if (blas->engines[i] == READY)
            return engines[i];
    }
    return NULL;
}

const char *clamp_matmul_path(clamp_context *ctx, clamp_dtype dtype)
{
    if ((unsigned)dtype > CLAMP_BF16)
        fail(ctx, CLAMP_ERROR_ARGUMENT, "clamp_matmul_path: the type must be a float type");
    const struct gemm_engine *engine = engine_for(ctx, dtype);
    return !clamp_ok(ctx) ? NULL : engine ? engine->name : "CLBlast";
}

static clamp_tensor *expand_batches(const clamp_tensor *operand, struct shape shape)
{
    shape.dims[shape.rank - 2] = tensor_dim(operand, -2);
    shape.dims[shape.rank - 1] = tensor_dim(operand, -1);
    return tensor_expand(operand, shape);
}

/* (a @ b)^T = b^T @ a^T. */
static struct gemm transposed(struct gemm gemm)
{
    const clamp_tensor *a = gemm.a;
    gemm.a = tensor_transpose(gemm.b, -1, -2);
    gemm.b = tensor_transpose(a, -1, -2);
    gemm.out = tensor_transpose(gemm.out, -1, -2);
    gemm.bias = gemm.bias ? tensor_transpose(gemm.bias, -1, -2) : NULL;
    return gemm;
}

void gemm_run(struct gemm gemm)
{
    clamp_context *ctx = gemm.out->ctx;
    struct shape shape = gemm.out->shape;
    if (!clamp_ok(ctx) || shape_count(shape) == 0)
        return;

    struct scope_mark mark = scope_mark(ctx);
    gemm.a = expand_batches(gemm.a, shape);
    gemm.b = expand_batches(gemm.b, shape);
    gemm.bias = gemm.bias ? tensor_expand(gemm.bias, shape) : NULL;
    if (gemm.out->strides[shape.rank - 1] != 1 && gemm.out->strides[shape.rank - 2] == 1)
        gemm = transposed(gemm); /* so that the result is written along its rows */
    bool one_type = gemm.a->dtype == gemm.b->dtype && tensor_dim(gemm.a, -1) > 0;
    const struct gemm_engine *engine = one_type ? engine_for(ctx, gemm.a->dtype) : NULL;
    if (clamp_ok(ctx))
        (engine ? engine->run : gemm_by_clblast)(&gemm);
    scope_unwind(ctx, mark);
}
