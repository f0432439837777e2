/* The sizes of a GPT-2, from the shapes of its weights. */
#include "gpt_config.h"

#include <stdio.h>
#include <string.h>

static const clamp_weights_entry *find(const clamp_weights *file, const struct gpt_config *config,
                                       const char *name)
{
    char full[96];
    snprintf(full, sizeof full, "%s%s", config->prefix, name);
    return clamp_weights_find(file, full);
}

static const clamp_weights_entry *find_matrix(const clamp_weights *file, const char *path,
                                              const struct gpt_config *config, const char *name)
{
    const clamp_weights_entry *entry = find(file, config, name);
    if (entry && entry->shape.count == 2 && entry->count > 0)
        return entry;
    complain("%s is not a GPT-2: it has no matrix named %s or transformer.%s. `clamp inspect` "
             "lists what it has",
             path, name, name);
    return NULL;
}

static bool has_layer(const clamp_weights *file, const struct gpt_config *config, int layer)
{
    char name[64];
    snprintf(name, sizeof name, "h.%d.ln_1.weight", layer);
    return find(file, config, name);
}

static bool head_is_tied(clamp_weights *file, const clamp_weights_entry *tokens)
{
    const clamp_weights_entry *entry = clamp_weights_find(file, "lm_head.weight");
    if (!entry)
        return true;
    const clamp_array *head = clamp_weights_array(file, entry->name);
    const clamp_array *table = clamp_weights_array(file, tokens->name);
    bool tied =
        head && table && head->dtype == table->dtype && head->count == table->count &&
        memcmp(head->data, table->data, (size_t)head->count * clamp_dtype_size(head->dtype)) == 0;
    clamp_array_free(&head);
    clamp_array_free(&table);
    return tied;
}

bool gpt_sizes_read(struct gpt_config *config, clamp_weights *file, const char *path)
{
    *config = (struct gpt_config){
        .prefix = clamp_weights_find(file, "transformer.wte.weight") ? "transformer." : ""};
    const clamp_weights_entry *tokens = find_matrix(file, path, config, "wte.weight");
    const clamp_weights_entry *positions = find_matrix(file, path, config, "wpe.weight");
    const clamp_weights_entry *expand = find_matrix(file, path, config, "h.0.mlp.c_fc.weight");
    if (!tokens || !positions || !expand)
        return false;
    config->vocabulary = tokens->shape.values[0];
    config->width = tokens->shape.values[1];
    config->positions = positions->shape.values[0];
    config->hidden = expand->shape.values[1];
    do
        config->layers++;
    while (has_layer(file, config, config->layers));

    return head_is_tied(file, tokens) ||
           complain("%s: lm_head.weight differs from %s, but gpt uses one matrix for both", path,
                    tokens->name);
}
