#include "autograd/rules.h"

#include "autograd/sites.h"

#include <stdlib.h>
#include <string.h>

const char *const rule_names[] = {
    [CLAMP_RULE_DEFAULT] = "default",
    [CLAMP_RULE_LOW] = "low",
    [CLAMP_RULE_FLOAT] = "float",
    [CLAMP_RULE_WIDEST] = "widest",
};

/* For each pin_reach, the position of the newest rule that covers a name; 0 if none does. */
struct coverage {
    bool known;
    int newest[ALL_PINS_SPREAD + 1];
};

/* A stem is a site or a pattern without its ordinal: "fc/linear" for "fc/linear#3". */
struct site_index {
    struct wildcard {
        int position;
        int stem; /* a name id; 0 unless it is a pin that ends in an ordinal */
    } * wildcards;
    size_t wildcard_count, wildcard_capacity;
    struct coverage *of_stem, *of_site; /* by name id: the exact pins, and the answers so far */
    size_t stem_capacity, site_capacity;
};

static void drop_index(struct rules *rules)
{
    if (!rules->index)
        return;
    free(rules->index->wildcards);
    free(rules->index->of_stem);
    free(rules->index->of_site);
    free(rules->index);
    rules->index = NULL;
}

void rules_free(struct rules *rules)
{
    drop_index(rules);
    free(rules->ops.items);
    free(rules->ops.positions);
    free(rules->sites.items);
    free(rules->sites.positions);
    *rules = (struct rules){0};
}

void rules_replace(struct rules *rules, struct rules *with)
{
    rules_free(rules);
    *rules = *with;
    *with = (struct rules){0};
}

struct rules rules_copy(clamp_context *ctx, struct rules *rules)
{
    struct rules copy = {0};
    const struct rule *rule;
    for (size_t i = 0; (rule = rules_at(rules, i)); i++)
        rules_set(ctx, &copy, *rule);
    return copy;
}

static int position_of(const struct rule_list *list, int name)
{
    return list->positions && (size_t)name < list->position_capacity ? list->positions[name] : 0;
}

static void compact(struct rules *rules, struct rule_list *list)
{
    if (list->removed == 0 || !list->positions)
        return;
    size_t kept = 0;
    for (size_t i = 0; i < list->count; i++) {
        if (list->items[i].rule != CLAMP_RULE_DEFAULT) {
            list->items[kept++] = list->items[i];
            list->positions[list->items[i].name] = (int)kept;
        }
    }
    list->count = kept;
    list->removed = 0;
    drop_index(rules);
}

/* The most that a file takes for a name: a byte may need an escape of six. */
static size_t stored_size(const char *name)
{
    size_t size = 0;
    for (const unsigned char *c = (const unsigned char *)name; *c; c++)
        size += *c < ' ' || *c > '~' || *c == '"' || *c == '\\' ? 6 : 1;
    return size;
}

bool rules_set(clamp_context *ctx, struct rules *rules, struct rule rule)
{
    struct rule_list *list = rule.for_sites ? &rules->sites : &rules->ops;
    size_t size = stored_size(name_string(ctx, rule.name));
    int old = position_of(list, rule.name);
    bool adds = rule.rule != CLAMP_RULE_DEFAULT;
    if (adds && !old && (rules_count(rules) == MAX_RULES || rules->bytes + size > MAX_RULE_BYTES))
        fail(ctx, CLAMP_ERROR_ARGUMENT,
             "the rule for \"%.200s\" is past the limit of %d rules, with %d MiB of names. A "
             "pattern with * covers many sites",
             name_string(ctx, rule.name), MAX_RULES, MAX_RULE_BYTES >> 20);
    if (!clamp_ok(ctx) || !RESERVE(ctx, list->items, list->capacity, list->count + 1) ||
        !RESERVE(ctx, list->positions, list->position_capacity, (size_t)rule.name + 1))
        return false;

    if (old) {
        list->items[old - 1].rule = CLAMP_RULE_DEFAULT;
        list->removed++;
        rules->bytes -= size;
    }
    if (adds) {
        list->items[list->count++] = rule;
        rules->bytes += size;
    }
    list->positions[rule.name] = adds ? (int)list->count : 0;
    drop_index(rules);
    if (2 * list->removed > list->count)
        compact(rules, list);
    return true;
}

struct rule rules_get(const struct rules *rules, int name, bool for_sites)
{
    const struct rule_list *list = for_sites ? &rules->sites : &rules->ops;
    int position = position_of(list, name);
    return position ? list->items[position - 1] : (struct rule){name, for_sites};
}

const struct rule *rules_at(struct rules *rules, size_t index)
{
    compact(rules, &rules->ops);
    compact(rules, &rules->sites);
    if (index < rules->ops.count)
        return &rules->ops.items[index];
    index -= rules->ops.count;
    return index < rules->sites.count ? &rules->sites.items[index] : NULL;
}

static void cover(struct coverage *coverage, enum pin_reach from, int position)
{
    for (enum pin_reach reach = from; reach <= ALL_PINS_SPREAD; reach++)
        if (position > coverage->newest[reach])
            coverage->newest[reach] = position;
}

static enum pin_reach spreads_from(const struct rule *pin)
{
    return pin->healed ? HEALED_PINS_SPREAD : ALL_PINS_SPREAD;
}

static bool build_index(clamp_context *ctx, struct rules *rules)
{
    struct site_index *index = rules->index = host_alloc(ctx, 1, sizeof *index);
    for (size_t i = 0; i < rules->sites.count && index && clamp_ok(ctx); i++) {
        const struct rule *rule = &rules->sites.items[i];
        int stem = rule->rule == CLAMP_RULE_FLOAT ? site_stem(ctx, rule->name) : 0;
        if (rule->rule != CLAMP_RULE_DEFAULT && strchr(name_string(ctx, rule->name), '*')) {
            if (RESERVE(ctx, index->wildcards, index->wildcard_capacity, index->wildcard_count + 1))
                index->wildcards[index->wildcard_count++] = (struct wildcard){(int)i + 1, stem};
        } else if (stem && RESERVE(ctx, index->of_stem, index->stem_capacity, (size_t)stem + 1)) {
            cover(&index->of_stem[stem], spreads_from(rule), (int)i + 1);
        }
    }
    if (!clamp_ok(ctx))
        drop_index(rules);
    return rules->index;
}

static struct coverage find_coverage(clamp_context *ctx, const struct rules *rules, int site)
{
    const struct site_index *index = rules->index;
    int stem = site_stem(ctx, site);
    struct coverage coverage =
        (size_t)stem < index->stem_capacity ? index->of_stem[stem] : (struct coverage){0};
    cover(&coverage, PINS_EXACT, position_of(&rules->sites, site));
    for (size_t i = 0; i < index->wildcard_count; i++) {
        const struct wildcard *wildcard = &index->wildcards[i];
        const struct rule *rule = &rules->sites.items[wildcard->position - 1];
        if (name_matches(name_string(ctx, rule->name), name_string(ctx, site)))
            cover(&coverage, PINS_EXACT, wildcard->position);
        else if (wildcard->stem &&
                 name_matches(name_string(ctx, wildcard->stem), name_string(ctx, stem)))
            cover(&coverage, spreads_from(rule), wildcard->position);
    }
    coverage.known = clamp_ok(ctx);
    return coverage;
}

clamp_rule rules_for_site(clamp_context *ctx, struct rules *rules, int site, enum pin_reach reach)
{
    if (rules->sites.count == 0 || (!rules->index && !build_index(ctx, rules)) ||
        !RESERVE(ctx, rules->index->of_site, rules->index->site_capacity, (size_t)site + 1))
        return CLAMP_RULE_DEFAULT;
    struct coverage *coverage = &rules->index->of_site[site];
    if (!coverage->known)
        *coverage = find_coverage(ctx, rules, site);
    int position = coverage->newest[reach];
    return position ? rules->sites.items[position - 1].rule : CLAMP_RULE_DEFAULT;
}
