/* `clamp selftest` and `clamp devices`, with the shim preloaded. */
#include "support/program.h"

#include "device/sources.h"

#include <sys/stat.h>
#include <unistd.h>

static const char PRELOAD[] = "LD_PRELOAD=" SHIM_PATH;

/* The sanitizer's library would rather be loaded first. */
#define WITH_SHIM(...)                                                                             \
    CLAMP(PRELOAD, "ASAN_OPTIONS=verify_asan_link_order=0:intercept_tls_get_addr=0", __VA_ARGS__)

static const char *setting(char text[static 4096], const char *name, const char *value)
{
    snprintf(text, 4096, "%s=%s", name, value);
    return text;
}

/* A matmul engine of our own runs only where it is the chosen path. */
static bool is_used_here(const char *file)
{
    if (strstr(file, "bf16.cl"))
        return strstr(clamp_matmul_path(ctx, CLAMP_BF16), "dot");
    if (strstr(file, "mma"))
        return strcmp(clamp_matmul_path(ctx, CLAMP_F16), "CLBlast") != 0;
    if (strcmp(file, "gemm/splits.cl") == 0)
        return strcmp(clamp_kernel_shape(ctx), "gpu") == 0;
    bool only_for_cpu = strstr(file, "_strips.cl") || strstr(file, "/fused.cl");
    return !only_for_cpu || strcmp(clamp_kernel_shape(ctx), "cpu") == 0;
}

TEST(the_selftest_passes_and_runs_every_kernel)
{
    const char *path = temp_path("kernels");
    struct outcome run =
        WITH_SHIM(setting((char[4096]){0}, "SHIM_LOG", path), "selftest", "--json");
    CHECKF(run.status == 0 && json_field(run.json, "failed") == 0, "%s", run.out);
    CHECK(strstr(run.out, clamp_context_device(ctx)->driver) && strstr(run.out, "rows passed"));

    char *log = read_text_file(path), name[128], marked[132];
    int kernels = 0;
    for (const struct embedded_file *file = embedded_files; file->name; file++) {
        const char *at = (const char *)file->text;
        while (is_used_here(file->name) && (at = strstr(at, "\nkernel "))) {
            at = strstr(at, "void ");
            CHECK(sscanf(at, "void %127[a-z0-9_]", name) == 1);
            snprintf(marked, sizeof marked, "<%s>", name);
            CHECKF(strstr(log, marked), "the self-test never runs %s of cl/%s", name, file->name);
            kernels++;
        }
    }
    CHECK(kernels > 40 && strstr(log, "<Xgemm"));
    free(log);
}

static const char *failure_of(const json_t *result, const char *name)
{
    size_t i;
    json_t *row;
    json_array_foreach (json_object_get(result, "rows"), i, row) {
        const char *failure = json_string_value(json_object_get(row, "failure"));
        if (failure && strcmp(json_string_value(json_object_get(row, "name")), name) == 0)
            return failure;
    }
    return "";
}

TEST(a_broken_kernel_and_a_crash_each_fail_their_own_row)
{
    struct outcome run =
        WITH_SHIM("SHIM_EDIT=softmax_backward", "SHIM_FROM=(g - common)", "SHIM_TO=(g + common)",
                  "SHIM_CRASH=depthwise_gather", "selftest", "--json");
    CHECK_EXIT(run, 1, "2 of", "rows failed");
    CHECKF(strstr(failure_of(run.json, "softmax"), "softmax in fp32, gradient"), "%s", run.out);
    CHECK(strstr(failure_of(run.json, "convolutions"), "crashed"));
    CHECK(json_field(run.json, "passed") > 10);
    CHECK_EXIT(CLAMP("selftest", "--row", "softmax"), 0, "");
}

TEST(a_wrong_bf16_convolution_gives_way_to_clblast)
{
    struct outcome run = WITH_SHIM("CLAMP_KERNELS=cpu", "CLAMP_MATMUL=bf16-dot-emulated",
                                   "SHIM_EDIT=add_tile", "SHIM_FROM=] += sums[i]",
                                   "SHIM_TO=] -= sums[i]", "selftest", "--row", "convolutions");
    CHECK_EXIT(run, 0, "bf16-dot-emulated matmul fails its test");
}

TEST(mistakes_are_explained)
{
    CHECK_EXIT(CLAMP("selftest", "--row", "sofmax"), 2, "no row \"sofmax\"", "softmax");
    CHECK_EXIT(CLAMP("selftest", "--device", "abacus"), 1, "matches \"abacus\"");
    CHECK_EXIT(CLAMP("CLAMP_KERNELS=fast", "devices"), 1, "cannot be used", "cpu or gpu");
    CHECK(strstr(CLAMP("selftest", "--seconds", "0").out, "ran out of time"));
}

TEST(devices_shows_the_chosen_paths)
{
    struct outcome run = CLAMP("CLAMP_KERNELS=gpu", "CLAMP_MATMUL=clblast", "devices");
    CHECKF(strstr(run.out, "gpu-shaped") && strstr(run.out, "bf16: CLBlast") &&
               strstr(run.out, "MWG="),
           "%s", run.out);
}

TEST(an_nvidia_driver_with_no_icd_file_is_explained)
{
    /* Any library will do for the driver's. */
    const char *folder = temp_path("driver");
    CHECK(mkdir(folder, 0700) == 0 &&
          symlink(SHIM_PATH, temp_path("driver/libnvidia-opencl.so.1")) == 0);
    const char *search = getenv("LD_LIBRARY_PATH");
    char libraries[4096], vendors[4096];
    snprintf(libraries, sizeof libraries, "LD_LIBRARY_PATH=%s:%s", folder,
             search ? search : folder);
    setting(vendors, "OCL_ICD_VENDORS", folder);

    struct outcome run = CLAMP(libraries, vendors, "OCL_ICD_FILENAMES=", "devices");
    CHECK_EXIT(run, 1, "no OpenCL platform");
    CHECKF(strstr(run.out, "no ICD file") && strstr(run.out, "echo libnvidia-opencl.so.1 >"), "%s",
           run.out);

    write_temp_file("driver/nvidia.icd", "libnvidia-opencl.so.1\n", 22, "", 0);
    run = CLAMP(libraries, vendors, "OCL_ICD_FILENAMES=", "devices", "--json");
    const char *why = json_string_value(json_object_get(run.json, "missing_gpu"));
    CHECKF(why && strstr(why, "nvidia-smi") && !strstr(why, "ICD"), "%s", run.out);
}
