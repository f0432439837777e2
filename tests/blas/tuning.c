#include "support/test.h"

#include "blas/backend.h"
#include "blas/state.h"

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
    CHECK(tuning_for(second)->of[DEPTH] == 96 && tuning_for(uncached)->of[DEPTH] != 96);

    setenv("XDG_CACHE_HOME", "/proc/none", 1);
    clamp_tuning_store(first);
    CHECK_ERROR_IN(first, CLAMP_ERROR_FILE, "not writable");
    unsetenv("XDG_CACHE_HOME");
    clamp_close(&first);
    clamp_close(&second);
    clamp_close(&uncached);
}

static void drop_the_last_term(const struct gemm *gemm)
{
    struct gemm shorter = *gemm;
    shorter.a = tensor_slice(gemm->a, 2, 0, tensor_dim(gemm->a, 2) - 1, 1);
    shorter.b = tensor_slice(gemm->b, 1, 0, tensor_dim(gemm->b, 1) - 1, 1);
    gemm_by_clblast(&shorter);
}

TEST(the_first_use_test_notices_a_wrong_product)
{
    CHECK(gemm_is_exact(ctx, gemm_by_clblast, CLAMP_BF16, (struct gemm_size){9, 10, 11}));
    CHECK(!gemm_is_exact(ctx, drop_the_last_term, CLAMP_BF16, (struct gemm_size){9, 10, 11}));
}
