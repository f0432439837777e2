/* A context's tuning, and its place in the cache. */
#include "blas/tuning.h"

#include "device/cache.h"
#include "device/card.h"

#include <clamp/tuning.h>

#include <stdlib.h>
#include <string.h>

static bool backend_candidate(const struct device *device, int id, int index, struct tuning *tuning)
{
    const struct backend_tuning *spec = gemm_backends[id]->tuning;
    return spec && spec->candidate && spec->candidate(device, index, tuning->of[id]);
}

bool tuning_candidate(const struct device *device, int index, struct tuning *tuning)
{
    *tuning = (struct tuning){0};
    for (int id = 0; id < BACKEND_COUNT; id++)
        backend_candidate(device, id, 0, tuning);
    for (int id = 0; id < BACKEND_COUNT && index > 0; id++) {
        for (int own = 1; backend_candidate(device, id, own, tuning); own++)
            if (--index == 0)
                return true;
        backend_candidate(device, id, 0, tuning);
    }
    return index == 0;
}

/* ---- In the cache ---- */

static struct text model_key(const struct device *device)
{
    const clamp_device_info *info = device->info;
    struct text key = {0};
    text_add(&key, "tuning\n%s\n%s\n%s\n%s\n%d", info->platform, info->name, info->version,
             info->driver, device->shape.for_cpu);
    return key;
}

/* CLBlast's parameters serve every card of a model, but a verdict against the tensor cores holds
 * only for the card, the driver and the kernels that earned it. */
static struct text card_key(const struct device *device)
{
    struct text key = model_key(device);
    text_add(&key, "\nthis card\n%s\n", clamp_version());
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

static bool store(const struct tuning *tuning, const struct device *device, bool per_card)
{
    struct text text = {0}, key = per_card ? card_key(device) : model_key(device);
    tuning_print_stored(tuning, per_card, &text);
    return cache_store(key.chars, text.chars, text.length + 1);
}

struct tuning tuning_load(const struct device *device)
{
    struct tuning tuning;
    tuning_candidate(device, 0, &tuning);
    struct text model = model_key(device), card = card_key(device);
    apply_stored(&tuning, device, model.chars);
    for (int id = 0; id < BACKEND_COUNT; id++) /* version 0.1 stored MMA=0 for the whole model */
        if (gemm_backends[id]->tuning && gemm_backends[id]->tuning->per_card)
            backend_candidate(device, id, 0, &tuning);
    apply_stored(&tuning, device, card.chars);
    return tuning;
}

/* ---- The public calls ---- */

static const char *as_string(clamp_context *ctx, const struct tuning *tuning)
{
    struct text text = {0};
    tuning_print(tuning, &text);
    int name = name_intern(ctx, text.chars);
    return clamp_ok(ctx) ? name_string(ctx, name) : NULL;
}

const char *clamp_tuning_get(clamp_context *ctx)
{
    const struct tuning *tuning = backends_tuning(ctx);
    return tuning ? as_string(ctx, tuning) : NULL;
}

const char *clamp_tuning_candidate(clamp_context *ctx, int index)
{
    struct tuning tuning;
    bool exists = clamp_ok(ctx) && tuning_candidate(ctx->device, index, &tuning);
    return exists ? as_string(ctx, &tuning) : NULL;
}

/* The context's tuning with the changes in `text`. */
static bool read_changes(clamp_context *ctx, const char *text, struct tuning *changed,
                         struct text *why)
{
    const struct tuning *current = backends_tuning(ctx);
    if (!current || !text)
        return false;
    *changed = *current;
    return tuning_parse(changed, text, ctx->device, why);
}

bool clamp_tuning_allows(clamp_context *ctx, const char *text)
{
    struct tuning tuning;
    struct text why = {0};
    return read_changes(ctx, text, &tuning, &why);
}

bool clamp_tuning_set(clamp_context *ctx, const char *text)
{
    struct tuning tuning;
    struct text why = {0};
    if (!read_changes(ctx, text, &tuning, &why))
        return fail(ctx, CLAMP_ERROR_ARGUMENT, "clamp_tuning_set: %s",
                    text ? why.chars : "the text is NULL");
    backends_retune(ctx, &tuning);
    return true;
}

bool clamp_tuning_store(clamp_context *ctx)
{
    const struct tuning *tuning = backends_tuning(ctx);
    if (!tuning)
        return false;
    return (store(tuning, ctx->device, false) && store(tuning, ctx->device, true)) ||
           fail(ctx, CLAMP_ERROR_FILE,
                "the tuning cannot be stored: the folder libclamp under $XDG_CACHE_HOME or "
                "~/.cache is not writable");
}
