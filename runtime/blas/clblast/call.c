/* The only caller of CLBlast. */
#include "blas/backend.h"
#include "blas/clblast/packed.h"
#include "blas/state.h"
#include "device/disk.h"

#include <clblast_c.h>
#include <pthread.h>

/* CLBlast's parameters and programs are process-wide, and changing them races with its calls. */
static pthread_mutex_t clblast_lock = PTHREAD_MUTEX_INITIALIZER;
static const struct blas *last_tuned_by; /* whose parameters are in force */

void blas_retune(struct blas *blas)
{
    pthread_mutex_lock(&clblast_lock);
    if (last_tuned_by == blas)
        last_tuned_by = NULL;
    pthread_mutex_unlock(&clblast_lock);
    *blas = (struct blas){blas->tuning};
}

static void destroy_blas(void *state)
{
    blas_retune(state);
    pthread_mutex_lock(&clblast_lock);
    CLBlastClearCache(); /* its programs would keep our cl_context alive */
    pthread_mutex_unlock(&clblast_lock);
}

struct blas *blas_state(clamp_context *ctx)
{
    struct blas *blas =
        clamp_ok(ctx) ? context_part(ctx, PART_BLAS, sizeof *blas, destroy_blas) : NULL;
    if (blas && blas->tuning.of[KWG] == 0)
        blas->tuning = tuning_load(ctx->device);
    return blas;
}

const struct tuning *tuning_for(clamp_context *ctx)
{
    static const struct tuning stand_in = {
        {[KWG] = 8, [MWG] = 8, [NWG] = 8, [VWM] = 1, [SIDE] = 1024, [DEPTH] = 1024}};
    const struct blas *blas = blas_state(ctx);
    return blas ? &blas->tuning : &stand_in;
}

static CLBlastStatusCode override(cl_device_id device, const char *kernel, size_t count,
                                  const char *const *names, const size_t *values)
{
    return CLBlastOverrideParameters(device, kernel, CLBlastPrecisionSingle, count,
                                     (const char **)names, values);
}

/* Small products take the tuned kernel too. The direct kernels are then never run, and are made as
 * small as can be, since they would take most of the time to compile. */
static CLBlastStatusCode disable_direct_kernels(cl_device_id device)
{
    static const char *const threshold[] = {"XGEMM_MIN_INDIRECT_SIZE"};
    static const char *const names[] = {"KWID", "MDIMAD", "MDIMCD", "NDIMBD", "NDIMCD",
                                        "PADA", "PADB",   "VWMD",   "VWND",   "WGD"};
    static const size_t ones[COUNT_OF(names)] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    CLBlastStatusCode status = override(device, "GemmRoutine", 1, threshold, &(const size_t){0});
    return status ? status : override(device, "XgemmDirect", COUNT_OF(names), names, ones);
}

static CLBlastStatusCode apply_tuning(cl_device_id device, const struct tuning *tuning)
{
    size_t values[XGEMM_PARAMETER_COUNT];
    for (int i = 0; i < XGEMM_PARAMETER_COUNT; i++)
        values[i] = (size_t)tuning->of[i];
    CLBlastStatusCode status = override(device, "Xgemm", COUNT_OF(values), tuning_names, values);
    return status ? status : disable_direct_kernels(device);
}

static bool check_status(clamp_context *ctx, CLBlastStatusCode status)
{
    if (status == CLBlastOpenCLBuildProgramFailure)
        return compiler_check_disk(ctx) &&
               fail(ctx, CLAMP_ERROR_KERNEL,
                    "CLBlast's kernels do not build on %s; it has printed the compiler's log. Try "
                    "another device or driver",
                    ctx->device->info->name);
    return device_check(ctx, (cl_int)status, "run CLBlast's matmul");
}

/* CLBlast reports success for parameters that it gets wrong, so the first product is a test. */
static void test_clblast(clamp_context *ctx, struct blas *blas)
{
    if (!compiler_check_disk(ctx))
        return;
    log_message(ctx, CLAMP_LOG_INFO,
                "preparing CLBlast's matmul, which takes seconds unless the driver has it cached");
    blas->clblast = READY; /* for the test's own product */
    const int64_t *of = blas->tuning.of;
    struct gemm_size past_one_tile = {of[NWG] + 1, of[MWG] + 1, of[KWG] + 1};
    if (gemm_is_exact(ctx, gemm_by_clblast, CLAMP_F32, past_one_tile))
        return;
    blas->clblast = UNTESTED;
    struct text tuning = {0};
    tuning_print(&blas->tuning, &tuning);
    fail(
        ctx, CLAMP_ERROR_KERNEL,
        "CLBlast gives wrong products on %s with %s. Run `clamp tune` to find parameters that work",
        ctx->device->info->name, tuning.chars);
}

/* The batched routine serves single products too: each routine takes PoCL some ten seconds to
 * compile. It is right only for tightly packed batches at offset 0, which is all it gets. */
static CLBlastStatusCode enqueue(const clamp_tensor *product, const clamp_tensor *left,
                                 const clamp_tensor *right, float beta, cl_event *event)
{
    size_t batches = (size_t)product->shape.dims[0], depth = (size_t)left->shape.dims[1];
    size_t rows = (size_t)product->shape.dims[1], columns = (size_t)product->shape.dims[2];
    cl_mem a = left->storage->buffer->mem, b = right->storage->buffer->mem;
    cl_mem c = product->storage->buffer->mem;
    cl_command_queue *queue = &product->ctx->device->queue;
    if (packed_left_is_by_rows(product->ctx))
        return CLBlastSgemmStridedBatched(CLBlastLayoutRowMajor, CLBlastTransposeNo,
                                          CLBlastTransposeNo, rows, columns, depth, 1, a, 0, depth,
                                          rows * depth, b, 0, columns, depth * columns, beta, c, 0,
                                          columns, rows * columns, batches, queue, event);
    return CLBlastSgemmStridedBatched(CLBlastLayoutColMajor, CLBlastTransposeNo,
                                      CLBlastTransposeYes, columns, rows, depth, 1, b, 0, columns,
                                      depth * columns, a, 0, rows, depth * rows, beta, c, 0,
                                      columns, rows * columns, batches, queue, event);
}

void packed_multiply(clamp_tensor *product, const clamp_tensor *left, const clamp_tensor *right,
                     bool accumulate)
{
    clamp_context *ctx = product->ctx;
    struct blas *blas = blas_state(ctx);
    if (blas && blas->clblast != READY)
        test_clblast(ctx, blas);
    if (!blas || !clamp_ok(ctx))
        return;

    cl_event event = NULL;
    pthread_mutex_lock(&clblast_lock);
    CLBlastStatusCode status =
        last_tuned_by == blas ? CLBlastSuccess : apply_tuning(ctx->device->id, &blas->tuning);
    last_tuned_by = status == CLBlastSuccess ? blas : NULL;
    if (status == CLBlastSuccess)
        RETRY_IF_FULL(ctx, status,
                      enqueue(product, left, right, accumulate ? 1 : 0, launch_event(ctx, &event)));
    pthread_mutex_unlock(&clblast_lock);
    if (check_status(ctx, status))
        launch_done(ctx, "CLBlast", event);
}
