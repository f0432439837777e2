#include "baselines.h"

#include <clamp/opencl.h>
#include <clblast_c.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define CEILING_SECONDS 0.3

/* Twelve chains of sums hide the latency of every CPU, and fit sixteen registers. */
enum { CHAINS = 12, ROUNDS = 4096, STREAM_BYTES = 256 << 20, GROUP_SIZE = 64 };

static const char source[] =
    "kernel void compute(global VEC *data) {\n"
    "    VEC sums[CHAINS], x = data[0], total = 0;\n"
    "    _Pragma(\"unroll\") for (int i = 0; i < CHAINS; i++) sums[i] = i + get_global_id(0);\n"
    "    for (int round = 0; round < ROUNDS; round++)\n"
    "        _Pragma(\"unroll\") for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * x + x;\n"
    "    _Pragma(\"unroll\") for (int i = 0; i < CHAINS; i++) total += sums[i];\n"
    "    data[1 + get_global_id(0)] = total;\n"
    "}\n"
    "kernel void stream(global VEC *data) { data[get_global_id(0)] += 1.0f; }\n";

static cl_context context_of(cl_command_queue queue)
{
    cl_context context = NULL;
    clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof(cl_context), &context, NULL);
    return context;
}

static cl_device_id device_of(cl_command_queue queue)
{
    cl_device_id device = NULL;
    clGetCommandQueueInfo(queue, CL_QUEUE_DEVICE, sizeof(cl_device_id), &device, NULL);
    return device;
}

static size_t vector_width(clamp_context *ctx)
{
    cl_uint width = 0;
    clGetDeviceInfo(device_of(clamp_context_queue(ctx)), CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT,
                    sizeof width, &width, NULL);
    return width >= 16 ? 16 : width >= 8 ? 8 : 4;
}

struct probe {
    cl_command_queue queue;
    cl_kernel kernel;
    size_t items;
};

static double run_probe(void *work)
{
    const struct probe *probe = work;
    double start = seconds_now();
    bool ran = clEnqueueNDRangeKernel(probe->queue, probe->kernel, 1, NULL, &probe->items,
                                      &(size_t){GROUP_SIZE}, 0, NULL, NULL) == CL_SUCCESS &&
               clFinish(probe->queue) == CL_SUCCESS;
    return ran ? seconds_now() - start : NAN;
}

static double probe_seconds(clamp_context *ctx, const char *name, size_t items)
{
    struct probe probe = {clamp_context_queue(ctx), NULL, items};
    cl_context context = context_of(probe.queue);
    cl_device_id device = device_of(probe.queue);
    size_t bytes = (items + 1) * vector_width(ctx) * sizeof(float);
    char options[96];
    snprintf(options, sizeof options, "-w -DVEC=float%zu -DCHAINS=%d -DROUNDS=%d",
             vector_width(ctx), CHAINS, ROUNDS);

    double seconds = NAN;
    cl_program program = clCreateProgramWithSource(context, 1, &(const char *){source}, NULL, NULL);
    cl_mem data = clCreateBuffer(context, CL_MEM_READ_WRITE, bytes, NULL, NULL);
    if (program && data && clBuildProgram(program, 1, &device, options, NULL, NULL) == CL_SUCCESS)
        probe.kernel = clCreateKernel(program, name, NULL);
    if (probe.kernel) {
        clEnqueueFillBuffer(probe.queue, data, &(float){0.5f}, sizeof(float), 0, bytes, 0, NULL,
                            NULL);
        clSetKernelArg(probe.kernel, 0, sizeof(cl_mem), &data);
        seconds = median_seconds(run_probe, &probe, CEILING_SECONDS);
        clReleaseKernel(probe.kernel);
    }
    if (data)
        clReleaseMemObject(data);
    if (program)
        clReleaseProgram(program);
    if (isnan(seconds))
        complain("cannot measure the device's ceiling: the kernel \"%s\" does not run", name);
    return seconds;
}

double ceiling_gflops(clamp_context *ctx)
{
    size_t items = 4096 * (size_t)clamp_context_device(ctx)->compute_units;
    if (clamp_context_device(ctx)->kind == CLAMP_DEVICE_CPU)
        items /= 8;
    double flops = 2.0 * CHAINS * ROUNDS * (double)(items * vector_width(ctx));
    return flops / probe_seconds(ctx, "compute", items) / 1e9;
}

double ceiling_bandwidth(clamp_context *ctx)
{
    size_t bytes = STREAM_BYTES;
    while (bytes > clamp_context_device(ctx)->max_allocation_bytes / 2)
        bytes /= 2;
    size_t items = bytes / sizeof(float) / vector_width(ctx);
    return 2.0 * (double)bytes / probe_seconds(ctx, "stream", items) / 1e9;
}

struct stock_product {
    cl_command_queue queue;
    cl_mem a, b, c;
    struct gemm_shape shape;
};

static double run_stock(void *work)
{
    struct stock_product *p = work;
    size_t m = (size_t)p->shape.m, n = (size_t)p->shape.n, k = (size_t)p->shape.k;
    bool transpose_a = p->shape.layout[0] == 't', transpose_b = p->shape.layout[1] == 't';
    double start = seconds_now();
    CLBlastStatusCode status = CLBlastSgemm(
        CLBlastLayoutRowMajor, transpose_a ? CLBlastTransposeYes : CLBlastTransposeNo,
        transpose_b ? CLBlastTransposeYes : CLBlastTransposeNo, m, n, k, 1, p->a, 0,
        transpose_a ? m : k, p->b, 0, transpose_b ? k : n, 0, p->c, 0, n, &p->queue, NULL);
    if (status == CLBlastSuccess && clFinish(p->queue) == CL_SUCCESS)
        return seconds_now() - start;
    complain("CLBlast's Sgemm failed with status %d. Try a smaller --size", status);
    return NAN;
}

static cl_mem random_buffer(clamp_context *ctx, int64_t count)
{
    cl_mem buffer = NULL;
    clamp_tensor *random = clamp_uniform(ctx, CLAMP_F32, CLAMP_DIMS(count), -1, 1);
    float *values = clamp_ok(ctx) ? allocate(count, sizeof *values) : NULL;
    if (values && clamp_tensor_read(random, CLAMP_F32, values, count))
        buffer = clCreateBuffer(context_of(clamp_context_queue(ctx)), CL_MEM_COPY_HOST_PTR,
                                (size_t)count * sizeof *values, values, NULL);
    clamp_release(&random);
    free(values);
    return buffer;
}

double stock_seconds(clamp_context *ctx, struct gemm_shape shape, double seconds)
{
    cl_mem buffers[] = {random_buffer(ctx, shape.m * shape.k),
                        random_buffer(ctx, shape.k * shape.n),
                        random_buffer(ctx, shape.m * shape.n)};
    struct stock_product product = {clamp_context_queue(ctx), buffers[0], buffers[1], buffers[2],
                                    shape};
    say("preparing stock CLBlast, which takes seconds unless the driver has it cached");
    double median = median_seconds(run_stock, &product, seconds);
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        if (buffers[i])
            clReleaseMemObject(buffers[i]);
    return median;
}
