/* Choosing a method, finding its kernels, and the sizes of their work-groups. */
#include "support/test.h"

#include "device/method.h"
#include "device/shim/shim.h"
#include "tensor/tensor.h"

#define SOURCE                                                                                     \
    "kernel void sizes(global int *out) { if (get_global_id(0) == 0) { out[0] = LOCAL_SIZE; "      \
    "out[1] = get_local_size(0); out[2] = get_num_groups(0); } }\n"

static struct kernel_id sizes_kernel(int local_size)
{
    return (struct kernel_id){"lib/fault_record.h", "sizes", PRELUDE(SOURCE),
                              .local_size = local_size};
}

static clamp_tensor *sizes_of(clamp_context *other, int local_size, struct grid grid)
{
    clamp_tensor *out = tensor_new(other, CLAMP_I32, SHAPE(3));
    LAUNCH(other, sizes_kernel(local_size), grid, arg_whole(out));
    return out;
}

static bool fits(clamp_context *other, const void *local_size)
{
    return kernel_fits(other, sizes_kernel(*(const int *)local_size));
}

/* Whatever the environment asks for. */
static clamp_context *open_gpu_shaped(void)
{
    setenv("CLAMP_KERNELS", "gpu", 1);
    return clamp_open(NULL);
}

TEST(the_first_method_that_supports_the_problem_is_chosen)
{
    static const struct method for_cpu = {CAP_CPU_KERNELS}, sized = {CAP_GPU_KERNELS, fits}, any;
    const struct method *const table[] = {&for_cpu, &sized, &any};
    shim.max_local_size = 48;
    clamp_context *other = open_gpu_shaped();
    CHECK(METHOD_FOR(other, table, &(int){32}) == &sized);
    CHECK(METHOD_FOR(other, table, &(int){64}) == &any);
    CHECK(METHOD_FOR(other, table, &(int){1 << 30}) == &any);
    CHECK(clamp_ok(other));
    clamp_close(&other);
    shim = (struct shim){0};
}

TEST(a_kernels_own_work_group_size_is_exact)
{
    CHECK_VALUES(sizes_of(ctx, 32, grid_items(65)), 0, 32, 32, 3);
    CHECK_VALUES(sizes_of(ctx, 32, grid_groups(5)), 0, 32, 32, 5);
    shim.max_local_size = 48;
    sizes_of(ctx, 64, grid_items(1));
    CHECK_ERROR(CLAMP_ERROR_KERNEL, "work-groups of 64", "at most 48");
    shim = (struct shim){0};
}

TEST(the_devices_work_group_size_shrinks_to_a_kernels_limit)
{
    shim.max_local_size = 48;
    clamp_context *other = open_gpu_shaped();
    CHECK_VALUES(sizes_of(other, 0, (struct grid){2, 65}), 0, 32, 32, 6);

    /* Its grid has rows that are longer than such a work-group. */
    clamp_tensor *y = clamp_softmax(clamp_zeros(other, CLAMP_F32, CLAMP_DIMS(2, 4, 300)), 1);
    double *values = values_of(y);
    for (int i = 0; i < 2 * 4 * 300; i++)
        if (!CHECK_EQ(values[i], 0.25))
            break;
    free(values);
    clamp_close(&other);
    shim = (struct shim){0};
}

TEST(kernels_are_found_again_as_their_index_grows)
{
    enum { COUNT = 40 };
    char source[COUNT * 40] = "", name[16];
    for (int i = 0; i < COUNT; i++)
        snprintf(source + strlen(source), 40, "kernel void k%d(int i) {}\n", i);
    clamp_context *other = clamp_open(CLAMP_OPEN_OPTS(.program_cache = 0));
    for (int i = 0; i < 2 * COUNT; i++) {
        snprintf(name, sizeof name, "k%d", i % COUNT);
        const struct kernel *kernel =
            kernel_find(other, (struct kernel_id){"lib/fault_record.h",
                                                  name_string(other, name_intern(other, name)),
                                                  prelude_copy(other, source)});
        CHECK(kernel && strcmp(kernel->name, name) == 0);
    }
    CHECK(kernel_name_at(other, COUNT - 1) && !kernel_name_at(other, COUNT));
    CHECK_EQ(clamp_context_counters(other)->programs_built, 1);
    clamp_close(&other);
}
