#include "support/test.h"

#include "blas/tuning.h"
#include "blas/verify.h"
#include "device/cache.h"

TEST(every_candidate_keeps_the_rules)
{
    struct device device = *ctx->device;
    for (int kind = 0; kind < 3; kind++) {
        device.shape.for_cpu = kind < 2;
        device.native_float_width = kind ? 16 : 8;
        struct tuning tuning, parsed;
        int index = 0;
        for (; tuning_candidate(&device, index, &tuning); index++) {
            struct text text = {0}, why = {0};
            tuning_print(&tuning, &text);
            tuning_candidate(&device, 0, &parsed);
            CHECKF(tuning_parse(&parsed, text.chars, &device, &why), "%s: %s", text.chars,
                   why.chars);
            CHECK(memcmp(&parsed, &tuning, sizeof tuning) == 0);
        }
        CHECK(index > 4);
    }
}

TEST(a_bad_tuning_is_named_and_changes_nothing)
{
    const char *before = clamp_tuning_get(ctx);
    const char *cases[][2] = {
        {"DEPTH=128 MWG", "\"MWG\" is not NAME=NUMBER"},
        {"WIDTH=4", "known name"},
        {"KWG=0", "KWG must be from 1 to 256"},
        {"KWG=99999999999999999999", "KWG must be from"},
        {"SA=yes", "SA must be from 0 to 1"},
        {"KWG=16 KWI=3", "KWI must divide KWG"},
        {"MWG=20", "must divide MWG"},
        {"GEMMK=1 MWG=256", "MWG = NWG"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        clamp_tuning_set(ctx, cases[i][0]);
        CHECK_ERROR(CLAMP_ERROR_ARGUMENT, cases[i][1]);
        CHECK(strcmp(clamp_tuning_get(ctx), before) == 0);
    }
}

TEST(a_stored_tuning_reaches_later_contexts)
{
    setenv("XDG_CACHE_HOME", temp_path("cache"), 1);
    clamp_context *first = clamp_open(NULL);
    CHECK(clamp_tuning_set(first, " DEPTH=96\r\n") && clamp_tuning_store(first));
    clamp_context *second = clamp_open(NULL);
    clamp_context *uncached = clamp_open(CLAMP_OPEN_OPTS(.program_cache = 0));
    CHECK(strstr(clamp_tuning_get(second), "DEPTH=96") &&
          !strstr(clamp_tuning_get(uncached), "DEPTH=96"));

    setenv("XDG_CACHE_HOME", "/proc/none", 1);
    clamp_tuning_store(first);
    CHECK_ERROR_IN(first, CLAMP_ERROR_FILE, "not writable");
    unsetenv("XDG_CACHE_HOME");
    clamp_close(&first);
    clamp_close(&second);
    clamp_close(&uncached);
}

TEST(a_tuning_that_version_0_1_stored_still_loads)
{
    static const char stored[] = "GEMMK=0 KREG=1 KWG=16 KWI=1 MDIMA=1 MDIMC=1 MWG=16 NDIMB=8 "
                                 "NDIMC=8 NWG=48 SA=0 SB=0 STRM=0 STRN=0 VWM=16 VWN=1 SIDE=512 "
                                 "DEPTH=128 MMA=0";
    const clamp_device_info *info = clamp_context_device(ctx);
    struct text key = {0};
    text_add(&key, "tuning\n%s\n%s\n%s\n%s\n%d", info->platform, info->name, info->version,
             info->driver, ctx->device->shape.for_cpu);
    setenv("XDG_CACHE_HOME", temp_path("old cache"), 1);
    CHECK(cache_store(key.chars, stored, sizeof stored));
    clamp_context *later = clamp_open(NULL);
    CHECK(strcmp(clamp_tuning_get(later), stored) == 0);
    clamp_close(&later);
    unsetenv("XDG_CACHE_HOME");
}

static enum { NO_FAULT, LAST_TERM, ALPHA, BIAS, ACCUMULATION, FAULT_COUNT } fault;

static void run_with_fault(const struct gemm *gemm)
{
    struct gemm wrong = *gemm;
    int64_t k = tensor_dim(gemm->a, 2) - (fault == LAST_TERM);
    wrong.a = tensor_slice(gemm->a, 2, 0, k, 1);
    wrong.b = tensor_slice(gemm->b, 1, 0, k, 1);
    wrong.alpha = fault == ALPHA ? 1 : gemm->alpha;
    wrong.epilogue.bias = fault == BIAS ? NULL : gemm->epilogue.bias;
    wrong.epilogue.accumulate ^= fault == ACCUMULATION;
    gemm_run(wrong);
}

TEST(the_first_use_test_notices_a_wrong_product_or_epilogue)
{
    const struct gemm_size size = {9, 10, 11};
    for (fault = NO_FAULT; fault < FAULT_COUNT; fault++) {
        CHECK_EQ(gemm_epilogue_is_exact(ctx, run_with_fault, CLAMP_BF16, size), fault == NO_FAULT);
        CHECK_EQ(gemm_layout_is_exact(ctx, run_with_fault, CLAMP_BF16, size, 3),
                 fault != LAST_TERM && fault != ACCUMULATION);
    }
}
