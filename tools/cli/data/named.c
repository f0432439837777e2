/* Finding a model's inputs in a file of named arrays. */
#include "dataset.h"

#include <stdio.h>
#include <string.h>

struct names {
    int count;
    char chars[1024];
};

static void add_name(struct names *names, const char *name)
{
    enum { MOST_LISTED = 12 };
    size_t at = strlen(names->chars);
    if (++names->count <= MOST_LISTED + 1)
        snprintf(names->chars + at, sizeof names->chars - at, "%s%.70s", at ? ", " : "",
                 names->count > MOST_LISTED ? "..." : name);
}

static bool is_input(const struct dataset *data, const char *name)
{
    for (int i = 0; i < data->input_count; i++)
        if (strcmp(data->inputs[i].name, name) == 0)
            return true;
    return false;
}

/* The arrays that are neither inputs nor the target. Gives the last of them. */
static const char *list_others(const struct dataset *data, const clamp_weights *file,
                               struct names *others)
{
    const char *last = NULL;
    const clamp_weights_entry *entry;
    for (int i = 0; (entry = clamp_weights_at(file, i)); i++)
        if (!is_input(data, entry->name) && strcmp(entry->name, TARGET_NAME) != 0)
            add_name(others, last = entry->name);
    return last;
}

/* `alias` is NULL, or what the file calls the only input. */
static bool check_names(const struct dataset *data, const clamp_weights *file, const char *path,
                        bool wants_target, const char *alias)
{
    struct names wanted = {0}, missing = {0}, present = {0};
    for (int i = 0; i < data->input_count + (wants_target && !is_input(data, TARGET_NAME)); i++) {
        const char *name = i < data->input_count ? data->inputs[i].name : TARGET_NAME;
        add_name(&wanted, name);
        if (!clamp_weights_find(file, i == 0 && alias ? alias : name))
            add_name(&missing, name);
    }
    const clamp_weights_entry *entry;
    for (int i = 0; (entry = clamp_weights_at(file, i)); i++)
        add_name(&present, entry->name);
    return missing.count == 0 ||
           complain("%s lacks %s. It has %s, and this run takes %s. Name each array, as in "
                    "numpy.savez(path, NAME=array, ...)",
                    path, missing.chars, present.count ? present.chars : "no arrays", wanted.chars);
}

static bool take(struct column *column, clamp_weights *file, const char *path, const char *name)
{
    return column_take(column, clamp_weights_array(file, name), path, name);
}

static bool take_all(struct dataset *data, clamp_weights *file, const char *path, bool wants_target)
{
    struct names others = {0};
    const char *other = list_others(data, file, &others);
    bool is_renamed = data->input_count == 1 && others.count == 1 &&
                      !clamp_weights_find(file, data->inputs[0].name);
    if (!check_names(data, file, path, wants_target, is_renamed ? other : NULL))
        return false;
    if (others.count > 0 && !is_renamed)
        say("%s: the model has no input for %s", path, others.chars);
    for (int i = 0; i < data->input_count; i++)
        if (!take(&data->inputs[i], file, path, is_renamed ? other : data->inputs[i].name))
            return false;
    return !wants_target || take(&data->target, file, path, TARGET_NAME);
}

bool dataset_take_named(struct dataset *data, const char *path, bool wants_target)
{
    clamp_weights *file = clamp_weights_open(data->ctx, path);
    bool taken = file && take_all(data, file, path, wants_target);
    clamp_weights_close(&file);
    return taken;
}
