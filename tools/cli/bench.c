/* Square matmul in each type, conversions included, beside CLBlast as it comes. */
#include "commands.h"
#include "flags.h"

#include <clamp/opencl.h>
#include <clblast_c.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { WARM_UP_RUNS = 2, MIN_RUNS = 5, MAX_RUNS = 200 };
static const double SECONDS_PER_CASE = 1;

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* `run` does the work and waits for it. NaN if it fails. */
static double median_seconds(bool (*run)(void *work), void *work)
{
    double times[MAX_RUNS], total = 0;
    int count = -WARM_UP_RUNS;
    for (; count < MIN_RUNS || (count < MAX_RUNS && total < SECONDS_PER_CASE); count++) {
        double start = seconds_now();
        if (!run(work))
            return NAN;
        if (count >= 0)
            total += times[count] = seconds_now() - start;
    }
    qsort(times, (size_t)count, sizeof *times, ascending);
    return times[count / 2];
}

static clamp_tensor *random_square(clamp_context *ctx, clamp_dtype dtype, int64_t size)
{
    return clamp_uniform(ctx, dtype, CLAMP_DIMS(size, size), -1, 1);
}

struct stock_product {
    cl_command_queue queue;
    cl_mem matrices[3];
    size_t size;
};

static bool run_stock(void *work)
{
    struct stock_product *p = work;
    CLBlastStatusCode status =
        CLBlastSgemm(CLBlastLayoutRowMajor, CLBlastTransposeNo, CLBlastTransposeNo, p->size,
                     p->size, p->size, 1, p->matrices[0], 0, p->size, p->matrices[1], 0, p->size, 0,
                     p->matrices[2], 0, p->size, &p->queue, NULL);
    return (status == CLBlastSuccess && clFinish(p->queue) == CL_SUCCESS) ||
           complain("CLBlast's Sgemm failed with status %d. Try a smaller --size", status);
}

/* Must come before libclamp's first product, whose tuning is process-wide. */
static double time_stock(clamp_context *ctx, int64_t size)
{
    struct stock_product product = {.queue = clamp_context_queue(ctx), .size = (size_t)size};
    cl_context context = NULL;
    clGetCommandQueueInfo(product.queue, CL_QUEUE_CONTEXT, sizeof(cl_context), &context, NULL);
    size_t bytes = product.size * product.size * sizeof(float);
    float *values = malloc(bytes);
    for (int i = 0; i < 3 && values; i++) {
        clamp_tensor *source = random_square(ctx, CLAMP_F32, size);
        if (clamp_tensor_read(source, CLAMP_F32, values, size * size))
            product.matrices[i] =
                clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, bytes, values, NULL);
        clamp_release(&source);
    }
    free(values);

    say("compiling kernels: stock CLBlast (seconds, unless the driver has it cached)");
    double seconds = median_seconds(run_stock, &product);
    for (int i = 0; i < 3; i++)
        if (product.matrices[i])
            clReleaseMemObject(product.matrices[i]);
    return seconds;
}

static bool run_ours(void *work)
{
    clamp_tensor **operands = work;
    clamp_tensor *product = clamp_matmul(operands[0], operands[1]);
    clamp_release(&product);
    return clamp_sync(clamp_tensor_context(operands[0]));
}

static void report(json_t *rows, const char *name, int64_t size, double seconds, double stock)
{
    double gflops = 2 * pow((double)size, 3) / seconds / 1e9;
    printf("%-20s %9.2f ms %8.1f GFLOP/s %6.1f x stock\n", name, seconds * 1e3, gflops,
           stock / seconds);
    json_array_append_new(rows, json_pack("{ss so so so}", "name", name, "ms",
                                          json_figure(seconds * 1e3), "gflops", json_figure(gflops),
                                          "times_stock", json_figure(stock / seconds)));
}

static json_t *bench_matmul(clamp_context *ctx, int64_t size)
{
    double stock = time_stock(ctx, size);
    if (isnan(stock))
        return NULL;
    const char *device = clamp_context_device(ctx)->name;
    printf("matmul of %lld x %lld matrices on %s, medians after warm-up\n", (long long)size,
           (long long)size, device);
    json_t *rows = json_array();
    report(rows, "stock CLBlast fp32", size, stock, stock);
    for (clamp_dtype dtype = CLAMP_F32; dtype <= CLAMP_BF16; dtype++) {
        clamp_scope_begin(ctx, NULL);
        clamp_tensor *operands[] = {random_square(ctx, dtype, size),
                                    random_square(ctx, dtype, size)};
        double seconds = median_seconds(run_ours, operands);
        clamp_scope_end(ctx, NULL);
        char name[32];
        snprintf(name, sizeof name, "libclamp %s", clamp_dtype_name(dtype));
        if (clamp_ok(ctx))
            report(rows, name, size, seconds, stock);
    }
    return json_pack("{so sI so}", "device", json_text(device), "size", (json_int_t)size, "results",
                     rows);
}

int command_bench(int argc, char **argv)
{
    const char *device = NULL;
    int benchmark = 0;
    int64_t size = 1024;
    bool json = false;
    const struct flag flags[] = {
        {"the benchmark", "matmul", "what to measure", .choice = &benchmark},
        {"--size", "N", "of the square matrices (default 1024)", .count = &size, .least = 1,
         .most = 16384},
        DEVICE_FLAG(&device),
        JSON_FLAG(&json),
        {0},
    };
    int status;
    if (!parse_flags("bench", flags, argc, argv, &status))
        return status;
    clamp_context *ctx = open_context(device, 0, false);
    return finish(&ctx, clamp_ok(ctx) ? bench_matmul(ctx, size) : NULL, json);
}
