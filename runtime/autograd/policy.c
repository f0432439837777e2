/* The policy table, and the changes that users make to it. */
#include "autograd/state.h"

#include <float.h>
#include <math.h>
#include <string.h>

#define LOW CLAMP_RULE_LOW
#define FLOAT CLAMP_RULE_FLOAT
#define WIDEST CLAMP_RULE_WIDEST

/* clang-format off */
static const struct {
    clamp_rule outside, at_level[CLAMP_O3 + 1];
} table[] = {
    /*                   outside   O0      O1      O2      O3 */
    [OP_PLAIN]        = {WIDEST,  {FLOAT,  WIDEST, LOW,    LOW}},
    [OP_PRODUCT]      = {WIDEST,  {FLOAT,  LOW,    LOW,    LOW}},
    [OP_WIDE_RANGE]   = {WIDEST,  {FLOAT,  FLOAT,  LOW,    LOW}},
    [OP_REDUCTION]    = {FLOAT,   {FLOAT,  FLOAT,  FLOAT,  LOW}},
    [OP_ALWAYS_FLOAT] = {FLOAT,   {FLOAT,  FLOAT,  FLOAT,  FLOAT}},
    [OP_VIEW]         = {WIDEST,  {WIDEST, WIDEST, WIDEST, WIDEST}},
    [OP_CONTAINER]    = {WIDEST,  {WIDEST, WIDEST, WIDEST, WIDEST}},
};
/* clang-format on */

clamp_rule policy_op_rule(clamp_context *ctx, const struct autograd *state, const struct op *op,
                          clamp_level level)
{
    clamp_rule changed = level == CLAMP_O0 || state->rules.ops.count == 0
                             ? CLAMP_RULE_DEFAULT
                             : rules_get(&state->rules, name_find(ctx, op->name), false).rule;
    return changed != CLAMP_RULE_DEFAULT ? changed : table[op->policy].at_level[level];
}

bool policy_change(clamp_context *ctx, const char *name, bool for_sites, clamp_rule rule)
{
    struct autograd *state = autograd_state(ctx);
    if (!clamp_ok(ctx))
        return false;
    if ((unsigned)rule > CLAMP_RULE_WIDEST)
        return fail(ctx, CLAMP_ERROR_ARGUMENT, "%d is not a clamp_rule", (int)rule);
    return rules_set(ctx, &state->rules, (struct rule){name_intern(ctx, name), for_sites, rule});
}

bool clamp_policy_set_site(clamp_context *ctx, const char *pattern, clamp_rule rule)
{
    if (!pattern || !strpbrk(pattern, "#*"))
        return fail(ctx, CLAMP_ERROR_ARGUMENT,
                    "\"%.200s\" can match no site. A site reads like \"fc1/linear#0\", and "
                    "\"fc1/*\" matches all of a layer's",
                    pattern ? pattern : "");
    return policy_change(ctx, pattern, true, rule);
}

const char *clamp_policy_site_at(clamp_context *ctx, int index, clamp_rule *rule)
{
    struct autograd *state = autograd_state(ctx);
    const struct rule *found =
        state && index >= 0
            ? rules_at(&state->rules, rule_list_size(&state->rules.ops) + (size_t)index)
            : NULL;
    if (found && rule)
        *rule = found->rule;
    return found ? name_string(ctx, found->name) : NULL;
}

bool input_promotes_dtype(const struct op_request *request, int i)
{
    const clamp_tensor *input = request->inputs[i];
    return input && dtype_is_float(input->dtype) && !(input_spec(request->op, i)->flags & IN_AS_IS);
}

/* Outside autocast a parameter counts as its master, or whatever is computed from it and assigned
 * back would round the master. */
static clamp_dtype input_dtype(const clamp_tensor *input, struct region region)
{
    const struct storage *storage = input->storage;
    return storage->stands_for_master || (!region.enabled && storage_has_master(storage))
               ? CLAMP_F32
               : input->dtype;
}

/* fp16 with bf16 gives fp32, as neither holds the other. */
static clamp_dtype widest_input(const struct op_request *request, struct region region)
{
    clamp_dtype widest = CLAMP_F32;
    bool found = false;
    for (int i = 0; i < request->input_count; i++) {
        if (input_promotes_dtype(request, i)) {
            clamp_dtype dtype = input_dtype(request->inputs[i], region);
            widest = !found || dtype == widest ? dtype : CLAMP_F32;
            found = true;
        }
    }
    return widest;
}

static bool on_scalars_only(const struct op_request *request)
{
    for (int i = 0; i < request->input_count; i++)
        if (request->inputs[i] && request->inputs[i]->shape.rank > 0)
            return false;
    return true;
}

/* PyTorch widens for no constant. But finfo(x.dtype).min, traced in fp32, would have fitted. */
static bool constants_fit(const struct pass *pass, const struct op_request *request,
                          clamp_dtype dtype)
{
    for (int i = 0; i < MAX_CONSTANTS; i++) {
        double size = fabs(request->constants[i]);
        if (size > 0 && isfinite(size) &&
            (pass->autocast_of == AUTOCAST_OF_LIBCLAMP || size == FLT_MAX) &&
            (size <= dtype_underflow_limit(dtype) || size >= dtype_overflow_limit(dtype)))
            return false;
    }
    return true;
}

static clamp_rule rule_in_region(clamp_context *ctx, const struct autograd *state,
                                 const struct op_request *request, struct region region)
{
    if (!region.enabled)
        return table[request->op->policy].outside;
    /* Of all ops that we widen, PyTorch on a CPU does so only for losses, which have a target. */
    const struct op *op = request->op;
    if (state->pass.autocast_of == AUTOCAST_OF_TORCH_CPU && region.level == CLAMP_O1 &&
        (op->policy == OP_WIDE_RANGE || (op->policy == OP_REDUCTION && !op->inputs[1].name)))
        return WIDEST;
    /* Arithmetic on losses stays fp32 at O2, or the loss scale itself would overflow it. */
    if (region.level == CLAMP_O2 && on_scalars_only(request))
        return policy_op_rule(ctx, state, request->op, CLAMP_O1);
    return policy_op_rule(ctx, state, request->op, region.level);
}

static bool is_widened(const struct pass *pass, int site)
{
    return pass->in_fp32 || ((size_t)site < pass->pinned_capacity && pass->pinned[site]);
}

/* Only in a managed pass is it known where a forward pass begins. Elsewhere several batches may
 * share one count of sites, so that an ordinal says nothing. A program's own pins keep theirs
 * while it records, as its backward restarts the count. */
static enum pin_reach reach_in(const struct pass *pass)
{
    return pass->trained                   ? PINS_EXACT
           : pass->modes.no_grad_depth > 0 ? ALL_PINS_SPREAD
                                           : HEALED_PINS_SPREAD;
}

/* CLAMP_RULE_DEFAULT only for a cast that no rule of its site overrides. */
static clamp_rule rule_at_site(clamp_context *ctx, struct autograd *state,
                               const struct op_request *request, int site)
{
    if (request->op->policy == OP_ALWAYS_FLOAT || is_widened(&state->pass, site))
        return FLOAT;
    struct region region = current_region(state);
    clamp_rule rule = rules_for_site(ctx, &state->rules, site, reach_in(&state->pass));
    if (request->dtype)
        return rule;
    if (rule == CLAMP_RULE_DEFAULT || (region.enabled && region.level == CLAMP_O0))
        rule = rule_in_region(ctx, state, request, region);
    return rule == LOW && !region.enabled ? WIDEST : rule;
}

bool policy_follows_inputs(clamp_context *ctx, struct autograd *state,
                           const struct op_request *request, int site)
{
    return !request->dtype && rule_at_site(ctx, state, request, site) == WIDEST;
}

clamp_dtype policy_choose(clamp_context *ctx, struct autograd *state,
                          const struct op_request *request, int site)
{
    const struct region region = current_region(state);
    if (request->op->policy == OP_VIEW)
        return input_dtype(request->inputs[0], region);
    clamp_rule rule = rule_at_site(ctx, state, request, site);
    if (request->dtype)
        return rule == FLOAT && dtype_is_16_bit(*request->dtype) ? CLAMP_F32 : *request->dtype;

    clamp_dtype dtype = rule == FLOAT ? CLAMP_F32
                        : rule == LOW ? region.precision
                                      : widest_input(request, region);
    return constants_fit(&state->pass, request, dtype) ? dtype : CLAMP_F32;
}
