#include "core/names.h"

#include "core/context.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int *find_slot(const struct names *names, const char *name)
{
    size_t at = hash_bytes(name, strlen(name)) % names->slot_count;
    while (names->slots[at] && strcmp(names->strings[names->slots[at] - 1], name) != 0)
        at = (at + 1) % names->slot_count;
    return &names->slots[at];
}

static bool make_room(clamp_context *ctx, struct names *names)
{
    if (!RESERVE(ctx, names->strings, names->capacity, names->count + 1))
        return false;
    if (names->slot_count >= 2 * names->capacity)
        return true;

    int *slots = host_alloc(ctx, 2 * names->capacity, sizeof *slots);
    if (!slots)
        return false;
    free(names->slots);
    names->slots = slots;
    names->slot_count = 2 * names->capacity;
    for (size_t i = 0; i < names->count; i++)
        *find_slot(names, names->strings[i]) = (int)i + 1;
    return true;
}

int name_intern(clamp_context *ctx, const char *name)
{
    struct names *names = &ctx->names;
    if (!*name || !make_room(ctx, names))
        return 0;
    int *slot = find_slot(names, name);
    if (!*slot) {
        names->strings[names->count] = host_string(ctx, name);
        if (names->strings[names->count])
            *slot = (int)++names->count;
    }
    return *slot;
}

int name_find(const clamp_context *ctx, const char *name)
{
    return ctx->names.slots ? *find_slot(&ctx->names, name) : 0;
}

int name_intern_joined(clamp_context *ctx, const char *first, const char *separator,
                       const char *second)
{
    char name[MAX_NAME_LENGTH + 1];
    int length = snprintf(name, sizeof name, "%s%s%s", first, *first ? separator : "", second);
    if (length > MAX_NAME_LENGTH) {
        fail(ctx, CLAMP_ERROR_ARGUMENT,
             "the name \"%.60s...\" is longer than %d bytes. Is a clamp_scope_end missing?", name,
             MAX_NAME_LENGTH);
        return 0;
    }
    return name_intern(ctx, name);
}

const char *name_string(const clamp_context *ctx, int id)
{
    return id > 0 && (size_t)id <= ctx->names.count ? ctx->names.strings[id - 1] : "";
}

void names_free(struct names *names)
{
    for (size_t i = 0; i < names->count; i++)
        free(names->strings[i]);
    free(names->strings);
    free(names->slots);
}

bool name_matches(const char *pattern, const char *name)
{
    const char *after_star = NULL, *star_end = NULL;
    while (*name) {
        if (*pattern == '*') {
            after_star = ++pattern;
            star_end = name;
        } else if (*pattern == *name) {
            pattern++;
            name++;
        } else if (after_star) {
            pattern = after_star;
            name = ++star_end;
        } else {
            return false;
        }
    }
    return pattern[strspn(pattern, "*")] == '\0';
}
