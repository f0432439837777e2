/* Building, caching and launching kernels. */
#include "support/program.h"

#include "device/cache.h"
#include "tensor/tensor.h"

#include <glob.h>
#include <unistd.h>

#define PROBE "kernel void put(global int *out, int at) { out[at] = 7; }\n"

/* Runs a small program in a new context. Returns how many programs came from the cache. */
static uint64_t run_in_new_context(const char *prelude, int program_cache)
{
    clamp_context *other = clamp_open(CLAMP_OPEN_OPTS(.program_cache = program_cache));
    clamp_tensor *out = tensor_new(other, CLAMP_I32, SCALAR_SHAPE);
    LAUNCH(other, ((struct kernel_id){"lib/fault_record.h", "put", prelude_copy(other, prelude)}),
           grid_items(1), arg_whole(out), arg_int(0));
    CHECKF(clamp_tensor_item(out) == 7, "%s", clamp_error_message(other));
    uint64_t hits = clamp_context_counters(other)->program_cache_hits;
    clamp_close(&other);
    return hits;
}

static void damage_entries(const char *pattern, int how)
{
    glob_t found;
    CHECK(glob(pattern, 0, NULL, &found) == 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        FILE *file = fopen(found.gl_pathv[i], "r+b");
        if (!CHECK(file) || !file)
            continue;
        fseek(file, -40, SEEK_END);
        if (how == 0)
            fputs("damaged", file);
        else
            CHECK(ftruncate(fileno(file), how == 1 ? ftell(file) : 0) == 0);
        fclose(file);
    }
    globfree(&found);
}

static char *copy_of_variable(const char *name)
{
    const char *value = getenv(name);
    return value ? strdup(value) : NULL;
}

TEST(a_damaged_or_unwritable_cache_is_only_a_miss)
{
    char *original = copy_of_variable("XDG_CACHE_HOME");
    setenv("XDG_CACHE_HOME", temp_path("a caché"), 1);
    CHECK_EQ(run_in_new_context(PROBE, 1), 0);
    CHECK_EQ(run_in_new_context(PROBE, 1), 1);
    CHECK_EQ(run_in_new_context(PROBE, 0), 0);
    for (int how = 0; how < 3; how++) {
        damage_entries(temp_path("a caché/libclamp/*"), how);
        CHECK_EQ(run_in_new_context(PROBE, 1), 0);
        CHECK_EQ(run_in_new_context(PROBE, 1), 1);
    }

    /* Other source or other options are another entry. */
    CHECK_EQ(run_in_new_context("kernel void put(global int *o, int i) { o[i] = 7; }\n", 1), 0);
    char *shape = copy_of_variable("CLAMP_KERNELS");
    setenv("CLAMP_KERNELS", ctx->device->shape.for_cpu ? "gpu" : "cpu", 1);
    CHECK_EQ(run_in_new_context(PROBE, 1), 0);
    setenv("CLAMP_KERNELS", shape ? shape : "", 1);
    free(shape);

    setenv("XDG_CACHE_HOME", write_temp_file("not a folder", "", 0, "", 0), 1);
    CHECK_EQ(run_in_new_context(PROBE, 1), 0);
    CHECK_EQ(run_in_new_context(PROBE, 1), 0);
    setenv("XDG_CACHE_HOME", original ? original : "", 1);
    free(original);
}

TEST(a_kernel_that_does_not_build_gives_the_compilers_log)
{
    struct kernel_id broken = {"lib/fault_record.h", "k",
                               PRELUDE("kernel void k(int i) { no_such_name = i; }\n")};
    CHECK(!LAUNCH(ctx, broken, grid_items(1), arg_int(0)));
    CHECK_ERROR(CLAMP_ERROR_KERNEL, "cl/lib/fault_record.h", "do not build", "no_such_name");
    LAUNCH(ctx, KERNEL("missing.cl", "k"), grid_items(1), arg_int(0));
    CHECK_ERROR(CLAMP_ERROR_KERNEL, "missing.cl");
}

TEST(wrong_arguments_are_caught_before_the_launch)
{
    const struct kernel_id put = {"lib/fault_record.h", "put", PRELUDE(PROBE)};
    clamp_tensor *out = tensor_new(ctx, CLAMP_I32, SCALAR_SHAPE);
    LAUNCH(ctx, put, grid_items(1), arg_whole(out));
    CHECK_ERROR(CLAMP_ERROR_INTERNAL, "2 parameters, but 1");
    LAUNCH(ctx, put, grid_items(1), arg_whole(out), arg_int(INT64_C(1) << 32));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "32-bit");
}

TEST(test_buffers_are_poisoned_and_guarded)
{
    CHECK_VALUES(tensor_new(ctx, CLAMP_F16, SHAPE(2)), 0, NAN, NAN);
    clamp_tensor *out = tensor_new(ctx, CLAMP_I32, SHAPE(3));
    LAUNCH(ctx, ((struct kernel_id){"lib/fault_record.h", "put", PRELUDE(PROBE)}), grid_items(1),
           arg_whole(out), arg_int(3));
    clamp_release(&out);
    CHECK_ERROR(CLAMP_ERROR_INTERNAL, "wrote to byte 12");
}

TEST(the_pool_lets_go_of_shapes_that_do_not_return)
{
    clamp_context *other = clamp_open(NULL);
    for (int64_t megabytes = 16; megabytes <= 128; megabytes += 4)
        object_unref(pool_take(other, (size_t)megabytes << 20, LIFETIME_STEP));
    CHECK(clamp_context_counters(other)->peak_bytes < (uint64_t)650 << 20);

    pool_take(other, clamp_context_device(other)->max_allocation_bytes + 1, LIFETIME_STEP);
    CHECK_ERROR_IN(other, CLAMP_ERROR_MEMORY, "in one piece", "smaller batch");
    clamp_close(&other);
}
