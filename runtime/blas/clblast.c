/* The only caller of CLBlast. */
#include "blas/packed.h"
#include "blas/tuning.h"

#include <clblast_c.h>
#include <pthread.h>

/* CLBlast's parameters and programs are process-wide, and changing them races with its calls. */
static pthread_mutex_t clblast_lock = PTHREAD_MUTEX_INITIALIZER;
static const void *last_tuned_by; /* the context whose parameters are in force */

struct blas {
    bool compiled;
};

static void destroy_blas(void *state)
{
    pthread_mutex_lock(&clblast_lock);
    if (last_tuned_by == state)
        last_tuned_by = NULL;
    CLBlastClearCache(); /* its programs would keep our cl_context alive */
    pthread_mutex_unlock(&clblast_lock);
}

static CLBlastStatusCode apply_tuning(const struct device *device)
{
    const char *names[XGEMM_PARAMETER_COUNT] = {
        "GEMMK", "KREG", "KWG", "KWI", "MDIMA", "MDIMC", "MWG", "NDIMB",
        "NDIMC", "NWG",  "SA",  "SB",  "STRM",  "STRN",  "VWM", "VWN",
    };
    CLBlastStatusCode status =
        CLBlastOverrideParameters(device->id, "Xgemm", CLBlastPrecisionSingle, COUNT_OF(names),
                                  names, tuning_for(device)->xgemm);
    if (status != CLBlastSuccess)
        return status;

    /* Small products take the tuned kernel too. */
    const char *threshold = "XGEMM_MIN_INDIRECT_SIZE";
    return CLBlastOverrideParameters(device->id, "GemmRoutine", CLBlastPrecisionSingle, 1,
                                     &threshold, &(const size_t){0});
}

static bool check_status(clamp_context *ctx, CLBlastStatusCode status)
{
    if (status == CLBlastOpenCLBuildProgramFailure)
        return fail(ctx, CLAMP_ERROR_KERNEL,
                    "CLBlast's kernels do not build on %s; it has printed the compiler's log. Try "
                    "another device or driver",
                    ctx->device->info->name);
    return device_check(ctx, (cl_int)status, "run CLBlast's matmul");
}

/* The batched routine serves single products too: each routine takes PoCL some ten seconds to
 * compile. It is right only for tightly packed batches at offset 0, which is all it gets. */
void packed_multiply(clamp_tensor *product, const clamp_tensor *left, const clamp_tensor *right,
                     bool accumulate)
{
    clamp_context *ctx = product->ctx;
    struct blas *blas =
        clamp_ok(ctx) ? context_part(ctx, PART_BLAS, sizeof *blas, destroy_blas) : NULL;
    if (!blas)
        return;
    if (!blas->compiled)
        log_message(
            ctx, CLAMP_LOG_INFO,
            "compiling kernels: CLBlast's matmul (seconds, unless the driver has it cached)");
    blas->compiled = true;

    size_t batches = (size_t)product->shape.dims[0], depth = (size_t)left->shape.dims[1];
    size_t rows = (size_t)product->shape.dims[1], columns = (size_t)product->shape.dims[2];
    cl_event event = NULL;
    pthread_mutex_lock(&clblast_lock);
    CLBlastStatusCode status = last_tuned_by == blas ? CLBlastSuccess : apply_tuning(ctx->device);
    last_tuned_by = status == CLBlastSuccess ? blas : NULL;
    if (status == CLBlastSuccess)
        status = CLBlastSgemmStridedBatched(
            CLBlastLayoutColMajor, CLBlastTransposeNo, CLBlastTransposeYes, columns, rows, depth, 1,
            right->storage->buffer->mem, 0, columns, depth * columns, left->storage->buffer->mem, 0,
            rows, depth * rows, accumulate ? 1 : 0, product->storage->buffer->mem, 0, columns,
            rows * columns, batches, &ctx->device->queue, launch_event(ctx, &event));
    pthread_mutex_unlock(&clblast_lock);
    if (check_status(ctx, status))
        launch_done(ctx, "CLBlast", event);
}
