/* The only caller of CLBlast.
 *
 * CLBlast keeps one set of parameters for each cl_device_id in the process, and changing it takes
 * about a millisecond. So it gets an alias of our queue, whose device has an id of its own: the
 * program's calls never see our parameters, and ours never see the program's. */
#include "blas/clblast/packed.h"
#include "device/alias.h"
#include "device/disk.h"

#include <clblast_c.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* CLBlast's first calls race with each other, as they fill its process-wide caches. */
static pthread_mutex_t clblast_lock = PTHREAD_MUTEX_INITIALIZER;

/* Goes up whenever we empty CLBlast's program cache. Guarded by the lock. */
static uint64_t cache_generation = 1;

/* CLBlast with one set of parameters. A context has two. */
enum { TUNED, THIN, INSTANCES };
struct clblast {
    bool is_open;
    struct queue_alias *alias; /* if NULL, CLBlast keeps its own parameters */
    int64_t in_force[XGEMM_PARAMETER_COUNT];
    uint64_t built_in; /* the generation that holds the program for `in_force`, or 0 */
};

/* NULL on failure. */
static struct clblast *clblast_open(clamp_context *ctx, int which)
{
    void **state = backend_state(ctx, BACKEND_clblast);
    if (!*state && !(*state = host_alloc(ctx, INSTANCES, sizeof(struct clblast))))
        return NULL;
    struct clblast *clblast = (struct clblast *)*state + which;
    if (clblast->is_open)
        return clblast;
    if (!alias_open(ctx, &clblast->alias))
        return NULL;
    if (!clblast->alias)
        log_message(ctx, CLAMP_LOG_INFO,
                    "OpenCL has no ICD loader here, so CLBlast keeps its own kernel parameters");
    clblast->is_open = true;
    return clblast;
}

void clblast_close(void *state)
{
    struct clblast *clblast = state;
    pthread_mutex_lock(&clblast_lock);
    CLBlastClearCache(); /* its programs would keep our cl_context alive */
    cache_generation++;
    pthread_mutex_unlock(&clblast_lock);
    for (int i = 0; i < INSTANCES; i++)
        alias_close(clblast[i].alias);
    free(clblast);
}

static CLBlastStatusCode override(cl_device_id device, const char *kernel, size_t count,
                                  const char *const *names, const size_t *values)
{
    return CLBlastOverrideParameters(device, kernel, CLBlastPrecisionSingle, count,
                                     (const char **)names, values);
}

/* Small products take the tuned kernel too. The direct kernels are then never run, and are made as
 * small as can be, since they would take most of the time to compile. Their odd padding keeps
 * our programs apart from the caller's in CLBlast's cache of binaries: see device/alias.c. */
static CLBlastStatusCode disable_direct_kernels(cl_device_id device)
{
    static const char *const threshold[] = {"XGEMM_MIN_INDIRECT_SIZE"};
    static const char *const names[] = {"KWID", "MDIMAD", "MDIMCD", "NDIMBD", "NDIMCD",
                                        "PADA", "PADB",   "VWMD",   "VWND",   "WGD"};
    static const size_t least[COUNT_OF(names)] = {1, 1, 1, 1, 1, 97, 89, 1, 1, 1};
    CLBlastStatusCode status = override(device, "GemmRoutine", 1, threshold, &(const size_t){0});
    return status ? status : override(device, "XgemmDirect", COUNT_OF(names), names, least);
}

static CLBlastStatusCode put_in_force(struct clblast *clblast, const int64_t *tuning)
{
    if (!clblast->alias || memcmp(clblast->in_force, tuning, sizeof clblast->in_force) == 0)
        return CLBlastSuccess;
    const char *names[XGEMM_PARAMETER_COUNT];
    size_t values[XGEMM_PARAMETER_COUNT];
    for (int i = 0; i < XGEMM_PARAMETER_COUNT; i++) {
        names[i] = clblast_tuning.fields[i].name;
        values[i] = (size_t)tuning[i];
    }
    cl_device_id device = alias_device(clblast->alias);
    clblast->built_in = 0;
    CLBlastStatusCode status = disable_direct_kernels(device);
    if (status == CLBlastSuccess)
        status = override(device, "Xgemm", COUNT_OF(values), names, values);
    if (status == CLBlastSuccess)
        memcpy(clblast->in_force, tuning, sizeof clblast->in_force);
    return status;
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

/* The batched routine serves single products too: each routine is a program to
 * compile. It is right only for tightly packed batches at offset 0, which is all it gets. */
static CLBlastStatusCode enqueue(const struct gemm *gemm, const int64_t *tuning,
                                 cl_command_queue queue, cl_event *event)
{
    struct gemm_size size = gemm_size_of(gemm);
    size_t m = (size_t)size.m, n = (size_t)size.n, k = (size_t)size.k;
    size_t batches = (size_t)gemm_batches(gemm);
    cl_mem a = gemm->a->storage->buffer->mem, b = gemm->b->storage->buffer->mem;
    cl_mem c = gemm->out->storage->buffer->mem;
    float alpha = (float)gemm->alpha, beta = gemm->epilogue.accumulate ? 1 : 0;
    if (tuning[GEMMK])
        return CLBlastSgemmStridedBatched(CLBlastLayoutRowMajor, CLBlastTransposeNo,
                                          CLBlastTransposeNo, m, n, k, alpha, a, 0, k, m * k, b, 0,
                                          n, k * n, beta, c, 0, n, m * n, batches, &queue, event);
    return CLBlastSgemmStridedBatched(CLBlastLayoutColMajor, CLBlastTransposeNo,
                                      CLBlastTransposeYes, n, m, k, alpha, b, 0, n, k * n, a, 0, m,
                                      k * m, beta, c, 0, n, m * n, batches, &queue, event);
}

/* The caller holds the lock. A full disk may fail a build with any status, or end the process. */
static bool multiply(struct clblast *clblast, const int64_t *tuning, const struct gemm *gemm,
                     cl_event *event)
{
    clamp_context *ctx = gemm->out->ctx;
    CLBlastStatusCode status = put_in_force(clblast, tuning);
    bool builds = clblast->built_in != cache_generation;
    if (!check_status(ctx, status) || (builds && !compiler_check_disk(ctx)))
        return false;

    cl_command_queue queue = clblast->alias ? alias_queue(clblast->alias) : ctx->device->queue;
    RETRY_IF_FULL(ctx, status, enqueue(gemm, tuning, queue, launch_event(ctx, event)));
    if (status == CLBlastSuccess)
        clblast->built_in = cache_generation;
    else if (builds && !compiler_check_disk(ctx))
        return false;
    return check_status(ctx, status);
}

static void call(int which, const int64_t *tuning, const struct gemm *gemm)
{
    clamp_context *ctx = gemm->out->ctx;
    struct clblast *clblast = clamp_ok(ctx) ? clblast_open(ctx, which) : NULL;
    if (!clblast)
        return;
    cl_event event = NULL;
    pthread_mutex_lock(&clblast_lock);
    bool enqueued = multiply(clblast, tuning, gemm, &event);
    pthread_mutex_unlock(&clblast_lock);
    if (enqueued)
        launch_done(ctx, "CLBlast", event);
}

void packed_multiply(const struct gemm *gemm)
{
    call(TUNED, clblast_values(gemm->out->ctx), gemm);
}

void packed_multiply_thin(const struct gemm *gemm, const int64_t *parameters)
{
    call(THIN, parameters, gemm);
}
