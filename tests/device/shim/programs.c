/* Editing programs, and reusing them. */
#include "next.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_KEPT = 128 };

static struct kept {
    void *text; /* the source or the binary */
    size_t size;
    cl_program program;
    char options[512]; /* that it was built with; "" before that */
} kept[MAX_KEPT];
static int kept_count;

static cl_program edited;

cl_context clCreateContext(const cl_context_properties *properties, cl_uint num_devices,
                           const cl_device_id *devices,
                           void(CL_CALLBACK *notify)(const char *, const void *, size_t, void *),
                           void *user_data, cl_int *errcode_ret)
{
    static cl_context shared;
    if (refused(__func__, errcode_ret))
        return NULL;
    if (!shim.reuse)
        return counted(NEXT(clCreateContext)(properties, num_devices, devices, notify, user_data,
                                             errcode_ret));
    if (!shared)
        shared =
            NEXT(clCreateContext)(properties, num_devices, devices, notify, user_data, errcode_ret);
    clRetainContext(shared);
    return shared;
}

static cl_program find_kept(const void *text, size_t size)
{
    for (int i = 0; shim.reuse && i < kept_count; i++) {
        if (kept[i].size == size && memcmp(kept[i].text, text, size) == 0) {
            clRetainProgram(kept[i].program);
            return kept[i].program;
        }
    }
    return NULL;
}

static void *copy_of(const void *text, size_t size)
{
    void *copy = calloc(size + 1, 1);
    if (!copy)
        abort();
    return memcpy(copy, text, size);
}

static cl_program keep(cl_program program, const void *text, size_t size)
{
    if (shim.reuse && program && kept_count < MAX_KEPT) {
        NEXT(clRetainProgram)(program);
        kept[kept_count++] = (struct kept){copy_of(text, size), size, program};
    }
    return counted(program);
}

static bool edit(char *source)
{
    const char *kernel = getenv("SHIM_EDIT"), *from = getenv("SHIM_FROM"), *to = getenv("SHIM_TO");
    char *start = kernel && from && to ? strstr(source, kernel) : NULL;
    if (!start)
        return false;
    char *place = strstr(start, from);
    if (!place || strlen(from) != strlen(to))
        abort();
    while (*to)
        *place++ = *to++;
    return true;
}

cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char **strings,
                                     const size_t *lengths, cl_int *errcode_ret)
{
    if (refused(__func__, errcode_ret))
        return NULL;
    if (count != 1)
        abort();
    size_t size = lengths && *lengths ? *lengths : strlen(*strings);
    cl_program program = find_kept(*strings, size);
    if (program)
        return program;
    char *source = copy_of(*strings, size);
    bool changed = edit(source);
    program =
        NEXT(clCreateProgramWithSource)(context, 1, (const char **)&source, NULL, errcode_ret);
    free(source);
    edited = changed ? program : edited;
    return keep(program, *strings, size);
}

/* The kernel to edit neither comes from a cache of binaries nor goes into one. */
cl_program clCreateProgramWithBinary(cl_context context, cl_uint num_devices,
                                     const cl_device_id *device_list, const size_t *lengths,
                                     const unsigned char **binaries, cl_int *binary_status,
                                     cl_int *errcode_ret)
{
    const char *kernel = getenv("SHIM_EDIT");
    if (refused(__func__, errcode_ret) ||
        (kernel && memmem(*binaries, *lengths, kernel, strlen(kernel))))
        return NULL;
    cl_program program = find_kept(*binaries, *lengths);
    if (program && binary_status)
        *binary_status = CL_SUCCESS;
    if (program)
        return program;
    return keep(NEXT(clCreateProgramWithBinary)(context, num_devices, device_list, lengths,
                                                binaries, binary_status, errcode_ret),
                *binaries, *lengths);
}

cl_int clGetProgramInfo(cl_program program, cl_program_info name, size_t size, void *value,
                        size_t *size_ret)
{
    if (program == edited)
        return CL_INVALID_PROGRAM;
    PASS_ON(clGetProgramInfo, false, program, name, size, value, size_ret);
}

cl_int clBuildProgram(cl_program program, cl_uint num_devices, const cl_device_id *device_list,
                      const char *options, void(CL_CALLBACK *notify)(cl_program, void *),
                      void *user_data)
{
    char wanted[sizeof kept->options], *built = NULL;
    snprintf(wanted, sizeof wanted, "(%s)", options ? options : "");
    for (int i = 0; i < kept_count; i++)
        built = kept[i].program == program ? kept[i].options : built;
    cl_int status = injected(__func__, false);
    if (status || (built && strcmp(built, wanted) == 0))
        return status;
    status = NEXT(clBuildProgram)(program, num_devices, device_list, options, notify, user_data);
    if (built && !status)
        memcpy(built, wanted, sizeof wanted);
    return status;
}
