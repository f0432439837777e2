/* A refused text changes nothing and says why. An accepted one keeps the rules that CLBlast
 * documents for Xgemm, and survives printing. */
#include "fuzz/fuzz.h"

#include "blas/clblast/tuning.h"
#include "blas/tuning.h"

static void check_rules(const int64_t *of, const clamp_device_info *info)
{
    int64_t local_size = of[MDIMC] * of[NDIMC];
    REQUIRE(of[SIDE] > 0 && of[DEPTH] > 0);
    REQUIRE(local_size > 0 && local_size <= info->max_work_group && of[KWG] % of[KWI] == 0);
    REQUIRE(of[MWG] / of[MDIMC] / of[VWM] * of[VWM] * of[MDIMC] == of[MWG]);
    REQUIRE(of[NWG] / of[NDIMC] / of[VWN] * of[VWN] * of[NDIMC] == of[NWG]);
    REQUIRE(!of[SA] || (uint64_t)(of[KWG] * of[MWG]) * sizeof(float) <= info->local_memory_bytes);
    REQUIRE(!of[SB] || (uint64_t)(of[KWG] * of[NWG]) * sizeof(float) <= info->local_memory_bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    clamp_context *ctx = fuzz_open();
    char *text = strndup((const char *)data, size);
    struct tuning built_in, tuning, again = {0};
    struct text why = {0}, printed = {0};
    REQUIRE(text && tuning_candidate(ctx->device, 0, &built_in));
    tuning = built_in;
    if (tuning_parse(&tuning, text, ctx->device, &why)) {
        check_rules(tuning.of[BACKEND_clblast], ctx->device->info);
        REQUIRE(memcmp(tuning.of[BACKEND_mma], built_in.of[BACKEND_mma], sizeof *tuning.of) == 0);
        tuning_print(&tuning, &printed);
        REQUIRE(tuning_parse(&again, printed.chars, ctx->device, &why) && why.length == 0);
        REQUIRE(memcmp(&again, &tuning, sizeof tuning) == 0);
    } else {
        REQUIRE(why.length > 0 && memcmp(&tuning, &built_in, sizeof tuning) == 0);
    }
    free(text);
    fuzz_close(ctx);
    return 0;
}
