/* Precision rules in a safetensors file's metadata. docs/formats.md has the keys. */
#ifndef IO_STORED_RULES_H
#define IO_STORED_RULES_H

#include "autograd/rules.h"
#include "io/safetensors.h"

#define OP_COUNT_KEY RESERVED_PREFIX "ops"
#define SITE_COUNT_KEY RESERVED_PREFIX "sites"

struct stored_rule {
    struct rule rule;  /* CLAMP_RULE_DEFAULT if the run removed it */
    clamp_rule set_up; /* what the program had given that name when the run began */
};

/* Start from {bundle}. */
struct rule_writer {
    struct bundle *bundle;
    int ops, sites;
};

void stored_rules_add(struct rule_writer *writer, struct stored_rule stored);
void stored_rules_finish(const struct rule_writer *writer);

/* Calls `take` for each rule, ops first and oldest first. Fails on a damaged one. */
bool stored_rules_read(clamp_weights *file, void (*take)(void *user, struct stored_rule stored),
                       void *user);

#endif
