/* Autocast: which type each op stores its result in. Arithmetic is always fp32.
 *
 * Outside any region an op gives the widest type of its inputs, with a parameter counting as its
 * master, and reductions and losses give fp32. Everywhere, a scalar constant that 16 bits would
 * turn into 0 or infinity makes the result fp32. docs/precision.md has the table. */
#ifndef CLAMP_AUTOCAST_H
#define CLAMP_AUTOCAST_H

#include <clamp/base.h>

CLAMP_BEGIN_DECLS

typedef enum clamp_level {
    CLAMP_O0, /* fp32 throughout */
    CLAMP_O1, /* fp32 parameters; each op follows the policy */
    CLAMP_O2, /* 16-bit parameters with fp32 masters; 16-bit ops but for reductions and losses */
    CLAMP_O3, /* 16-bit parameters and ops, with no masters */
} clamp_level;

/* Regions nest, and each is closed by clamp_autocast_end. CLAMP_F32 means CLAMP_O0. */
CLAMP_API void clamp_autocast_begin(clamp_context *ctx, clamp_dtype precision, clamp_level level);
CLAMP_API void clamp_autocast_begin_off(clamp_context *ctx);
CLAMP_API void clamp_autocast_end(clamp_context *ctx);

typedef enum clamp_rule {
    CLAMP_RULE_DEFAULT, /* when setting: undo an earlier change */
    CLAMP_RULE_LOW,     /* the region's 16-bit type */
    CLAMP_RULE_FLOAT,   /* fp32 */
    CLAMP_RULE_WIDEST,  /* the widest type of the inputs */
} clamp_rule;

/* The name of each op in turn, from index 0, ending with the context's own (clamp/user_op.h); NULL
 * past the end. */
CLAMP_API const char *clamp_op_name(const clamp_context *ctx, int index);

/* The rule that an op follows at a level, with any change that was made to it. */
CLAMP_API clamp_rule clamp_policy_get_op(clamp_context *ctx, const char *op, clamp_level level);

/* Changes an op's rule at O1 to O3. */
CLAMP_API bool clamp_policy_set_op(clamp_context *ctx, const char *op, clamp_rule rule);

/* Changes the rule of the sites that match `pattern`, in which '*' is any run of characters. This
 * beats the op's rule, and a later pattern beats an earlier one.
 *
 * A site is one use of an op, such as "block2.attn/matmul#1": the layer's name or the scope path,
 * the op, and how many such uses came before. The count restarts with each managed step, each
 * outermost autocast region, and after each backward. Under no-grad, as in evaluation, a
 * CLAMP_RULE_FLOAT for one use covers all uses of that op on that path. */
CLAMP_API bool clamp_policy_set_site(clamp_context *ctx, const char *pattern, clamp_rule rule);

/* Each pattern that has a rule in turn, oldest first, with the rule in *rule if that is not NULL;
 * NULL past the end. The pins of a healing trainer are among them, as CLAMP_RULE_FLOAT. */
CLAMP_API const char *clamp_policy_site_at(clamp_context *ctx, int index, clamp_rule *rule);

CLAMP_END_DECLS

#endif
