/* Cache folders with no room. */
#include "support/test.h"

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
