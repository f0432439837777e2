/* The policy table, and the changes that users make to it. */
#include "autograd/state.h"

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

static clamp_rule changed_rule(const clamp_context *ctx, const struct autograd *state,
                               const char *name, bool for_sites)
{
    for (size_t i = state->change_count; i-- > 0;) {
        const struct rule_change *change = &state->changes[i];
        if (change->for_sites == for_sites && name_matches(name_string(ctx, change->name), name))
            return change->rule;
    }
    return CLAMP_RULE_DEFAULT;
}

clamp_rule policy_op_rule(clamp_context *ctx, const struct autograd *state, const struct op *op,
                          clamp_level level)
{
    clamp_rule changed =
        level == CLAMP_O0 ? CLAMP_RULE_DEFAULT : changed_rule(ctx, state, op->name, false);
    return changed != CLAMP_RULE_DEFAULT ? changed : table[op->policy].at_level[level];
}

bool policy_change(clamp_context *ctx, const char *name, bool for_sites, clamp_rule rule)
{
    struct autograd *state = autograd_state(ctx);
    if (!clamp_ok(ctx))
        return false;
    if ((unsigned)rule > CLAMP_RULE_WIDEST)
        return fail(ctx, CLAMP_ERROR_ARGUMENT, "%d is not a clamp_rule", (int)rule);
    int id = name_intern(ctx, name);
    if (!RESERVE(ctx, state->changes, state->change_capacity, state->change_count + 1))
        return false;

    size_t kept = 0;
    for (size_t i = 0; i < state->change_count; i++)
        if (state->changes[i].name != id || state->changes[i].for_sites != for_sites)
            state->changes[kept++] = state->changes[i];
    if (rule != CLAMP_RULE_DEFAULT)
        state->changes[kept++] = (struct rule_change){id, for_sites, rule};
    state->change_count = kept;
    return clamp_ok(ctx);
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
    const struct autograd *state = autograd_state(ctx);
    for (size_t i = 0; state && i < state->change_count; i++) {
        if (state->changes[i].for_sites && index-- == 0) {
            if (rule)
                *rule = state->changes[i].rule;
            return name_string(ctx, state->changes[i].name);
        }
    }
    return NULL;
}

bool input_promotes_dtype(const struct op_request *request, int i)
{
    const clamp_tensor *input = request->inputs[i];
    return input && dtype_is_float(input->dtype) && !(input_spec(request->op, i)->flags & IN_AS_IS);
}

/* fp16 with bf16 gives fp32, as neither holds the other. */
static clamp_dtype widest_input(const struct op_request *request)
{
    clamp_dtype widest = CLAMP_F32;
    bool found = false;
    for (int i = 0; i < request->input_count; i++) {
        if (input_promotes_dtype(request, i)) {
            clamp_dtype dtype = request->inputs[i]->dtype;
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

static bool constants_fit(const struct op_request *request, clamp_dtype dtype)
{
    for (int i = 0; i < MAX_CONSTANTS; i++) {
        double size = fabs(request->constants[i]);
        if (size > 0 && isfinite(size) &&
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
    /* Arithmetic on losses stays fp32 at O2, or the loss scale itself would overflow it. */
    if (region.level == CLAMP_O2 && on_scalars_only(request))
        return policy_op_rule(ctx, state, request->op, CLAMP_O1);
    return policy_op_rule(ctx, state, request->op, region.level);
}

static bool is_widened(const struct experiment *experiment, int site)
{
    for (size_t i = 0; i < experiment->pin_count; i++)
        if (experiment->pins[i] == site)
            return true;
    return experiment->in_fp32;
}

/* CLAMP_RULE_DEFAULT only for a cast that no rule of its site overrides. */
static clamp_rule rule_at_site(clamp_context *ctx, const struct autograd *state,
                               const struct op_request *request, int site)
{
    if (request->op->policy == OP_ALWAYS_FLOAT || is_widened(&state->experiment, site))
        return FLOAT;
    struct region region = state->modes.regions[state->modes.depth];
    clamp_rule rule = changed_rule(ctx, state, name_string(ctx, site), true);
    if (request->dtype)
        return rule;
    if (rule == CLAMP_RULE_DEFAULT || (region.enabled && region.level == CLAMP_O0))
        rule = rule_in_region(ctx, state, request, region);
    return rule == LOW && !region.enabled ? WIDEST : rule;
}

bool policy_follows_inputs(clamp_context *ctx, const struct autograd *state,
                           const struct op_request *request, int site)
{
    return !request->dtype && rule_at_site(ctx, state, request, site) == WIDEST;
}

clamp_dtype policy_choose(clamp_context *ctx, const struct autograd *state,
                          const struct op_request *request, int site)
{
    if (request->op->policy == OP_VIEW)
        return request->inputs[0]->dtype;
    clamp_rule rule = rule_at_site(ctx, state, request, site);
    if (request->dtype)
        return rule == FLOAT && dtype_is_16_bit(*request->dtype) ? CLAMP_F32 : *request->dtype;

    clamp_dtype dtype = rule == FLOAT ? CLAMP_F32
                        : rule == LOW ? state->modes.regions[state->modes.depth].precision
                                      : widest_input(request);
    return constants_fit(request, dtype) ? dtype : CLAMP_F32;
}
