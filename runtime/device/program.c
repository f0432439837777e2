#include "device/program.h"

#include "device/cache.h"
#include "device/disk.h"
#include "device/sources.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct program {
    int file, prelude; /* name ids */
    int local_size;
    char *key_to_store; /* NULL unless it is still to go into the cache */
    cl_program handle;
};

struct programs {
    struct program *items;
    size_t count, capacity;
};

struct prelude prelude_copy(clamp_context *ctx, const char *text)
{
    return (struct prelude){name_string(ctx, name_intern(ctx, text))};
}

bool programs_open(clamp_context *ctx)
{
    ctx->device->programs = host_alloc(ctx, 1, sizeof *ctx->device->programs);
    return ctx->device->programs;
}

static void free_program(struct program *program)
{
    if (program->handle)
        clReleaseProgram(program->handle);
    free(program->key_to_store);
}

/* No fast-math flag: they let the compiler assume that NaN and infinity never occur. */
static void add_options(const struct device *device, struct kernel_id id, struct text *options)
{
    text_add(options,
             "-cl-std=CL1.2 -w -DFOR_CPU=%d -DDEVICE_WIDTH=%d -DLOCAL_SIZE=%d -DSPAN=%d%s%s",
             device->shape.for_cpu, device->shape.width, id.local_size, device->shape.span,
             device->exact_division ? " -cl-fp32-correctly-rounded-divide-sqrt" : "",
             id.file ? "" : " -cl-kernel-arg-info");
}

/* Everything that the compiled binary depends on. */
static char *make_cache_key(clamp_context *ctx, struct kernel_id id, const char *source)
{
    const clamp_device_info *info = ctx->device->info;
    struct text head = {0};
    text_add(&head, "program\n%s\n%s\n%s\n%s\n", info->platform, info->name, info->version,
             info->driver);
    add_options(ctx->device, id, &head);
    size_t size = head.length + strlen(source) + 2;
    char *key = host_alloc(ctx, size, 1);
    if (key)
        snprintf(key, size, "%s\n%s", head.chars, source);
    return key;
}

static cl_int build(const struct device *device, cl_program program, struct kernel_id id)
{
    struct text options = {0};
    add_options(device, id, &options);
    return clBuildProgram(program, 1, &device->id, options.chars, NULL, NULL);
}

static cl_program load_cached(const struct device *device, struct kernel_id id, const char *key)
{
    size_t size;
    unsigned char *binary = cache_load(key, &size);
    if (!binary)
        return NULL;
    const unsigned char *binaries[] = {binary};
    cl_program program =
        clCreateProgramWithBinary(device->context, 1, &device->id, &size, binaries, NULL, NULL);
    free(binary);
    if (program && build(device, program, id) != CL_SUCCESS) {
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
    if (!compiler_check_disk(ctx))
        return NULL;
    log_message(ctx, CLAMP_LOG_INFO, "compiling kernels: %s", id.user_op ? id.user_op : id.file);
    cl_int status;
    cl_program program = clCreateProgramWithSource(ctx->device->context, 1, &source, NULL, &status);
    if (!device_check(ctx, status, "create a program"))
        return NULL;
    status = build(ctx->device, program, id);
    if (status == CL_SUCCESS)
        return program;
    if (device_out_of_memory(status))
        device_check(ctx, status, "build a program");
    else if (compiler_check_disk(ctx))
        report_build_failure(ctx, program, id, status);
    clReleaseProgram(program);
    return NULL;
}

/* A user's whole program is not cached, as a binary no longer knows its parameters' types. */
static void obtain(clamp_context *ctx, struct program *program, struct kernel_id id)
{
    const char *prelude = name_string(ctx, program->prelude);
    char *source = id.file ? source_assemble(ctx, prelude, id.file) : host_string(ctx, prelude);
    char *key =
        source && id.file && ctx->device->program_cache ? make_cache_key(ctx, id, source) : NULL;
    program->handle = key ? load_cached(ctx->device, id, key) : NULL;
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

/* Storing needs room in the driver's cache as well as ours. */
static bool has_room_to_store(clamp_context *ctx, const char *folder)
{
    struct text why = {0};
    if (disk_is_full(folder, &why))
        text_add(&why, ". Free some space, or set XDG_CACHE_HOME to a folder on another disk");
    else if (!compiler_disk_is_full(ctx->device, &why))
        return true;
    log_message(ctx, CLAMP_LOG_WARNING, "the next run will compile kernels again: %s", why.chars);
    return false;
}

/* Binaries are stored only as the context closes, because asking for one makes PoCL compile every
 * kernel of the program once more, which would put off the first step by a third. */
static void store_binaries(clamp_context *ctx, const struct programs *programs)
{
    char folder[CACHE_MAX_PATH];
    bool announced = false;
    for (size_t i = 0; i < programs->count; i++) {
        const struct program *program = &programs->items[i];
        if (!program->key_to_store)
            continue;
        if (!cache_make_folder(folder) || !has_room_to_store(ctx, folder))
            return;
        if (!announced)
            log_message(ctx, CLAMP_LOG_INFO, "keeping the compiled kernels for later runs");
        announced = true;
        store_cached(program->handle, program->key_to_store);
    }
}

void programs_close(clamp_context *ctx)
{
    struct programs *programs = ctx->device->programs;
    if (!programs)
        return;
    if (clamp_ok(ctx))
        store_binaries(ctx, programs);
    for (size_t i = 0; i < programs->count; i++)
        free_program(&programs->items[i]);
    free(programs->items);
    free(programs);
}

/* The scan happens once for each kernel, not at each launch: see kernel_find. */
cl_program program_build(clamp_context *ctx, struct kernel_id id)
{
    if (id.local_size == 0)
        id.local_size = ctx->device->shape.local_size;
    struct program program = {name_intern(ctx, id.file ? id.file : ""),
                              name_intern(ctx, id.prelude.text ? id.prelude.text : ""),
                              id.local_size};
    if (!clamp_ok(ctx))
        return NULL;
    struct programs *programs = ctx->device->programs;
    for (size_t i = 0; i < programs->count; i++) {
        const struct program *known = &programs->items[i];
        if (known->file == program.file && known->prelude == program.prelude &&
            known->local_size == program.local_size)
            return known->handle;
    }

    obtain(ctx, &program, id);
    if (!clamp_ok(ctx) || !RESERVE(ctx, programs->items, programs->capacity, programs->count + 1)) {
        free_program(&program);
        return NULL;
    }
    programs->items[programs->count++] = program;
    return program.handle;
}
