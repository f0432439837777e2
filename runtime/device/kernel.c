#include "device/kernel.h"

#include <stdlib.h>

struct entry {
    struct kernel_id id;
    struct kernel kernel;
};

struct kernels {
    struct entry *entries;
    size_t count, capacity;
    uint32_t *slots; /* an open-addressed table of indices + 1; 0 is free */
    size_t slot_count;
};

static uint32_t *find_slot(const struct kernels *kernels, struct kernel_id id)
{
    const uint64_t key =
        ((uintptr_t)id.file * 31 + (uintptr_t)id.name) * 31 + (uintptr_t)id.prelude.text;
    size_t at = (key * 0x9e3779b97f4a7c15u >> 32) % kernels->slot_count;
    for (; kernels->slots[at]; at = (at + 1) % kernels->slot_count) {
        const struct kernel_id *known = &kernels->entries[kernels->slots[at] - 1].id;
        if (known->file == id.file && known->name == id.name &&
            known->prelude.text == id.prelude.text && known->local_size == id.local_size)
            break;
    }
    return &kernels->slots[at];
}

/* For one more entry. */
static bool make_room(clamp_context *ctx, struct kernels *kernels)
{
    if (!RESERVE(ctx, kernels->entries, kernels->capacity, kernels->count + 1))
        return false;
    if (kernels->slot_count >= 2 * kernels->capacity)
        return true;

    uint32_t *slots = host_alloc(ctx, 2 * kernels->capacity, sizeof *slots);
    if (!slots)
        return false;
    free(kernels->slots);
    kernels->slots = slots;
    kernels->slot_count = 2 * kernels->capacity;
    for (size_t i = 0; i < kernels->count; i++)
        *find_slot(kernels, kernels->entries[i].id) = (uint32_t)i + 1;
    return true;
}

bool kernels_open(clamp_context *ctx)
{
    struct kernels *kernels = ctx->device->kernels = host_alloc(ctx, 1, sizeof *kernels);
    return kernels && make_room(ctx, kernels);
}

void kernels_close(clamp_context *ctx)
{
    struct kernels *kernels = ctx->device->kernels;
    if (!kernels)
        return;
    for (size_t i = 0; i < kernels->count; i++)
        clReleaseKernel(kernels->entries[i].kernel.handle);
    free(kernels->entries);
    free(kernels->slots);
    free(kernels);
}

/* For exactly id.local_size. */
static bool create(clamp_context *ctx, struct kernel_id id, struct kernel *kernel)
{
    cl_program program = program_build(ctx, id);
    if (!program)
        return false;
    *kernel = (struct kernel){.name = id.name,
                              .local_size = id.local_size,
                              .misuse = id.file ? CLAMP_ERROR_INTERNAL : CLAMP_ERROR_ARGUMENT};
    cl_int status;
    kernel->handle = clCreateKernel(program, id.name, &status);
    if (status == CL_INVALID_KERNEL_NAME)
        fail(ctx, kernel->misuse, "the source has no kernel \"%.100s\"", id.name);
    if (!device_check(ctx, status, "create a kernel"))
        return false;

    status = clGetKernelInfo(kernel->handle, CL_KERNEL_NUM_ARGS, sizeof kernel->arg_count,
                             &kernel->arg_count, NULL);
    if (status == CL_SUCCESS)
        status =
            clGetKernelWorkGroupInfo(kernel->handle, ctx->device->id, CL_KERNEL_WORK_GROUP_SIZE,
                                     sizeof(size_t), &kernel->max_local_size, NULL);
    if (status != CL_SUCCESS)
        clReleaseKernel(kernel->handle);
    return device_check(ctx, status, "describe a kernel");
}

static bool is_within_limit(const struct kernel *kernel)
{
    return (size_t)kernel->local_size <= kernel->max_local_size;
}

/* A user's kernel does not see LOCAL_SIZE, and each of its launches has a size of its own. */
static bool create_within_limit(clamp_context *ctx, struct kernel_id id, struct kernel *kernel)
{
    bool may_shrink = id.local_size == 0 && id.file;
    if (id.local_size == 0)
        id.local_size = ctx->device->shape.local_size;
    while (create(ctx, id, kernel)) {
        if (!may_shrink || is_within_limit(kernel) || id.local_size == 1)
            return true;
        clReleaseKernel(kernel->handle);
        do
            id.local_size /= 2;
        while (id.local_size > 1 && (size_t)id.local_size > kernel->max_local_size);
    }
    return false;
}

const struct kernel *kernel_find(clamp_context *ctx, struct kernel_id id)
{
    struct kernels *kernels = ctx->device->kernels;
    uint32_t found = *find_slot(kernels, id);
    if (found)
        return &kernels->entries[found - 1].kernel;

    struct entry entry = {id};
    if (!clamp_ok(ctx) || !make_room(ctx, kernels) || !create_within_limit(ctx, id, &entry.kernel))
        return NULL;
    kernels->entries[kernels->count++] = entry;
    *find_slot(kernels, id) = (uint32_t)kernels->count;
    return &kernels->entries[kernels->count - 1].kernel;
}

bool kernel_fits(clamp_context *ctx, struct kernel_id id)
{
    if (id.local_size > ctx->device->info->max_work_group)
        return false;
    const struct kernel *kernel = kernel_find(ctx, id);
    return kernel && is_within_limit(kernel);
}

struct kernel_id kernel_for_rows(clamp_context *ctx, struct kernel_id id, int64_t length)
{
    enum { WARP = 32, SHORT_ROW = 1024 };
    struct kernel_id narrow = id;
    narrow.local_size = WARP;
    bool is_short = clamp_ok(ctx) && ctx->device->shape.local_size > WARP && length <= SHORT_ROW;
    return is_short && kernel_fits(ctx, narrow) ? narrow : id;
}

const char *kernel_name_at(const clamp_context *ctx, size_t index)
{
    const struct kernels *kernels = ctx->device->kernels;
    return index < kernels->count ? kernels->entries[index].kernel.name : NULL;
}
