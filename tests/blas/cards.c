/* When the tensor cores are switched on, with this device posing as one NVIDIA card or another. */
#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier): for RTLD_NEXT
#include "support/test.h"

#include "blas/backend.h"

#include <dlfcn.h>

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

/* The posing card's compiler does not know the instructions. */
cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char **strings,
                                     const size_t *lengths, cl_int *errcode_ret)
{
    const char *broken = "#error unknown instruction\n";
    cl_program (*real)(cl_context, cl_uint, const char **, const size_t *, cl_int *);
    *(void **)&real = dlsym(RTLD_NEXT, "clCreateProgramWithSource");
    if (!lengths && strncmp(strings[0], "#define FORM", strlen("#define FORM")) == 0)
        return real(context, 1, &broken, NULL, errcode_ret);
    return real(context, count, strings, lengths, errcode_ret);
}

static clamp_context *open_as(const struct card *card, const char *shape)
{
    posing = card;
    setenv("CLAMP_KERNELS", shape, 1);
    unsetenv("CLAMP_MATMUL");
    return clamp_open(NULL);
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
    CHECK(clamp_ok(context) && value_of(context, "MMA") == 0);
    close_card(&context);
    return allowed;
}

TEST(only_generation_8_and_later_may_try)
{
    setenv("XDG_CACHE_HOME", temp_path("untuned"), 1);
    struct card card = TUNED;
    for (card.generation = 0; card.generation <= 12; card.generation++)
        CHECK(allowed_on(&card, "gpu") == (card.generation >= 8));
    CHECK(!allowed_on(&TUNED, "cpu"));
    CHECK(!clamp_tuning_allows(ctx, NULL) && !clamp_tuning_allows(NULL, "MMA=0"));
}

TEST(a_verdict_holds_only_for_its_card_and_driver)
{
    setenv("XDG_CACHE_HOME", temp_path("tuned"), 1);
    store_on(TUNED, "DEPTH=96 MMA=1");
    CHECK(loaded_on(TUNED, "MMA") == 1);

    struct card model = TUNED, driver = TUNED, twin = TUNED, older = TUNED;
    model.name = "Model B";
    driver.driver = "550.2";
    twin.uuid = "0123456789abcdf";
    older.generation = 7;
    CHECK(loaded_on(model, "MMA") == 0 && loaded_on(driver, "MMA") == 0 &&
          loaded_on(older, "MMA") == 0);
    CHECK(loaded_on(twin, "MMA") == 0 && loaded_on(twin, "DEPTH") == 96);

    store_on(twin, "MMA=0");
    CHECK(loaded_on(TUNED, "MMA") == 1);
    store_on(TUNED, "MMA=0");
    CHECK(loaded_on(TUNED, "MMA") == 0);
}

TEST(without_a_uuid_the_pci_address_tells_cards_apart)
{
    setenv("XDG_CACHE_HOME", temp_path("old"), 1);
    struct card card = TUNED;
    card.uuid = NULL;
    store_on(card, "MMA=1");
    CHECK(loaded_on(card, "MMA") == 1);
    card.bus++;
    CHECK(loaded_on(card, "MMA") == 0);
}

TEST(a_kernel_that_does_not_build_leaves_clblast_in_charge)
{
    clamp_context *context = open_as(&TUNED, "gpu");
    CHECK(clamp_tuning_set(context, "MMA=1") && mma_backend.is_available(context));
    const char *path = clamp_matmul_path(context, CLAMP_F16);
    CHECK(path && strcmp(path, "CLBlast") == 0 && clamp_ok(context));
    close_card(&context);
}
