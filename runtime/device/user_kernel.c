#include "device/user_kernel.h"

#include <string.h>

enum { INDEPENDENT_GROUP = 64 };

struct parameter {
    char type[128], name[128];
    cl_kernel_arg_address_qualifier space;
};

/* False if the driver does not say. */
static bool describe(const struct kernel *kernel, cl_uint index, struct parameter *parameter)
{
    return !clGetKernelArgInfo(kernel->handle, index, CL_KERNEL_ARG_TYPE_NAME,
                               sizeof parameter->type, parameter->type, NULL) &&
           !clGetKernelArgInfo(kernel->handle, index, CL_KERNEL_ARG_NAME, sizeof parameter->name,
                               parameter->name, NULL) &&
           !clGetKernelArgInfo(kernel->handle, index, CL_KERNEL_ARG_ADDRESS_QUALIFIER,
                               sizeof parameter->space, &parameter->space, NULL);
}

/* What was given, if the parameter cannot take it. */
static const char *mismatch(const struct arg *arg, const struct parameter *parameter)
{
    switch (arg->kind) {
    case ARG_INT:
        return strcmp(parameter->type, "int") == 0 ? NULL : "an int";
    case ARG_FLOAT:
        return strcmp(parameter->type, "float") == 0 ? NULL : "a float";
    case ARG_BYTES:
        return parameter->space == CL_KERNEL_ARG_ADDRESS_PRIVATE ? NULL : "bytes";
    default:
        return strcmp(parameter->type, "uchar*") == 0 &&
                       parameter->space == CL_KERNEL_ARG_ADDRESS_GLOBAL
                   ? NULL
                   : "a tensor, which needs CLAMP_TENSOR";
    }
}

static bool check_args(clamp_context *ctx, const struct kernel *kernel, const struct arg *args,
                       size_t count)
{
    cl_uint index = 0;
    size_t used = 0;
    for (; used < count && index < kernel->arg_count; used++) {
        struct parameter parameter;
        const char *given =
            describe(kernel, index, &parameter) ? mismatch(&args[used], &parameter) : NULL;
        if (given)
            return fail(ctx, CLAMP_ERROR_ARGUMENT,
                        "kernel %s takes `%s %s` as argument %zu, but was given %s", kernel->name,
                        parameter.type, parameter.name, used, given);
        index += args[used].kind == ARG_TENSOR ? 3 : 1;
    }
    return (used == count && index == kernel->arg_count) ||
           fail(ctx, CLAMP_ERROR_ARGUMENT, "kernel %s takes %s than the %zu arguments it was given",
                kernel->name, index < kernel->arg_count ? "more" : "fewer", count);
}

static bool ask(clamp_context *ctx, const struct kernel *kernel, cl_kernel_work_group_info what,
                size_t size, void *value)
{
    return device_check(
        ctx, clGetKernelWorkGroupInfo(kernel->handle, ctx->device->id, what, size, value, NULL),
        "describe a kernel");
}

static bool check_group(clamp_context *ctx, const struct kernel *kernel, int64_t items,
                        int group_size)
{
    size_t largest = kernel->max_local_size, required[3] = {0};
    cl_ulong local_bytes = 0;
    if (!ask(ctx, kernel, CL_KERNEL_COMPILE_WORK_GROUP_SIZE, sizeof required, required) ||
        !ask(ctx, kernel, CL_KERNEL_LOCAL_MEM_SIZE, sizeof local_bytes, &local_bytes))
        return false;
    if (items < 0 || items > INT32_MAX || group_size < 0 || (size_t)group_size > largest ||
        (group_size > 0 && items % group_size != 0))
        fail(ctx, CLAMP_ERROR_ARGUMENT,
             "kernel %s cannot run %lld items in groups of %d: it takes whole groups of at most "
             "%zu, and fewer than 2^31 items",
             kernel->name, (long long)items, group_size, largest);
    if (required[0] && (required[0] != (size_t)group_size || required[1] * required[2] != 1))
        fail(ctx, CLAMP_ERROR_ARGUMENT, "kernel %s requires groups of %zu x %zu x %zu, not %d",
             kernel->name, required[0], required[1], required[2], group_size);
    if (local_bytes > ctx->device->info->local_memory_bytes)
        fail(ctx, CLAMP_ERROR_ARGUMENT,
             "kernel %s needs %llu bytes of local memory, but the device has %llu", kernel->name,
             (unsigned long long)local_bytes,
             (unsigned long long)ctx->device->info->local_memory_bytes);
    return clamp_ok(ctx);
}

bool user_kernel_launch(clamp_context *ctx, struct kernel_id id, int64_t items, int group_size,
                        const struct arg *args, size_t arg_count)
{
    id.name = name_string(ctx, name_intern(ctx, id.name));
    const struct kernel *kernel = clamp_ok(ctx) ? kernel_find(ctx, id) : NULL;
    if (!kernel || !check_args(ctx, kernel, args, arg_count) ||
        !check_group(ctx, kernel, items, group_size))
        return false;

    /* What is left over runs in groups of one, so the kernel needs no check of its index. */
    int local_size = group_size > 0
                         ? group_size
                         : (int)min64(INDEPENDENT_GROUP, (int64_t)kernel->max_local_size);
    int64_t whole = items - items % local_size;
    return launch(ctx, id, (struct grid){1, whole, .local_size = local_size}, args, arg_count) &&
           launch(ctx, id, (struct grid){1, items - whole, .local_size = 1, .first = whole}, args,
                  arg_count);
}
