#include "autograd/sites.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NAMED_USES = 10000 };

void sites_free(struct sites *sites)
{
    free(sites->by_stem.items);
    free(sites->undo.items);
    free(sites->sources);
}

void sites_restart(struct sites *sites)
{
    sites->epoch = ++sites->epochs_made;
}

static bool append(clamp_context *ctx, struct site_counts *list, struct site_count count)
{
    if (!RESERVE(ctx, list->items, list->capacity, list->count + 1))
        return false;
    list->items[list->count++] = count;
    return true;
}

/* NULL on failure. */
static struct site_count *current_count(clamp_context *ctx, struct sites *sites, int stem)
{
    if (!RESERVE(ctx, sites->by_stem.items, sites->by_stem.capacity, (size_t)stem + 1))
        return NULL;
    struct site_count *count = &sites->by_stem.items[stem];
    count->stem = stem;
    if (count->epoch == sites->epoch)
        return count;
    if (sites->reruns > 0 && !append(ctx, &sites->undo, *count))
        return NULL;
    *count = (struct site_count){stem, sites->epoch};
    return count;
}

int sites_next(clamp_context *ctx, struct sites *sites, const char *op, bool always_named,
               struct site_counts *log)
{
    int stem = name_intern_joined(ctx, name_string(ctx, ctx->scopes.path), "/", op);
    struct site_count *count = current_count(ctx, sites, stem);
    if (!count || (log && !append(ctx, log, *count)))
        return 0;

    char ordinal[24];
    snprintf(ordinal, sizeof ordinal, "%lld", (long long)count->uses);
    if (count->uses++ >= NAMED_USES && !always_named) {
        struct text name = {0};
        text_add(&name, "%s#%s", name_string(ctx, stem), ordinal);
        if (!name_find(ctx, name.chars))
            snprintf(ordinal, sizeof ordinal, "%d+", NAMED_USES);
    }
    return name_intern_joined(ctx, name_string(ctx, stem), "#", ordinal);
}

int site_stem(clamp_context *ctx, int id)
{
    const char *name = name_string(ctx, id), *mark = strrchr(name, '#');
    if (!mark || mark[1 + strspn(mark + 1, "0123456789+")] != '\0')
        return 0;
    struct text stem = {0};
    text_add(&stem, "%.*s", (int)(mark - name), name);
    return name_intern(ctx, stem.chars);
}

struct sites_mark sites_begin_rerun(clamp_context *ctx, struct sites *sites,
                                    const struct site_counts *log)
{
    const struct sites_mark mark = {sites->epoch, sites->undo.count};
    sites->reruns++;
    sites_restart(sites);
    for (size_t i = log ? log->count : 0; i-- > 0;) {
        struct site_count *count = current_count(ctx, sites, log->items[i].stem);
        if (count)
            count->uses = log->items[i].uses;
    }
    return mark;
}

void sites_end_rerun(struct sites *sites, struct sites_mark mark)
{
    while (sites->undo.count > mark.undo_count) {
        const struct site_count *old = &sites->undo.items[--sites->undo.count];
        sites->by_stem.items[old->stem] = *old;
    }
    sites->epoch = mark.epoch;
    sites->reruns--;
}
