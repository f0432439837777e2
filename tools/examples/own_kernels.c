/* A program with its own queue, buffers, kernels and backward pass. It takes from libclamp only the
 * cast, the matmul, the loss scale and the fused AdamW, and learns y = x0 * x1 in fp16. */
#include <clamp/clamp.h>
#include <clamp/opencl.h>

#include <stdio.h>
#include <stdlib.h>

enum { BATCH = 256, IN = 3, HIDDEN = 64, STEPS = 400, WEIGHTS = IN * HIDDEN + HIDDEN };

static const char *source =
    "kernel void relu(global half *h) {\n"
    "    size_t i = get_global_id(0);\n"
    "    if (vload_half(i, h) < 0) vstore_half(0.0f, i, h);\n"
    "}\n"
    "kernel void relu_backward(global half *dh, global const half *h) {\n"
    "    size_t i = get_global_id(0);\n"
    "    if (vload_half(i, h) <= 0) vstore_half(0.0f, i, dh);\n"
    "}\n"
    "kernel void mse_backward(global half *dy, global const float *y, global const float *x,\n"
    "                         global const float *scale) {\n"
    "    size_t i = get_global_id(0);\n"
    "    float error = y[i] - x[3 * i] * x[3 * i + 1];\n"
    "    vstore_half(*scale * 2 * error / get_global_size(0), i, dy);\n"
    "}\n";

/* ---- The program's own OpenCL code ---- */

struct own {
    cl_context context;
    cl_command_queue queue;
    cl_program program;
};

static void need(cl_int status, const char *what)
{
    if (status != CL_SUCCESS) {
        fprintf(stderr, "could not %s: OpenCL status %d\n", what, status);
        exit(1);
    }
}

static struct own own_open(void)
{
    struct own own;
    cl_platform_id platform;
    cl_device_id device;
    cl_int status;
    need(clGetPlatformIDs(1, &platform, NULL), "find a platform");
    need(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL), "find a device");
    own.context = clCreateContext(NULL, 1, &device, NULL, NULL, &status);
    need(status, "create a context");
    own.queue = clCreateCommandQueue(own.context, device, 0, &status);
    need(status, "create a queue");
    own.program = clCreateProgramWithSource(own.context, 1, &source, NULL, &status);
    need(status ? status : clBuildProgram(own.program, 1, &device, "", NULL, NULL), "build");
    return own;
}

/* Each of the kernel's arguments is a buffer, and the list ends with NULL. */
static void own_run(const struct own *own, const char *name, size_t items, const cl_mem *args)
{
    cl_int status;
    cl_kernel kernel = clCreateKernel(own->program, name, &status);
    for (cl_uint i = 0; args[i] && status == CL_SUCCESS; i++)
        status = clSetKernelArg(kernel, i, sizeof(cl_mem), &args[i]);
    need(status ? status
                : clEnqueueNDRangeKernel(own->queue, kernel, 1, NULL, &items, NULL, 0, NULL, NULL),
         name);
    clReleaseKernel(kernel);
}

/* ---- The same memory, as libclamp sees it ---- */

struct matrix {
    cl_mem buffer;
    clamp_tensor *tensor;
};

static struct matrix matrix_new(const struct own *own, clamp_context *ctx, clamp_dtype dtype,
                                int rows, int columns)
{
    cl_int status;
    size_t bytes = clamp_dtype_size(dtype) * (size_t)rows * (size_t)columns;
    cl_mem buffer = clCreateBuffer(own->context, CL_MEM_READ_WRITE, bytes, NULL, &status);
    need(status, "create a buffer");
    struct matrix matrix = {buffer,
                            clamp_from_buffer(ctx, dtype, CLAMP_DIMS(rows, columns), buffer, 0)};
    if (clamp_ok(ctx))
        clReleaseMemObject(buffer); /* the tensor keeps it alive */
    return matrix;
}

/* All weights lie in one buffer, and so do their gradients and their 16-bit copy. */
struct flats {
    cl_mem weights, grads, copy;
};

struct weight {
    clamp_tensor *copy, *grad;
};

static struct weight weight_new(clamp_context *ctx, clamp_model *model, const char *name,
                                struct flats flats, clamp_dims shape, int offset)
{
    clamp_tensor *values = clamp_from_buffer(ctx, CLAMP_F32, shape, flats.weights, offset);
    struct weight weight = {clamp_from_buffer(ctx, CLAMP_F16, shape, flats.copy, offset),
                            clamp_from_buffer(ctx, CLAMP_F16, shape, flats.grads, offset)};
    clamp_tensor_assign(values, clamp_uniform(ctx, CLAMP_F32, shape, -0.5, 0.5));
    clamp_model_adopt_parameter(model, name, values, weight.grad, weight.copy);
    return weight;
}

static double mean_squared_error(const clamp_tensor *x, const clamp_tensor *y)
{
    float xs[BATCH][IN] = {{0}}, ys[BATCH] = {0};
    double sum = 0;
    clamp_tensor_read(x, CLAMP_F32, xs, (int64_t)BATCH * IN);
    clamp_tensor_read(y, CLAMP_F32, ys, BATCH);
    for (int i = 0; i < BATCH; i++)
        sum += (ys[i] - xs[i][0] * xs[i][1]) * (ys[i] - xs[i][0] * xs[i][1]);
    return sum / BATCH;
}

static void train(const struct own *own, clamp_context *ctx)
{
    struct flats flats = {matrix_new(own, ctx, CLAMP_F32, 1, WEIGHTS).buffer,
                          matrix_new(own, ctx, CLAMP_F16, 1, WEIGHTS).buffer,
                          matrix_new(own, ctx, CLAMP_F16, 1, WEIGHTS).buffer};
    clamp_model *model = clamp_model_new(ctx);
    struct weight w1 = weight_new(ctx, model, "w1", flats, CLAMP_DIMS(IN, HIDDEN), 0);
    struct weight w2 = weight_new(ctx, model, "w2", flats, CLAMP_DIMS(HIDDEN, 1), IN * HIDDEN);
    clamp_optim *adamw = clamp_adamw_new(model, CLAMP_ADAMW_OPTS(.lr = 1e-2));
    clamp_scaler *scaler = clamp_scaler_new(ctx, NULL);
    cl_mem scale = clamp_tensor_buffer(clamp_scaler_scale_view(scaler), NULL);

    struct matrix x = matrix_new(own, ctx, CLAMP_F32, BATCH, IN);
    struct matrix x16 = matrix_new(own, ctx, CLAMP_F16, BATCH, IN);
    struct matrix h = matrix_new(own, ctx, CLAMP_F16, BATCH, HIDDEN);
    struct matrix dh = matrix_new(own, ctx, CLAMP_F16, BATCH, HIDDEN);
    struct matrix y = matrix_new(own, ctx, CLAMP_F32, BATCH, 1);
    struct matrix dy = matrix_new(own, ctx, CLAMP_F16, BATCH, 1);

    for (int step = 0; step < STEPS && clamp_ok(ctx); step++) {
        float batch[BATCH][IN];
        for (int i = 0; i < BATCH; i++) {
            batch[i][0] = (float)(4 * drand48() - 2);
            batch[i][1] = (float)(4 * drand48() - 2);
            batch[i][2] = 1; /* for a bias */
        }
        need(clEnqueueWriteBuffer(own->queue, x.buffer, CL_TRUE, 0, sizeof batch, batch, 0, NULL,
                                  NULL),
             "write a batch");

        clamp_scope_begin(ctx, NULL); /* owns the transposed views */
        clamp_tensor_assign(x16.tensor, x.tensor);
        clamp_matmul_into(h.tensor, x16.tensor, w1.copy, NULL);
        own_run(own, "relu", (size_t)BATCH * HIDDEN, (cl_mem[]){h.buffer, NULL});
        clamp_matmul_into(y.tensor, h.tensor, w2.copy, NULL);

        own_run(own, "mse_backward", BATCH, (cl_mem[]){dy.buffer, y.buffer, x.buffer, scale, NULL});
        clamp_matmul_into(w2.grad, clamp_transpose(h.tensor, 0, 1), dy.tensor, NULL);
        clamp_matmul_into(dh.tensor, dy.tensor, clamp_transpose(w2.copy, 0, 1), NULL);
        own_run(own, "relu_backward", (size_t)BATCH * HIDDEN,
                (cl_mem[]){dh.buffer, h.buffer, NULL});
        clamp_matmul_into(w1.grad, clamp_transpose(x16.tensor, 0, 1), dh.tensor, NULL);

        clamp_optim_grads_ready(adamw, scaler);
        clamp_optim_clip_norm(adamw, 1);
        clamp_scaler_step(scaler, adamw); /* does nothing if a gradient overflowed */
        clamp_scaler_update(scaler);
        clamp_scope_end(ctx, NULL);
    }

    double loss = mean_squared_error(x.tensor, y.tensor);
    if (clamp_ok(ctx))
        printf("{\"loss\": %.4f, \"scale\": %.0f, \"skipped\": %lld}\n", loss,
               clamp_scaler_get_scale(scaler), (long long)clamp_scaler_skipped(scaler));
}

int main(void)
{
    struct own own = own_open();
    clamp_context *ctx = clamp_open_queue(own.queue, NULL);
    train(&own, ctx);
    bool ok = clamp_ok(ctx);
    if (!ok)
        fprintf(stderr, "%s\n", clamp_error_message(ctx));
    clamp_close(&ctx);

    clReleaseProgram(own.program);
    clReleaseCommandQueue(own.queue);
    clReleaseContext(own.context);
    return ok ? 0 : 1;
}
