/* When the tensor cores are used, and with what tuning, with this device posing as one NVIDIA card
 * or another. */
#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier): for RTLD_NEXT
#include "support/test.h"

#include "blas/backend.h"
#include "blas/verify.h"
#include "device/cache.h"
#include "device/crash_guard.h"

#include <dlfcn.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

struct card {
    const char *name, *driver, *uuid; /* no UUID, as with an old driver, if NULL */
    cl_uint generation, bus;
};

static const struct card TUNED = {"Model A", "550.1", "0123456789abcde", 8, 1};
static const struct card *posing;

static cl_int answer(const void *value, size_t size, void *out, size_t room, size_t *size_out)
{
    if (out && room < size)
        return CL_INVALID_VALUE;
    if (out)
        memcpy(out, value, size);
    if (size_out)
        *size_out = size;
    return CL_SUCCESS;
}

/* Stands in front of the loader's. */
cl_int clGetDeviceInfo(cl_device_id device, cl_device_info param_name, size_t param_value_size,
                       void *param_value, size_t *param_value_size_ret)
{
    const char *text = !posing                              ? NULL
                       : param_name == CL_DEVICE_NAME       ? posing->name
                       : param_name == CL_DRIVER_VERSION    ? posing->driver
                       : param_name == 0x106a               ? posing->uuid
                       : param_name != CL_DEVICE_EXTENSIONS ? NULL
                       : posing->uuid ? "cl_nv_device_attribute_query cl_khr_device_uuid"
                                      : "cl_nv_device_attribute_query";
    if (text)
        return answer(text, strlen(text) + 1, param_value, param_value_size, param_value_size_ret);
    if (posing && param_name == 0x4001) /* the minor version, which CLBlast asks for */
        return answer(&(cl_uint){0}, sizeof(cl_uint), param_value, param_value_size,
                      param_value_size_ret);
    if (posing && (param_name == 0x4000 || param_name == 0x4008))
        return answer(param_name == 0x4000 ? &posing->generation : &posing->bus, sizeof(cl_uint),
                      param_value, param_value_size, param_value_size_ret);
    cl_int (*real)(cl_device_id, cl_device_info, size_t, void *, size_t *);
    *(void **)&real = dlsym(RTLD_NEXT, "clGetDeviceInfo");
    return real(device, param_name, param_value_size, param_value, param_value_size_ret);
}

/* The posing card's compiler does not know the instructions, or gets the signal in CARD_SIGNAL. */
cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char **strings,
                                     const size_t *lengths, cl_int *errcode_ret)
{
    const char *broken = "#error unknown instruction\n";
    cl_program (*real)(cl_context, cl_uint, const char **, const size_t *, cl_int *);
    *(void **)&real = dlsym(RTLD_NEXT, "clCreateProgramWithSource");
    if (lengths || strncmp(strings[0], "#define FORM", strlen("#define FORM")) != 0)
        return real(context, count, strings, lengths, errcode_ret);
    const char *fatal = getenv("CARD_SIGNAL");
    if (fatal)
        raise((int)strtol(fatal, NULL, 10));
    return real(context, 1, &broken, NULL, errcode_ret);
}

static struct text warnings;

static void keep_warning(void *user, clamp_log_level level, const char *message)
{
    (void)user;
    if (level == CLAMP_LOG_WARNING)
        text_add(&warnings, "%s\n", message);
}

static clamp_context *open_as(const struct card *card, const char *shape)
{
    posing = card;
    warnings = (struct text){0};
    setenv("CLAMP_KERNELS", shape, 1);
    unsetenv("CLAMP_MATMUL");
    return clamp_open(CLAMP_OPEN_OPTS(.log = keep_warning));
}

/* An empty cache of our own, but the driver's usual one for kernels. */
static void use_cache(const char *name)
{
    const char *base = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    struct text driver_cache = {0};
    text_add(&driver_cache, "%s%s/pocl/kcache",
             base   ? base
             : home ? home
                    : "/tmp",
             base ? "" : "/.cache");
    setenv("POCL_CACHE_DIR", driver_cache.chars, 0);
    setenv("XDG_CACHE_HOME", temp_path(name), 1);
}

static void close_card(clamp_context **context)
{
    clamp_close(context);
    posing = NULL;
}

static void store_on(struct card card, const char *text)
{
    clamp_context *context = open_as(&card, "gpu");
    CHECK(clamp_tuning_set(context, text) && clamp_tuning_store(context));
    close_card(&context);
}

static int64_t value_of(clamp_context *context, const char *name)
{
    const char *tuning = clamp_tuning_get(context), *word = tuning ? strstr(tuning, name) : NULL;
    return word ? strtoll(word + strlen(name) + 1, NULL, 10) : -1;
}

static int64_t loaded_on(struct card card, const char *name)
{
    clamp_context *context = open_as(&card, "gpu");
    int64_t value = value_of(context, name);
    CHECK(clamp_ok(context));
    close_card(&context);
    return value;
}

static bool allowed_on(const struct card *card, const char *shape)
{
    clamp_context *context = open_as(card, shape);
    bool allowed = clamp_tuning_allows(context, "MMA=1");
    CHECK(clamp_ok(context) && value_of(context, "MMA") == allowed);
    close_card(&context);
    return allowed;
}

TEST(they_are_on_by_default_from_generation_8)
{
    use_cache("untuned");
    struct card card = TUNED;
    for (card.generation = 0; card.generation <= 12; card.generation++)
        CHECK(allowed_on(&card, "gpu") == (card.generation >= 8));
    CHECK(!allowed_on(&TUNED, "cpu"));
    CHECK(!clamp_tuning_allows(ctx, NULL) && !clamp_tuning_allows(NULL, "MMA=0"));
}

TEST(a_verdict_holds_only_for_its_card_and_driver)
{
    use_cache("tuned");
    store_on(TUNED, "DEPTH=96 MMA=0");
    CHECK(loaded_on(TUNED, "MMA") == 0);

    struct card model = TUNED, driver = TUNED, twin = TUNED;
    model.name = "Model B";
    driver.driver = "550.2";
    twin.uuid = "0123456789abcdf";
    CHECK(loaded_on(model, "MMA") == 1 && loaded_on(driver, "MMA") == 1);
    CHECK(loaded_on(twin, "MMA") == 1 && loaded_on(twin, "DEPTH") == 96);

    store_on(twin, "MMA=1");
    CHECK(loaded_on(TUNED, "MMA") == 0);
    store_on(TUNED, "MMA=1");
    CHECK(loaded_on(TUNED, "MMA") == 1);
}

TEST(what_version_0_1_stored_for_the_model_leaves_them_on)
{
    static const char stored[] = "DEPTH=96 MMA=0";
    use_cache("0.1");
    clamp_context *context = open_as(&TUNED, "gpu");
    const clamp_device_info *info = clamp_context_device(context);
    struct text key = {0};
    text_add(&key, "tuning\n%s\n%s\n%s\n%s\n0", info->platform, info->name, info->version,
             info->driver);
    CHECK(cache_store(key.chars, stored, sizeof stored));
    CHECK(value_of(context, "DEPTH") == 96 && value_of(context, "MMA") == 1);
    close_card(&context);
}

TEST(without_a_uuid_the_pci_address_tells_cards_apart)
{
    use_cache("old");
    struct card card = TUNED;
    card.uuid = NULL;
    store_on(card, "MMA=0");
    CHECK(loaded_on(card, "MMA") == 0);
    card.bus++;
    CHECK(loaded_on(card, "MMA") == 1);
}

TEST(clblast_starts_from_its_own_parameters_for_a_card_that_it_knows)
{
    static const char *const names[] = {"NVIDIA GeForce RTX 4090", "NVIDIA A100-PCIE-40GB",
                                        "Tesla T4", "NVIDIA GeForce RTX 4060 Ti"};
    use_cache("known");
    struct card card = TUNED;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        card.name = names[i];
        clamp_context *context = open_as(&card, "gpu");
        const char *first = clamp_tuning_candidate(context, 0);
        CHECK(first == clamp_tuning_get(context) && clamp_tuning_allows(context, first));
        CHECK(first != clamp_tuning_candidate(context, 1));
        close_card(&context);
    }
    card.name = names[0];
    CHECK(loaded_on(card, "KWG") == 32 && loaded_on(card, "MDIMC") == 32);
    CHECK(loaded_on(TUNED, "KWG") == 16);
}

/* ---- When the driver fails ---- */

TEST(a_kernel_that_does_not_build_leaves_clblast_in_charge)
{
    if (!getenv("CARD_SIGNAL"))
        use_cache("unbuilt");
    clamp_context *context = open_as(&TUNED, "gpu");
    const char *path = clamp_matmul_path(context, CLAMP_F16);
    CHECK(path && strcmp(path, "CLBlast") == 0 && clamp_ok(context));
    CHECK(strstr(warnings.chars, "does not build") && !crash_is_recorded(context->device));
    close_card(&context);
}

/* Runs that test in a process of its own, whose compiler gets this signal. */
static bool dies_of(int signal)
{
    struct text number = {0};
    text_add(&number, "%d", signal);
    setenv("CARD_SIGNAL", number.chars, 1);
    pid_t child;
    int status = 0;
    if (posix_spawn(&child, "/proc/self/exe", NULL, NULL,
                    (char *[]){"cards", "does_not_build", NULL}, environ) == 0)
        waitpid(child, &status, 0);
    unsetenv("CARD_SIGNAL");
    return WIFSIGNALED(status) && WTERMSIG(status) == signal;
}

static bool warns_of_a_crash(const struct card *card)
{
    clamp_context *context = open_as(card, "gpu");
    CHECK(!backend_prepare(context, BACKEND_mma) && clamp_ok(context));
    close_card(&context);
    return strstr(warnings.chars, "an earlier run crashed");
}

TEST(a_driver_crashes_only_once_and_a_timeout_is_no_crash)
{
    use_cache("crash");
    CHECK(dies_of(SIGTERM) && !warns_of_a_crash(&TUNED));
    CHECK(dies_of(SIGKILL) && warns_of_a_crash(&TUNED) && warns_of_a_crash(&TUNED));
    struct card driver = TUNED;
    driver.driver = "550.2";
    CHECK(!warns_of_a_crash(&driver));

    clamp_context *context = open_as(&TUNED, "gpu");
    setenv("CLAMP_MATMUL", "mma", 1);
    CHECK(!backend_prepare(context, BACKEND_mma));
    CHECK_ERROR_IN(context, CLAMP_ERROR_KERNEL, "cl/gemm/mma.cl", "unknown instruction");
    close_card(&context);
    CHECK(!warns_of_a_crash(&TUNED));
}

TEST(a_lost_context_is_a_crash_and_a_running_test_is_none)
{
    use_cache("lost");
    clamp_context *context = open_as(&TUNED, "gpu");
    crash_guard_begin(context);
    CHECK(!crash_is_recorded(context->device));
    fail(context, CLAMP_ERROR_DEVICE, "the context is lost");
    crash_guard_end(context);
    CHECK(crash_is_recorded(context->device));
    close_card(&context);
}

TEST(a_form_that_fails_its_own_test_hands_its_product_on)
{
    use_cache("form");
    clamp_context *context = open_as(&TUNED, "gpu");
    CHECK(gemm_conv_is_exact(context, mma_backend.run, CLAMP_F16, 3, true));
    CHECK(strstr(warnings.chars, "does not build") && !backend_prepare(context, BACKEND_mma));
    close_card(&context);
}

TEST(asking_for_them_fails_on_an_older_card)
{
    struct card card = TUNED;
    card.generation = 7;
    clamp_context *context = open_as(&card, "gpu");
    setenv("CLAMP_MATMUL", "mma", 1);
    CHECK(!clamp_matmul_path(context, CLAMP_BF16));
    CHECK_ERROR_IN(context, CLAMP_ERROR_ARGUMENT, "CLAMP_MATMUL=mma", "compute capability 8.0");
    close_card(&context);
}
