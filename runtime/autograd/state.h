/* What autograd keeps per context: modes, sites and changes to the policy. */
#ifndef AUTOGRAD_STATE_H
#define AUTOGRAD_STATE_H

#include "autograd/op.h"

#include <clamp/autocast.h>

enum { MAX_AUTOCAST_DEPTH = 32 };

struct region {
    bool enabled;
    clamp_dtype precision;
    clamp_level level;
};

/* Copy it to restore it after a user's callback. */
struct modes {
    struct region regions[MAX_AUTOCAST_DEPTH + 1]; /* [0] is outside any region */
    int depth;
    int no_grad_depth;
    bool recomputing; /* a forward pass is being repeated for backward */
    bool in_user_op;  /* all that runs now is part of one op */
};

struct rule_change {
    int name; /* id of an op's name or a site pattern */
    bool for_sites;
    clamp_rule rule;
};

/* Probes. Each is called after an op has run, inside its scope; NULL costs one test. */
struct observer {
    void (*forward)(void *user, const struct op_request *request, const struct op_call *call);
    void (*backward)(void *user, struct node *node);
    void *user;
};

/* A pass that is run only to see what happens. It updates no state, and may widen sites. */
struct experiment {
    bool running;
    bool in_fp32;
    const int *pins; /* sites, by name id */
    size_t pin_count;
};

struct autograd {
    struct modes modes;
    uint64_t nodes_made, traces_made;
    const void *trained; /* during a managed step: the one model whose leaves take gradients */

    struct observer observer;
    struct experiment experiment;
    struct journal *journal; /* NULL unless the pass may have to be undone */

    int *site_uses; /* by the name id of "path/op" */
    size_t site_capacity;

    struct rule_change *changes; /* oldest first */
    size_t change_count, change_capacity;
};

/* NULL if the context is, or if out of memory. */
struct autograd *autograd_state(clamp_context *ctx);

/* The name id of the next use of `op` on the current path. */
int site_next(clamp_context *ctx, struct autograd *state, const struct op *op);
void sites_restart(struct autograd *state);

/* For passes of our own: a manual loop may be halfway through its forward pass, and so through its
 * count of sites. `uses` is NULL on failure, and sites_resume frees it. */
struct site_counts {
    int *uses;
    size_t bytes;
};
struct site_counts sites_pause(clamp_context *ctx, const struct autograd *state);
void sites_resume(struct autograd *state, struct site_counts counts);

/* Fails unless these make sense together. */
bool precision_check(clamp_context *ctx, const char *function, clamp_dtype precision,
                     clamp_level level);

/* ---- policy.c ---- */

clamp_rule policy_op_rule(clamp_context *ctx, const struct autograd *state, const struct op *op,
                          clamp_level level);
bool policy_change(clamp_context *ctx, const char *name, bool for_sites, clamp_rule rule);

/* The type that a call's float result is stored in. */
clamp_dtype policy_choose(clamp_context *ctx, const struct autograd *state,
                          const struct op_request *request, int site);

/* Whether that is the type of its widest input, and whether input i counts towards that. */
bool policy_follows_inputs(clamp_context *ctx, const struct autograd *state,
                           const struct op_request *request, int site);
bool input_promotes_dtype(const struct op_request *request, int i);

static inline const struct input_spec *input_spec(const struct op *op, int i)
{
    int spec = 0;
    while (spec < i && !(op->inputs[spec].flags & IN_REPEATS))
        spec++;
    return &op->inputs[spec];
}

#endif
