#include "device/program.h"

#include "device/cache.h"
#include "device/sources.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct program {
    char *file, *prelude;
    char *key_to_store; /* NULL unless it is still to go into the cache */
    cl_program handle;
    struct kernel *kernels;
    size_t kernel_count, kernel_capacity;
};

struct programs {
    struct program *items;
    size_t count, capacity;
    char options[160];
};

bool programs_open(clamp_context *ctx)
{
    struct device *device = ctx->device;
    struct programs *programs = device->programs = host_alloc(ctx, 1, sizeof *programs);
    if (!programs)
        return false;
    /* No fast-math flag: they let the compiler assume that NaN and infinity never occur. */
    snprintf(programs->options, sizeof programs->options,
             "-cl-std=CL1.2 -w -DFOR_CPU=%d -DDEVICE_WIDTH=%d -DLOCAL_SIZE=%d -DSPAN=%d%s",
             device->shape.for_cpu, device->shape.width, device->shape.local_size,
             device->shape.span,
             device->exact_division ? " -cl-fp32-correctly-rounded-divide-sqrt" : "");
    return true;
}

static void free_program(struct program *program)
{
    for (size_t i = 0; i < program->kernel_count; i++)
        clReleaseKernel(program->kernels[i].handle);
    if (program->handle)
        clReleaseProgram(program->handle);
    free(program->kernels);
    free(program->file);
    free(program->prelude);
    free(program->key_to_store);
}

/* Everything that the compiled binary depends on. */
static char *make_cache_key(clamp_context *ctx, const char *source)
{
    const clamp_device_info *info = ctx->device->info;
    struct text head = {0};
    text_add(&head, "program\n%s\n%s\n%s\n%s\n%s\n", info->platform, info->name, info->version,
             info->driver, ctx->device->programs->options);
    size_t size = head.length + strlen(source) + 1;
    char *key = host_alloc(ctx, size, 1);
    if (key)
        snprintf(key, size, "%s%s", head.chars, source);
    return key;
}

static cl_int build(const struct device *device, cl_program program, const char *more_options)
{
    struct text options = {0};
    text_add(&options, "%s%s", device->programs->options, more_options);
    return clBuildProgram(program, 1, &device->id, options.chars, NULL, NULL);
}

static cl_program load_cached(const struct device *device, const char *key)
{
    size_t size;
    unsigned char *binary = cache_load(key, &size);
    if (!binary)
        return NULL;
    const unsigned char *binaries[] = {binary};
    cl_program program =
        clCreateProgramWithBinary(device->context, 1, &device->id, &size, binaries, NULL, NULL);
    free(binary);
    if (program && build(device, program, "") != CL_SUCCESS) {
        clReleaseProgram(program);
        return NULL;
    }
    return program;
}

static void store_cached(cl_program program, const char *key)
{
    size_t size = 0;
    if (clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL) || !size)
        return;
    unsigned char *binary = malloc(size);
    if (binary && !clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL))
        cache_store(key, binary, size);
    free(binary);
}

static void report_build_failure(clamp_context *ctx, cl_program program, struct kernel_id id,
                                 cl_int status)
{
    struct device *device = ctx->device;
    size_t size = 0;
    clGetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = calloc(size + 1, 1);
    if (log)
        clGetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    bool has_log = log && log[strspn(log, " \n")];
    fail(ctx, CLAMP_ERROR_KERNEL, "the kernels of %s%s do not build on %s (status %d). %s%s%s",
         id.user_op ? "op " : "cl/", id.user_op ? id.user_op : id.file, device->info->name, status,
         id.user_op ? "" : "Try another device or driver, and report this message. ",
         has_log ? "The compiler says:\n"
                 : "The compiler's log is empty, as when NVIDIA's driver lacks libnvidia-nvvm",
         has_log ? log : "");
    free(log);
}

static cl_program compile(clamp_context *ctx, struct kernel_id id, const char *source)
{
    log_message(ctx, CLAMP_LOG_INFO, "compiling kernels: %s", id.user_op ? id.user_op : id.file);
    cl_int status;
    cl_program program = clCreateProgramWithSource(ctx->device->context, 1, &source, NULL, &status);
    if (!device_check(ctx, status, "create a program"))
        return NULL;
    status = build(ctx->device, program, id.file ? "" : " -cl-kernel-arg-info");
    if (status == CL_SUCCESS)
        return program;
    if (device_out_of_memory(status))
        device_check(ctx, status, "build a program");
    else
        report_build_failure(ctx, program, id, status);
    clReleaseProgram(program);
    return NULL;
}

/* A user's whole program is not cached, as a binary no longer knows its parameters' types. */
static void obtain(clamp_context *ctx, struct program *program, struct kernel_id id)
{
    char *source =
        id.file ? source_assemble(ctx, id.prelude, id.file) : host_string(ctx, id.prelude);
    char *key =
        source && id.file && ctx->device->program_cache ? make_cache_key(ctx, source) : NULL;
    program->handle = key ? load_cached(ctx->device, key) : NULL;
    if (program->handle) {
        ctx->counters.program_cache_hits++;
        free(key);
    } else {
        program->handle = clamp_ok(ctx) ? compile(ctx, id, source) : NULL;
        program->key_to_store = key;
    }
    ctx->counters.programs_built += program->handle != NULL;
    free(source);
}

/* Binaries are stored only now, because asking for one makes PoCL compile every kernel of the
 * program once more, which would put off the first step by a third. */
void programs_close(clamp_context *ctx)
{
    struct programs *programs = ctx->device->programs;
    if (!programs)
        return;
    bool announced = false;
    for (size_t i = 0; i < programs->count; i++) {
        struct program *program = &programs->items[i];
        if (program->key_to_store && clamp_ok(ctx) && cache_is_writable()) {
            if (!announced)
                log_message(ctx, CLAMP_LOG_INFO, "keeping the compiled kernels for later runs");
            announced = true;
            store_cached(program->handle, program->key_to_store);
        }
        free_program(program);
    }
    free(programs->items);
    free(programs);
}

static struct program *find_program(clamp_context *ctx, struct kernel_id id)
{
    const char *file = id.file ? id.file : "", *prelude = id.prelude = id.prelude ? id.prelude : "";
    struct programs *programs = ctx->device->programs;
    for (size_t i = 0; i < programs->count; i++) {
        struct program *program = &programs->items[i];
        if (strcmp(program->file, file) == 0 && strcmp(program->prelude, prelude) == 0)
            return program;
    }

    struct program program = {.file = host_string(ctx, file), .prelude = host_string(ctx, prelude)};
    obtain(ctx, &program, id);
    if (!clamp_ok(ctx) || !RESERVE(ctx, programs->items, programs->capacity, programs->count + 1)) {
        free_program(&program);
        return NULL;
    }
    programs->items[programs->count] = program;
    return &programs->items[programs->count++];
}

bool program_build(clamp_context *ctx, struct kernel_id id)
{
    return find_program(ctx, id);
}

const struct kernel *program_kernel(clamp_context *ctx, struct kernel_id id)
{
    struct program *program = find_program(ctx, id);
    if (!program)
        return NULL;
    for (size_t i = 0; i < program->kernel_count; i++)
        if (strcmp(program->kernels[i].name, id.name) == 0)
            return &program->kernels[i];

    struct kernel kernel = {.name = name_string(ctx, name_intern(ctx, id.name)),
                            .misuse = id.file ? CLAMP_ERROR_INTERNAL : CLAMP_ERROR_ARGUMENT};
    if (!clamp_ok(ctx) ||
        !RESERVE(ctx, program->kernels, program->kernel_capacity, program->kernel_count + 1))
        return NULL;
    cl_int status;
    kernel.handle = clCreateKernel(program->handle, id.name, &status);
    if (status == CL_INVALID_KERNEL_NAME)
        fail(ctx, kernel.misuse, "the source has no kernel \"%.100s\"", id.name);
    if (!device_check(ctx, status, "create a kernel"))
        return NULL;
    status = clGetKernelInfo(kernel.handle, CL_KERNEL_NUM_ARGS, sizeof kernel.arg_count,
                             &kernel.arg_count, NULL);
    if (!device_check(ctx, status, "describe a kernel")) {
        clReleaseKernel(kernel.handle);
        return NULL;
    }
    program->kernels[program->kernel_count] = kernel;
    return &program->kernels[program->kernel_count++];
}

const char *clamp_kernel_shape(const clamp_context *ctx)
{
    return !ctx || !ctx->device ? NULL : ctx->device->shape.for_cpu ? "cpu" : "gpu";
}

const char *program_kernel_name(const clamp_context *ctx, size_t index)
{
    const struct programs *programs = ctx->device->programs;
    for (size_t i = 0; i < programs->count; index -= programs->items[i++].kernel_count)
        if (index < programs->items[i].kernel_count)
            return programs->items[i].kernels[index].name;
    return NULL;
}
