/* Cache folders with no room. */
#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier): for RTLD_NEXT
#include "support/test.h"

#include <CL/cl.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *full_folder;
static int full_error;

/* Replaces the C library's, with which libclamp asks for room. */
int posix_fallocate(int fd, off_t offset, off_t len)
{
    (void)offset;
    (void)len;
    char link[64], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    bool known = readlink(link, path, sizeof path - 1) > 0;
    return known && full_folder && strstr(path, full_folder) ? full_error : 0;
}

static cl_int failed_build; /* if set, the disk fills up during a build, which ends with this */

/* Stands in front of the loader's. */
cl_int clBuildProgram(cl_program program, cl_uint num_devices, const cl_device_id *device_list,
                      const char *options, void(CL_CALLBACK *pfn_notify)(cl_program, void *),
                      void *user_data)
{
    if (failed_build) {
        full_error = ENOSPC;
        return failed_build;
    }
    __typeof__(clBuildProgram) *real;
    *(void **)&real = dlsym(RTLD_NEXT, "clBuildProgram");
    return real(program, num_devices, device_list, options, pfn_notify, user_data);
}

static void keep_warning(void *user, clamp_log_level level, const char *message)
{
    if (level == CLAMP_LOG_WARNING)
        snprintf(user, 4096, "%s", message);
}

/* Defining one builds its program from source, unless libclamp's cache has it. */
static void define_op(clamp_context *other)
{
    clamp_elementwise_op_new(other, "twice",
                             CLAMP_ELEMENTWISE_OPTS(.forward = "2 * a", .derivatives = {"2"}));
}

TEST(no_room_for_pocls_cache_is_an_error_that_names_the_disk)
{
    clamp_context *other = clamp_open(CLAMP_OPEN_OPTS(.program_cache = 0));
    const char *folder = temp_path("pocl cache");
    CHECK(mkdir(folder, 0700) == 0);
    setenv("POCL_CACHE_DIR", folder, 1); /* PoCL itself has read it already */
    full_folder = "pocl cache";
    if (strcmp(clamp_context_device(other)->platform, "Portable Computing Language") == 0) {
        full_error = ENOSPC;
        define_op(other);
        CHECK_ERROR_IN(other, CLAMP_ERROR_KERNEL, "the disk at /", "is full", folder,
                       "POCL_CACHE_DIR");
        full_error = EDQUOT;
        clamp_zeros(other, CLAMP_F32, CLAMP_SCALAR);
        CHECK_ERROR_IN(other, CLAMP_ERROR_KERNEL, "your quota on the disk at /", folder);
    }
    full_folder = NULL;
    define_op(other);
    CHECKF(clamp_ok(other), "%s", clamp_error_message(other));
    clamp_close(&other);
}

static double square_of_three(clamp_context *other)
{
    clamp_tensor *x = clamp_full(other, CLAMP_F32, CLAMP_DIMS(1, 1), 3);
    return clamp_tensor_item(clamp_matmul(x, x));
}

TEST(no_room_for_clblasts_kernels_names_the_disk_too)
{
    if (strcmp(clamp_context_device(ctx)->platform, "Portable Computing Language") != 0)
        return;
    const char *folder = temp_path("cache for CLBlast");
    CHECK(mkdir(folder, 0700) == 0);
    setenv("POCL_CACHE_DIR", folder, 1);
    full_folder = "cache for CLBlast";
    full_error = 0;
    clamp_context *other = clamp_open(NULL);
    CHECK(square_of_three(ctx) == 9 && square_of_three(other) == 9);
    clamp_close(&other); /* now CLBlast's program must be built again, and none of ours */

    const cl_int failures[] = {CL_SUCCESS, CL_BUILD_PROGRAM_FAILURE, CL_OUT_OF_HOST_MEMORY};
    for (size_t i = 0; i < COUNT_OF(failures); i++) {
        failed_build = failures[i];
        full_error = failed_build ? 0 : ENOSPC;
        square_of_three(ctx);
        CHECK_ERROR(CLAMP_ERROR_KERNEL, "the disk at /", "is full", folder);
    }
    failed_build = CL_SUCCESS;
    full_folder = NULL;
    CHECK_EQ(square_of_three(ctx), 9);
}

TEST(no_room_for_our_cache_is_a_warning_that_names_the_disk)
{
    char warning[4096] = "";
    setenv("XDG_CACHE_HOME", temp_path("our cache"), 1);
    full_folder = "our cache/libclamp";
    full_error = ENOSPC;
    clamp_context *other = clamp_open(CLAMP_OPEN_OPTS(.log = keep_warning, .log_user = warning));
    CHECK_EQ(clamp_tensor_item(clamp_full(other, CLAMP_F32, CLAMP_SCALAR, 3)), 3);
    clamp_close(&other);
    CHECKF(strstr(warning, "the disk at /") && strstr(warning, temp_path("our cache/libclamp")),
           "%s", warning);
    full_folder = NULL;
}
