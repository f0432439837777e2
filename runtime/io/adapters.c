/* LoRA adapters in a folder, as PEFT keeps them: the weights, and a JSON file with their settings.
 */
#include "core/json.h"
#include "core/listing.h"
#include "io/safetensors.h"
#include "io/sink.h"
#include "nn/layers/lora.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <sys/stat.h>

#define WEIGHTS_FILE "adapter_model.safetensors"
#define CONFIG_FILE "adapter_config.json"
#define NAME_PREFIX "base_model.model."
#define ADAPTERS "*.lora_*.weight"

static struct text path_in(const char *folder, const char *name)
{
    struct text path = {0};
    text_add(&path, "%s/%s", folder, name);
    return path;
}

static bool check_call(const clamp_model *model, const char *function, const char *folder)
{
    if (!clamp_ok(model->ctx) || !folder || !*folder)
        return fail(model->ctx, CLAMP_ERROR_ARGUMENT, "%s: the folder is NULL or empty", function);
    return lora_next(model, NULL) ||
           fail(model->ctx, CLAMP_ERROR_ARGUMENT,
                "%s: the model has no adapters. Make them with clamp_lora_new", function);
}

static const char *name_of(const struct lora *lora)
{
    return name_string(lora->layer.model->ctx, lora->layer.name);
}

/* PEFT declares alpha an integer. */
static json_t *alpha_of(const struct lora *lora)
{
    double alpha = lora->opts.alpha;
    return dtype_can_hold(CLAMP_I32, alpha) ? json_integer((json_int_t)alpha) : json_real(alpha);
}

/* The settings are those of one adapter, and the patterns name each that differs. NULL if out of
 * memory. */
static json_t *config_of(const clamp_model *model)
{
    const struct lora *usual = lora_next(model, NULL);
    if (!usual)
        return NULL;
    json_t *targets = json_array(), *ranks = json_object(), *alphas = json_object();
    bool failed = false;
    for (const struct lora *lora = usual; lora; lora = lora_next(model, lora)) {
        failed |= json_array_insert_new(targets, 0, json_string(name_of(lora))) != 0;
        if (lora->opts.rank != usual->opts.rank)
            failed |= json_object_set_new(ranks, name_of(lora), json_integer(lora->opts.rank)) != 0;
        if (lora->opts.alpha != usual->opts.alpha)
            failed |= json_object_set_new(alphas, name_of(lora), alpha_of(lora)) != 0;
    }
    json_t *config = json_pack("{ss sI so sf ss so so so}", "peft_type", "LORA", "r",
                               (json_int_t)usual->opts.rank, "lora_alpha", alpha_of(usual),
                               "lora_dropout", usual->opts.dropout, "bias", "none", "rank_pattern",
                               ranks, "alpha_pattern", alphas, "target_modules", targets);
    if (failed)
        json_decref(config);
    return failed ? NULL : config;
}

static void warn_of_others(const clamp_model *model, const char *folder)
{
    struct listing others = {0};
    for (size_t i = 0; i < model->parameters.count; i++) {
        const struct entry *entry = &model->parameters.items[i];
        if (entry_is_trained(entry) && !name_matches(ADAPTERS, entry->name))
            listing_add(&others, "%.200s", entry->name);
    }
    if (others.count > 0)
        log_message(model->ctx, CLAMP_LOG_WARNING,
                    "%s has the adapters alone. These are trained too, so save them with "
                    "clamp_model_save: %s",
                    folder, listing_finish(&others));
}

bool clamp_lora_save(const clamp_model *model, const char *folder)
{
    if (!model || !check_call(model, __func__, folder))
        return false;
    clamp_context *ctx = model->ctx;
    if (mkdir(folder, 0777) != 0 && errno != EEXIST)
        return fail(ctx, CLAMP_ERROR_FILE, "%s: cannot be made: %s", folder, strerror(errno));

    /* The settings replace the old ones only after the weights have. */
    const struct text path = path_in(folder, CONFIG_FILE);
    char *config = json_to_line(ctx, config_of(model));
    struct sink sink;
    sink_open(&sink, ctx, __func__, path.chars);
    if (config)
        sink_write(&sink, config, strlen(config));
    free(config);
    clamp_model_save(model, path_in(folder, WEIGHTS_FILE).chars,
                     CLAMP_SAVE_OPTS(.prefix = NAME_PREFIX, .only = ADAPTERS));
    if (sink_finish(&sink))
        warn_of_others(model, folder);
    return clamp_ok(ctx);
}

/* The first pattern that is the layer's name or its last parts counts, or else the usual value. */
static double setting_of(json_t *config, const char *usual, const char *patterns, const char *name)
{
    const char *key;
    json_t *value;
    json_object_foreach (json_object_get(config, patterns), key, value) {
        struct text ending = {0};
        text_add(&ending, "*.%s", key);
        if (strcmp(key, name) == 0 || name_matches(ending.chars, name))
            return json_number_value(value);
    }
    return json_number_value(json_object_get(config, usual));
}

/* The weights' shapes show the rank, but nothing in them shows the scale. */
static bool check_config(const struct source *source, json_t *config, const clamp_model *model)
{
    static const char *const variants[] = {"use_dora", "fan_in_fan_out", "lora_bias",
                                           "alora_invocation_tokens", "layer_replication"};
    const char *type = json_string_value(json_object_get(config, "peft_type"));
    if (!type || strcmp(type, "LORA") != 0)
        return refuse(source, "does not have the peft_type LORA");
    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        const json_t *value = json_object_get(config, variants[i]);
        if (value && !json_is_false(value) && !json_is_null(value))
            return refuse(source, "has %s, and libclamp has only plain LoRA", variants[i]);
    }
    for (const struct lora *lora = NULL; (lora = lora_next(model, lora));) {
        double rank = setting_of(config, "r", "rank_pattern", name_of(lora));
        double alpha = setting_of(config, "lora_alpha", "alpha_pattern", name_of(lora));
        if (json_is_true(json_object_get(config, "use_rslora")))
            alpha *= sqrt(rank); /* its scale is alpha / sqrt(rank) */
        if (rank != (double)lora->opts.rank || !(fabs(alpha / lora->opts.alpha - 1) < 1e-6))
            return refuse(source, "needs rank %g and alpha %.8g for %.200s, which has %lld and %g",
                          rank, alpha, name_of(lora), (long long)lora->opts.rank, lora->opts.alpha);
    }
    return true;
}

bool clamp_lora_load(clamp_model *model, const char *folder)
{
    if (!model || !check_call(model, __func__, folder))
        return false;
    struct source source;
    if (source_open(&source, model->ctx, __func__, path_in(folder, CONFIG_FILE).chars)) {
        json_error_t error = {0};
        json_t *config = source_read_json(&source, (size_t)source.file_size, &error);
        if (config)
            check_config(&source, config, model);
        else
            refuse(&source, "is not JSON: %s, in line %d", error.text, error.line);
        json_decref(config);
    }
    source_close(&source);
    return clamp_model_load(
        model, path_in(folder, WEIGHTS_FILE).chars,
        CLAMP_LOAD_OPTS(.prefix = NAME_PREFIX, .only = ADAPTERS, .refuse_extra = 1));
}
