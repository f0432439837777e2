/* A checkpoint's precision rules, and what resuming makes of them and of the program's. */
#include "io/stored_rules.h"
#include "train/checkpoint/checkpoint.h"

void checkpoint_add_rules(struct bundle *bundle, struct setup *setup)
{
    struct rules *now = &autograd_state(bundle->ctx)->rules;
    struct rules *at_first = setup ? &setup->rules : now;
    struct rule_writer writer = {bundle};
    const struct rule *rule;
    for (size_t i = 0; (rule = rules_at(at_first, i)); i++) {
        const struct rule current = rules_get(now, rule->name, rule->for_sites);
        if (current.rule == CLAMP_RULE_DEFAULT)
            stored_rules_add(&writer, (struct stored_rule){current, rule->rule});
    }
    for (size_t i = 0; (rule = rules_at(now, i)); i++) {
        const struct rule first = rules_get(at_first, rule->name, rule->for_sites);
        stored_rules_add(
            &writer, (struct stored_rule){*rule, first.healed ? CLAMP_RULE_DEFAULT : first.rule});
    }
    stored_rules_finish(&writer);
}

struct rule_merge {
    clamp_context *ctx;
    struct merge *merge;
    struct rules *setup;
    struct rules merged;
    struct rules only_in_program;
};

static void list_rule(struct listing *listing, clamp_context *ctx, struct rule stays,
                      clamp_rule goes)
{
    listing_add(listing, "the rule of %.200s = %s (not %s)", name_string(ctx, stays.name),
                rule_names[stays.rule], rule_names[goes]);
}

/* Where both have a rule and the run did not change it, an op keeps the program's. A site takes the
 * file's, as it may be a pin. */
static void take_rule(void *user, struct stored_rule stored)
{
    struct rule_merge *own = user;
    const struct rule file = stored.rule;
    const struct rule program = rules_get(&own->merged, file.name, file.for_sites);
    rules_set(own->ctx, &own->only_in_program, (struct rule){file.name, file.for_sites});
    bool disagree = program.rule != file.rule && program.rule != stored.set_up;
    if (disagree && !file.for_sites && program.rule != CLAMP_RULE_DEFAULT) {
        list_rule(&own->merge->kept, own->ctx, program, file.rule);
        rules_set(own->ctx, own->setup, program);
        return;
    }
    if (disagree)
        list_rule(&own->merge->taken, own->ctx, file, program.rule);
    rules_set(own->ctx, &own->merged, file);
    rules_set(own->ctx, own->setup, (struct rule){file.name, file.for_sites, stored.set_up});
}

struct rules checkpoint_merge_rules(clamp_weights *file, struct merge *merge, struct rules *setup)
{
    clamp_context *ctx = file->source.ctx;
    struct rules *program = &autograd_state(ctx)->rules;
    struct rule_merge own = {ctx, merge, setup, rules_copy(ctx, program), rules_copy(ctx, program)};
    stored_rules_read(file, take_rule, &own);

    bool file_has_op_rules = clamp_weights_metadata(file, OP_COUNT_KEY);
    const struct rule *rule;
    for (size_t i = 0; (rule = rules_at(&own.only_in_program, i)); i++) {
        if (!rule->healed && (rule->for_sites || file_has_op_rules))
            list_rule(&merge->kept, ctx, *rule, CLAMP_RULE_DEFAULT);
        rules_set(ctx, setup, *rule);
    }
    rules_free(&own.only_in_program);
    return own.merged;
}
