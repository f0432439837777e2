/* A context's tuning, and its place in the cache. */
#include "blas/state.h"
#include "device/cache.h"
#include "device/card.h"

#include <clamp/tuning.h>

#include <stdlib.h>
#include <string.h>

static struct text cache_key(const struct device *device)
{
    const clamp_device_info *info = device->info;
    struct text key = {0};
    text_add(&key, "tuning\n%s\n%s\n%s\n%s\n%d", info->platform, info->name, info->version,
             info->driver, device->shape.for_cpu);
    return key;
}

/* CLBlast's parameters serve every card of a model, but the verdict on the tensor cores holds only
 * for the card, the driver and the kernel that earned it. */
static struct text verdict_key(const struct device *device)
{
    struct text key = cache_key(device);
    text_add(&key, "\ntensor cores\n%s\n", clamp_version());
    card_identify(device, &key);
    return key;
}

static void apply_stored(struct tuning *tuning, const struct device *device, const char *key)
{
    size_t size = 0;
    struct text why = {0};
    char *stored = device->program_cache ? cache_load(key, &size) : NULL;
    if (stored && size > 0 && stored[size - 1] == '\0')
        tuning_parse(tuning, stored, device, &why);
    free(stored);
}

static bool store(const char *key, const char *text)
{
    return cache_store(key, text, strlen(text) + 1);
}

struct tuning tuning_load(const struct device *device)
{
    struct tuning tuning;
    tuning_candidate(device, 0, &tuning);
    struct text key = cache_key(device), verdict = verdict_key(device);
    apply_stored(&tuning, device, key.chars);
    apply_stored(&tuning, device, verdict.chars);
    return tuning;
}

static const char *as_string(clamp_context *ctx, const struct tuning *tuning)
{
    struct text text = {0};
    tuning_print(tuning, &text);
    int name = name_intern(ctx, text.chars);
    return clamp_ok(ctx) ? name_string(ctx, name) : NULL;
}

const char *clamp_tuning_get(clamp_context *ctx)
{
    const struct blas *blas = blas_state(ctx);
    return blas ? as_string(ctx, &blas->tuning) : NULL;
}

const char *clamp_tuning_candidate(clamp_context *ctx, int index)
{
    struct tuning tuning;
    bool exists = clamp_ok(ctx) && tuning_candidate(ctx->device, index, &tuning);
    return exists ? as_string(ctx, &tuning) : NULL;
}

bool clamp_tuning_allows(clamp_context *ctx, const char *text)
{
    struct tuning tuning = *tuning_for(ctx);
    struct text why = {0};
    return clamp_ok(ctx) && text && tuning_parse(&tuning, text, ctx->device, &why);
}

bool clamp_tuning_set(clamp_context *ctx, const char *text)
{
    struct blas *blas = blas_state(ctx);
    struct text why = {0};
    if (!blas)
        return false;
    if (!text || !tuning_parse(&blas->tuning, text, ctx->device, &why))
        return fail(ctx, CLAMP_ERROR_ARGUMENT, "clamp_tuning_set: %s",
                    text ? why.chars : "the text is NULL");
    blas_retune(blas);
    return true;
}

bool clamp_tuning_store(clamp_context *ctx)
{
    const struct blas *blas = blas_state(ctx);
    if (!blas)
        return false;
    struct tuning for_model = blas->tuning;
    for_model.of[MMA] = 0;
    struct text text = {0}, key = cache_key(ctx->device), verdict = verdict_key(ctx->device);
    tuning_print(&for_model, &text);
    return (store(key.chars, text.chars) &&
            store(verdict.chars, blas->tuning.of[MMA] ? "MMA=1" : "MMA=0")) ||
           fail(ctx, CLAMP_ERROR_FILE,
                "the tuning cannot be stored: the folder libclamp under $XDG_CACHE_HOME or "
                "~/.cache is not writable");
}
