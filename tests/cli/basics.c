/* Usage and devices. */
#include "support/program.h"

#include <sys/stat.h>
#include <unistd.h>

TEST(wrong_usage_exits_with_2_and_names_the_mistake)
{
    CHECK_EXIT(CLAMP("trian"), 2, "no command \"trian\"", "train");
    CHECK_EXIT(CLAMP("train"), 2, "--model is missing");
    CHECK_EXIT(CLAMP("train", "--model", "mlp", "--epoch", "1"), 2, "unknown flag --epoch",
               "--help");
    CHECK_EXIT(CLAMP("train", "--model", "resnet"), 2, "--model must be one of mlp");
    CHECK_EXIT(CLAMP("train", "--model", "mlp", "--batch", "0"), 2,
               "--batch must be a whole number");
    CHECK_EXIT(CLAMP("train", "--model", "mlp", "--steps", "1e3"), 2, "\"1e3\"");
    CHECK_EXIT(CLAMP("train", "--model", "mlp", "--lr", "0,01"), 2, "\"0,01\"");
    CHECK_EXIT(CLAMP("train", "--model", "mlp", "--lr=nan"), 2, "--lr must be a number");
    CHECK_EXIT(CLAMP("train", "--model", "mlp", "--log", "--json"), 2, "--log needs a value");
    CHECK_EXIT(CLAMP("train", "--model", "mlp", "--steps", "1", "--epochs", "1"), 2, "not both");
    CHECK_EXIT(CLAMP("train", "--model", "mlp", "--images", "x"), 2, "--labels");
    CHECK_EXIT(CLAMP("bench"), 2, "missing");

    struct outcome help = CLAMP("train", "--help");
    CHECK(help.status == 0 && strstr(help.out, "--precision fp32|fp16|bf16"));
}

TEST(wrong_usage_also_ends_with_json_if_it_was_asked_for)
{
    const char *const *cases[] = {
        WORDS("trian", "--json"),
        WORDS("train", "--batch", "\"\xff", "--json"),
        WORDS("train", "--json"),
        WORDS("train", "--model", "mlp", "--log", "--json"),
        WORDS("selftest", "--json", "--nonesuch"),
        WORDS("bench", "matmul", "--rows", "2000000000", "--json"),
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct outcome run = program_wait(program_start("clamp", cases[i]));
        CHECK(run.status == 2 && strchr(run.out, '\n') == strrchr(run.out, '\n'));
        CHECKF(json_string_length(json_object_get(run.json, "error")) > 10, "%zu: %s", i, run.out);
    }
    CHECK(*CLAMP("train").out == '\0');
}

TEST(devices_are_listed_and_chosen)
{
    const clamp_device_info *ours = clamp_context_device(ctx);
    struct outcome run = CLAMP("devices", "--json");
    json_t *device = json_array_get(json_object_get(run.json, "devices"), (size_t)ours->index);
    CHECK(run.status == 0 && json_is_true(json_object_get(device, "chosen")));
    CHECK(strstr(CLAMP("devices", "--device", ours->name).out, "<- chosen"));
    CHECK_EXIT(CLAMP("CLAMP_DEVICE=abacus", "devices"), 1, "matches \"abacus\"", ours->name);
    CHECK_EXIT(CLAMP("devices", "--device", "99"), 1, "matches \"99\"");
    CHECK_EXIT(CLAMP("CLAMP_KERNELS=fast", "train", "--model", "mlp"), 1, "cpu or gpu");
}

TEST(no_platform_is_explained)
{
    char vendors[4096];
    mkdir(temp_path("no vendors"), 0700);
    snprintf(vendors, sizeof vendors, "OCL_ICD_VENDORS=%s", temp_path("no vendors"));
    CHECK_EXIT(CLAMP(vendors, "OCL_ICD_FILENAMES=", "devices"), 1, "no OpenCL platform",
               "pocl-opencl-icd");
    struct outcome run = CLAMP(vendors, "OCL_ICD_FILENAMES=", "train", "--model", "mlp", "--json");
    CHECK_EXIT(run, 1, "no OpenCL platform");
    CHECK(json_is_string(json_object_get(run.json, "error")));
}

TEST(a_driver_that_only_some_loaders_are_told_of_gets_the_folder_cure)
{
    const char *folder = temp_path("driver"), *search = getenv("LD_LIBRARY_PATH");
    CHECK(mkdir(folder, 0700) == 0 && /* any library will do for the driver's */
          symlink(SHIM_PATH, temp_path("driver/libnvidia-opencl.so.1")) == 0);
    char libraries[4096], in_folder[4096], in_file[4096];
    snprintf(libraries, sizeof libraries, "LD_LIBRARY_PATH=%s:%s", folder,
             search ? search : folder);
    snprintf(in_folder, sizeof in_folder, "OCL_ICD_VENDORS=%s", folder);
    snprintf(in_file, sizeof in_file, "OCL_ICD_VENDORS=%s",
             write_temp_file("nvidia.icd", "libnvidia-opencl.so.1\n", 22, "", 0));
    const char *settings[][2] = {{in_folder, "OCL_ICD_FILENAMES=libnvidia-opencl.so.1"},
                                 {in_file, "OCL_ICD_FILENAMES="}};
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        const char *out = CLAMP(libraries, settings[i][0], settings[i][1], "devices").out;
        CHECKF(strstr(out, "export OCL_ICD_VENDORS=") && !strstr(out, "reboot"), "%s", out);
    }
}

TEST(an_unwritable_cache_does_not_hide_the_device)
{
    char cache[4096];
    snprintf(cache, sizeof cache, "XDG_CACHE_HOME=%s", write_temp_file("a file", "", 0, "", 0));
    struct outcome run = CLAMP(cache, "devices");
    CHECK(run.status == 0 && strstr(run.out, "<- chosen"));
}
