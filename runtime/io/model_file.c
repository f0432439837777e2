/* Saving and loading a model's parameters and buffers. */
#include "io/staging.h"
#include "nn/model.h"

#include <string.h>

void bundle_add_model(struct bundle *bundle, const char *prefix, const clamp_model *model)
{
    const struct entry *entry;
    for (size_t i = 0; (entry = model_entry_at(model, i)); i++)
        bundle_add(bundle, prefix, entry_name(entry), clamp_master(entry->tensor), CLAMP_F32);
}

bool clamp_model_save(const clamp_model *model, const char *path, const clamp_save_opts *given)
{
    struct bundle bundle = {.ctx = model_context(model), .function = "clamp_model_save"};
    clamp_save_opts opts = {CLAMP_SAVE_DEFAULTS};
    if (!model || !options_read(model->ctx, bundle.function, &opts, given))
        return false;
    struct scope_mark mark = scope_mark(model->ctx);
    bundle_add_given_metadata(&bundle, &opts);
    bundle_add_model(&bundle, opts.prefix, model);
    bundle_finish(&bundle, path);
    scope_unwind(model->ctx, mark);
    return clamp_ok(model->ctx);
}

static void want_entry(struct staging *staging, const struct entry *entry, const char *prefix)
{
    struct text prefixed = {0};
    text_add(&prefixed, "%s%s", prefix, entry_name(entry));
    /* Integers in a parameter's place are quantised, and mean nothing without their scales. */
    staging_want(staging, weights_find(staging->file, prefixed.chars) ? prefix : "",
                 entry_name(entry), entry->tensor,
                 entry->kind == ENTRY_BUFFER ? ANY_NUMBERS : ANY_FLOATS);
}

static bool check_extras(struct staging *staging, bool refuse_extra)
{
    const struct source *source = &staging->file->source;
    struct listing extra = {0};
    for (size_t i = 0; i < staging->file->count; i++) {
        const char *name = staging->file->entries[i].view.name;
        if (!staging->wanted[i] && strncmp(name, RESERVED_PREFIX, strlen(RESERVED_PREFIX)) != 0)
            listing_add(&extra, "%.200s", name);
    }
    if (extra.count > 0 && refuse_extra)
        return refuse(source, "has tensors that the model lacks, so nothing was loaded: %s",
                      listing_finish(&extra));
    if (extra.count > 0)
        log_message(staging->ctx, CLAMP_LOG_INFO, "%s: the model has no use for %s", source->path,
                    listing_finish(&extra));
    return true;
}

bool staging_want_model(struct staging *staging, clamp_model *model, const clamp_load_opts *opts)
{
    const struct entry *entry;
    for (size_t i = 0; (entry = model_entry_at(model, i)); i++)
        want_entry(staging, entry, opts->prefix ? opts->prefix : "");

    /* A file that has none of them is the wrong file. */
    if (opts->allow_missing && staging->missing.count > 0 && staging->count > 0) {
        log_message(staging->ctx, CLAMP_LOG_WARNING, "%s lacks these, which keep their values: %s",
                    staging->file->source.path, listing_finish(&staging->missing));
        staging->missing = (struct listing){0};
    }
    return staging_check(staging) && check_extras(staging, opts->refuse_extra);
}

bool clamp_model_load(clamp_model *model, const char *path, const clamp_load_opts *given)
{
    clamp_load_opts opts = {CLAMP_LOAD_DEFAULTS};
    if (!model || !options_read(model->ctx, "clamp_model_load", &opts, given))
        return false;
    struct scope_mark mark = scope_mark(model->ctx);
    struct staging staging;
    if (staging_open(&staging, model->ctx, "clamp_model_load", path) &&
        staging_want_model(&staging, model, &opts) && staging_read(&staging))
        staging_commit(&staging);
    staging_close(&staging);
    scope_unwind(model->ctx, mark);
    return clamp_ok(model->ctx);
}
