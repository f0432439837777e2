/* Saving and loading a model's parameters and buffers, and the pins that they need. */
#include "io/staging.h"
#include "io/stored_rules.h"
#include "nn/model.h"

#include <string.h>

static bool is_chosen(const char *pattern, const struct entry *entry)
{
    const char *name;
    for (size_t i = 0; pattern && (name = entry_name_at(entry, i)); i++)
        if (name_matches(pattern, name))
            return true;
    return !pattern;
}

void bundle_add_entry(struct bundle *bundle, const char *prefix, const struct entry *entry,
                      clamp_dtype dtype)
{
    const char *name;
    for (size_t i = 0; (name = entry_name_at(entry, i)); i++)
        bundle_add(bundle, prefix, name, entry->tensor, dtype);
}

/* Running statistics stay fp32, and change whether or not their layer is frozen. */
static void add_entries(struct bundle *bundle, const clamp_model *model,
                        const clamp_save_opts *opts)
{
    const struct entry *entry;
    for (size_t i = 0; (entry = model_entry_at(model, i)); i++) {
        bool is_buffer = entry->kind == ENTRY_BUFFER;
        if (is_chosen(opts->only, entry) &&
            (!opts->trained_only || is_buffer || entry_is_trained(entry)))
            bundle_add_entry(bundle, opts->prefix, entry, is_buffer ? CLAMP_F32 : opts->dtype);
    }
    if (bundle->count == 0 && (opts->only || opts->trained_only))
        fail(bundle->ctx, CLAMP_ERROR_ARGUMENT,
             "clamp_model_save: the model has nothing %s \"%.200s\"",
             opts->trained_only ? "trained that matches" : "that matches",
             opts->only ? opts->only : "*");
}

static bool is_pin(const struct rule *rule)
{
    return rule->for_sites && rule->rule == CLAMP_RULE_FLOAT;
}

/* A site's path is named like its layer's tensors, so it gets their prefix. */
static void add_pins(struct bundle *bundle, const char *prefix)
{
    clamp_context *ctx = bundle->ctx;
    struct autograd *state = autograd_state(ctx);
    struct rule_writer writer = {bundle};
    const struct rule *rule;
    for (size_t i = 0; state && (rule = rules_at(&state->rules, i)); i++) {
        struct rule pin = *rule;
        if (prefix && strchr(name_string(ctx, pin.name), '/'))
            pin.name = name_intern_joined(ctx, prefix, "", name_string(ctx, pin.name));
        if (is_pin(&pin))
            stored_rules_add(&writer, (struct stored_rule){pin});
    }
    if (writer.sites > 0)
        stored_rules_finish(&writer);
}

bool clamp_model_save(const clamp_model *model, const char *path, const clamp_save_opts *given)
{
    struct bundle bundle = {
        .ctx = model_context(model), .function = "clamp_model_save", .of_model = true};
    clamp_save_opts opts = {CLAMP_SAVE_DEFAULTS};
    if (!model || !options_read(model->ctx, bundle.function, &opts, given))
        return false;
    if (!dtype_is_float(opts.dtype))
        return fail(model->ctx, CLAMP_ERROR_ARGUMENT,
                    "clamp_model_save: the type must be fp32, fp16 or bf16");
    struct scope_mark mark = scope_mark(model->ctx);
    bundle_add_given_metadata(&bundle, &opts);
    add_pins(&bundle, opts.prefix);
    add_entries(&bundle, model, &opts);
    bundle_finish(&bundle, path);
    scope_unwind(model->ctx, mark);
    return clamp_ok(model->ctx);
}

static bool has_entry(const clamp_weights *file, const char *prefix, const char *name)
{
    struct text key = {0};
    text_add(&key, "%s%s", prefix, name);
    return weights_find(file, key.chars);
}

/* Files that came from TensorFlow, BERT's among them, call a norm's weight and bias gamma and beta.
 * NULL for any other name. */
static const char *tensorflow_name(const clamp_model *model, const char *name)
{
    const char *last = strrchr(name, '.');
    const char *ending = !last                          ? NULL
                         : strcmp(last, ".weight") == 0 ? "gamma"
                         : strcmp(last, ".bias") == 0   ? "beta"
                                                        : NULL;
    if (!ending)
        return NULL;
    struct text other = {0};
    text_add(&other, "%.*s.%s", (int)(last - name), name, ending);
    return model_find(model, other.chars)
               ? NULL
               : name_string(model->ctx, name_intern(model->ctx, other.chars));
}

/* The first of its names that the file has, or else its own. The others are no extras. */
static const char *name_in_file(struct staging *staging, const struct entry *entry,
                                const char *prefix)
{
    const char *found = NULL, *name;
    for (size_t i = 0; entry->tied_count > 0 && (name = entry_name_at(entry, i)); i++) {
        struct text key = {0};
        text_add(&key, "%s%s", has_entry(staging->file, prefix, name) ? prefix : "", name);
        const struct weights_entry *stored = weights_find(staging->file, key.chars);
        if (stored) {
            staging->wanted[stored - staging->file->entries] = true;
            found = found ? found : name;
        }
    }
    return found ? found : entry->name;
}

static void want_entry(struct staging *staging, const clamp_model *model, const struct entry *entry,
                       const clamp_load_opts *opts)
{
    const clamp_weights *file = staging->file;
    const char *prefix = opts->prefix ? opts->prefix : "",
               *name = name_in_file(staging, entry, prefix);
    if (!has_entry(file, prefix, name) && !has_entry(file, "", name)) {
        const char *other = tensorflow_name(model, name);
        name =
            other && (has_entry(file, prefix, other) || has_entry(file, "", other)) ? other : name;
    }
    bool prefixed = has_entry(file, prefix, name);
    if (!prefixed && !has_entry(file, "", name) && opts->allow_missing_pattern &&
        is_chosen(opts->allow_missing_pattern, entry))
        return;
    staging->takes_prefix_off |= prefixed;
    /* Integers in a parameter's place are quantised, and mean nothing without their scales. */
    staging_want(staging, prefixed ? prefix : "", name, entry->tensor,
                 entry->kind == ENTRY_BUFFER ? ANY_NUMBERS : ANY_FLOATS);
}

/* Buffers of PyTorch's that hold nothing learned: counters, positions, and GPT-2's causal mask. */
static bool is_bookkeeping(const clamp_weights_entry *entry)
{
    static const char *const patterns[] = {"*num_batches_tracked", "*position_ids", "*.inv_freq",
                                           "*attn.masked_bias"};
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        if (name_matches(patterns[i], entry->name))
            return true;
    return entry->shape.count == 4 && name_matches("*attn.bias", entry->name);
}

static bool check_extras(struct staging *staging, bool refuse_extra)
{
    const struct source *source = &staging->file->source;
    struct listing extra = {0};
    for (size_t i = 0; i < staging->file->count; i++) {
        const clamp_weights_entry *entry = &staging->file->entries[i].view;
        if (!staging->wanted[i] && !is_reserved(entry->name) &&
            (refuse_extra || !is_bookkeeping(entry)))
            listing_add(&extra, "%.200s", entry->name);
    }
    if (extra.count > 0 && refuse_extra)
        return refuse(source, "has tensors that the model lacks, so nothing was loaded: %s",
                      listing_finish(&extra));
    if (extra.count > 0)
        log_message(staging->ctx, CLAMP_LOG_WARNING, "%s: the model has no use for %s",
                    source->path, listing_finish(&extra));
    return true;
}

bool staging_want_model(struct staging *staging, clamp_model *model, const clamp_load_opts *opts)
{
    const struct entry *entry;
    for (size_t i = 0; (entry = model_entry_at(model, i)); i++)
        if (is_chosen(opts->only, entry) &&
            !(staging->passes_over_omitted && is_omitted(staging->file, entry->name)))
            want_entry(staging, model, entry, opts);

    /* A file that has none of them is the wrong file. */
    if (opts->allow_missing && staging->missing.count > 0 && staging->count > 0) {
        log_message(staging->ctx, CLAMP_LOG_WARNING, "%s lacks these, which keep their values: %s",
                    staging->file->source.path, listing_finish(&staging->missing));
        staging->missing = (struct listing){0};
    }
    if (!staging_check(staging))
        return false;
    if (staging->count == 0 && (opts->only || opts->allow_missing_pattern))
        return refuse(&staging->file->source,
                      "has none of the model's tensors that match \"%.200s\"",
                      opts->only ? opts->only : "*");
    return (opts->only && !opts->refuse_extra) || check_extras(staging, opts->refuse_extra);
}

struct pin_reader {
    clamp_context *ctx;
    const char *prefix;
    const char *const *renames;
    struct rules rules; /* the context's, and then the file's pins */
    struct listing overruled;
};

static void take_pin(void *user, struct stored_rule stored)
{
    struct pin_reader *reader = user;
    struct rule pin = stored.rule;
    if (!is_pin(&pin))
        return;
    const char *pattern = name_string(reader->ctx, pin.name);
    const struct text other = renamed(pattern, reader->renames);
    pattern = reader->renames ? other.chars : pattern;
    size_t length = strlen(reader->prefix);
    bool prefixed = strncmp(pattern, reader->prefix, length) == 0 && pattern[length];
    pin.name = name_intern(reader->ctx, prefixed ? pattern + length : pattern);
    const struct rule own = rules_get(&reader->rules, pin.name, true);
    if (own.rule != CLAMP_RULE_DEFAULT && !is_pin(&own))
        listing_add(&reader->overruled, "%.200s", name_string(reader->ctx, pin.name));
    pin.healed &= !is_pin(&own) || own.healed;
    rules_set(reader->ctx, &reader->rules, pin);
}

static void read_and_commit(struct staging *staging, const clamp_load_opts *opts)
{
    clamp_context *ctx = staging->ctx;
    struct autograd *state = autograd_state(ctx);
    if (!state)
        return;
    struct pin_reader reader = {ctx, opts->prefix && staging->takes_prefix_off ? opts->prefix : "",
                                opts->rename, rules_copy(ctx, &state->rules)};
    if (stored_rules_read(staging->file, take_pin, &reader) && staging_read(staging) &&
        staging_commit(staging)) {
        rules_replace(&state->rules, &reader.rules);
        if (reader.overruled.count > 0)
            log_message(ctx, CLAMP_LOG_WARNING,
                        "%s has pins that replace the program's rules for %s",
                        staging->file->source.path, listing_finish(&reader.overruled));
    }
    rules_free(&reader.rules);
}

bool clamp_model_load(clamp_model *model, const char *path, const clamp_load_opts *given)
{
    clamp_load_opts opts = {CLAMP_LOAD_DEFAULTS};
    if (!model || !options_read(model->ctx, "clamp_model_load", &opts, given))
        return false;
    struct scope_mark mark = scope_mark(model->ctx);
    struct staging staging;
    if (staging_open(&staging, model->ctx, "clamp_model_load", path) &&
        (!opts.rename || weights_rename(staging.file, opts.rename)) &&
        staging_want_model(&staging, model, &opts))
        read_and_commit(&staging, &opts);
    staging_close(&staging);
    scope_unwind(model->ctx, mark);
    return clamp_ok(model->ctx);
}
