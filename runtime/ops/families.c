#include "ops/families.h"

#include "autograd/state.h"
#include "ops/user/user.h"

#include <string.h>

static const struct op *op_at(const clamp_context *ctx, int index)
{
#define LIST_FAMILY(family) family##_ops,
    static const struct op *const *const families[] = {OP_FAMILIES(LIST_FAMILY)};
    for (size_t family = 0; family < COUNT_OF(families); family++)
        for (const struct op *const *op = families[family]; *op; op++)
            if (index-- == 0)
                return *op;
    return user_op_at(ctx, index);
}

const char *clamp_op_name(const clamp_context *ctx, int index)
{
    const struct op *op = index >= 0 ? op_at(ctx, index) : NULL;
    return op ? op->name : NULL;
}

static const struct op *find_op(clamp_context *ctx, const char *name)
{
    const struct op *op, *last = NULL; /* a user's comes after ours */
    for (int index = 0; name && (op = op_at(ctx, index)); index++)
        if (strcmp(op->name, name) == 0)
            last = op;
    if (!last)
        fail(ctx, CLAMP_ERROR_ARGUMENT, "there is no op \"%.100s\". clamp_op_name lists them",
             name ? name : "");
    return last;
}

clamp_rule clamp_policy_get_op(clamp_context *ctx, const char *name, clamp_level level)
{
    const struct op *op = find_op(ctx, name);
    const struct autograd *state = autograd_state(ctx);
    return precision_check(ctx, "clamp_policy_get_op", CLAMP_F32, level)
               ? policy_op_rule(ctx, state, op, level)
               : CLAMP_RULE_DEFAULT;
}

bool clamp_policy_set_op(clamp_context *ctx, const char *name, clamp_rule rule)
{
    const struct op *op = find_op(ctx, name);
    if (op && (op->policy == OP_VIEW || op->policy == OP_ALWAYS_FLOAT))
        return fail(ctx, CLAMP_ERROR_ARGUMENT, "the rule of %s is fixed: it %s", name,
                    op->policy == OP_VIEW ? "keeps its input's type" : "always gives fp32");
    return op && policy_change(ctx, name, false, rule);
}
