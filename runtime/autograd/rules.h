/* The changes made to the policy table: rules for ops, and for patterns of sites. Setting one and
 * looking one up take constant time, apart from matching each new site against the wildcards. */
#ifndef AUTOGRAD_RULES_H
#define AUTOGRAD_RULES_H

#include "core/context.h"

#include <clamp/autocast.h>

/* Any set of rules within these fits in a policy file and in a checkpoint's header. */
enum { MAX_RULES = 100000, MAX_RULE_BYTES = 4 << 20 };

/* As files and messages spell them. */
extern const char *const rule_names[CLAMP_RULE_WIDEST + 1];

struct rule {
    int name; /* id of an op's name or a site pattern */
    bool for_sites;
    clamp_rule rule;
    int healed; /* a pin that a trainer made */
};

/* Start from {0}. */
struct rules {
    struct rule_list {
        struct rule *items; /* oldest first; a removed one is CLAMP_RULE_DEFAULT */
        size_t count, capacity, removed;
        int *positions; /* by name id: the index + 1, or 0 */
        size_t position_capacity;
    } ops, sites;
    size_t bytes;
    struct site_index *index; /* built on demand; NULL after a change */
};

void rules_free(struct rules *rules);

/* Free the copy even if this fails. */
struct rules rules_copy(clamp_context *ctx, struct rules *rules);

/* Frees `rules`, and moves `with` into its place. Cannot fail. */
void rules_replace(struct rules *rules, struct rules *with);

/* Makes it the newest, in place of any of its name. CLAMP_RULE_DEFAULT only removes. */
bool rules_set(clamp_context *ctx, struct rules *rules, struct rule rule);

/* The rule with just this name; CLAMP_RULE_DEFAULT if there is none. */
struct rule rules_get(const struct rules *rules, int name, bool for_sites);

/* The ops' rules and then the sites', each oldest first; NULL past the end. */
const struct rule *rules_at(struct rules *rules, size_t index);

static inline size_t rule_list_size(const struct rule_list *list)
{
    return list->count - list->removed;
}

static inline size_t rules_count(const struct rules *rules)
{
    return rule_list_size(&rules->ops) + rule_list_size(&rules->sites);
}

/* Which pins cover every use of their op in their scope, whatever its ordinal. */
enum pin_reach { PINS_EXACT, HEALED_PINS_SPREAD, ALL_PINS_SPREAD };

/* The newest rule that covers a site, or CLAMP_RULE_DEFAULT. */
clamp_rule rules_for_site(clamp_context *ctx, struct rules *rules, int site, enum pin_reach reach);

#endif
