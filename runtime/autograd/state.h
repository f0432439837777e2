/* What autograd keeps per context: the state of the running pass, its sites, and the rules. */
#ifndef AUTOGRAD_STATE_H
#define AUTOGRAD_STATE_H

#include "autograd/op.h"
#include "autograd/rules.h"
#include "autograd/sites.h"

enum { MAX_AUTOCAST_DEPTH = 32 };

struct region {
    bool enabled;
    clamp_dtype precision;
    clamp_level level;
};

/* What the program's _begin and _end calls have set. */
struct modes {
    struct region regions[MAX_AUTOCAST_DEPTH + 1]; /* [0] is outside any region */
    int depth;
    int no_grad_depth, eval_depth;
};

/* Probes. Each is called after an op has run, inside its scope, and may be NULL. */
struct observer {
    void (*forward)(void *user, const struct op_request *request, const struct op_call *call);
    void (*backward)(void *user, struct node *node);
    void *user;
    /* Comes before a backward instead, which may then overwrite its gradient. */
    void (*before_backward)(void *user, struct node *node);
};

/* Whose rules autocast follows. The audit tries PyTorch's on a graph that came from there. */
enum autocast_of { AUTOCAST_OF_LIBCLAMP, AUTOCAST_OF_TORCH_CUDA, AUTOCAST_OF_TORCH_CPU };

/* All that decides what an op does, besides its inputs, its site and the random numbers. Library
 * code changes it only between pass_push and pass_pop. */
struct pass {
    struct modes modes;
    bool unrecorded;  /* as under no-grad, but by the library's choice */
    bool in_user_op;  /* all that runs now is part of one op */
    bool is_rerun;    /* it repeats an earlier pass, and so updates no running statistic */
    bool recomputing; /* the rerun is of a checkpointed block, for backward */

    /* In a managed pass, which is one call of a loss callback: whose leaves take gradients. */
    const void *trained;

    enum autocast_of autocast_of;
    int source; /* a name id, or 0: the file and line that the ops come from */

    bool in_fp32;       /* every site, whatever the policy and casts say */
    const bool *pinned; /* by name id: more sites that run in fp32 */
    size_t pinned_capacity;

    const struct observer *observer;    /* may be NULL, as may the next four */
    const clamp_tensor *overflow_flags; /* a struct overflow_flags, if overflows are watched */
    struct journal *journal;            /* if the pass may have to be undone */
    struct batch_moments *moments;      /* if its running statistics are to be pooled over ranks */
    struct site_counts *site_log;       /* if it will be recomputed */
};

struct autograd {
    struct pass pass;
    struct sites sites;
    struct rules rules;
    struct observer anomaly_observer; /* the outermost pass's */
    uint64_t nodes_made, traces_made;
    struct node *widened_leaves;    /* a list, during backward: see backward.c */
    clamp_tensor *evaluation_flags; /* counted: see evaluation.h */
    bool explained_evaluation;
};

/* NULL if the context is, or if out of memory. */
struct autograd *autograd_state(clamp_context *ctx);

/* Such as "model.py:12", for a site of a graph; otherwise "". */
const char *site_source(const clamp_context *ctx, int site);

struct pass_frame {
    struct pass outer;
    int path;
    bool is_rerun;
    struct random_state random;
    struct sites_mark sites;
};

/* Both give the pass to change, until pass_pop puts it back with the scope path. The context must
 * have its autograd state. Whatever a callback leaves open ends with the pop.
 *
 * After pass_push the sites and random numbers run on. A rerun starts from `random` and from the
 * counts in `sites` (NULL for none), and leaves no mark on either. */
struct pass *pass_push(clamp_context *ctx, struct pass_frame *frame);
struct pass *pass_push_rerun(clamp_context *ctx, struct pass_frame *frame,
                             struct random_state random, const struct site_counts *sites);
void pass_pop(clamp_context *ctx, const struct pass_frame *frame);

/* Has the kernels that follow report overflows as this site's. Gives what to set
 * ctx->device->watch back to. */
struct overflow_watch watch_overflows(clamp_context *ctx, int site, bool backward);

static inline struct region current_region(const struct autograd *state)
{
    return state->pass.modes.regions[state->pass.modes.depth];
}

/* Fails unless these make sense together. */
bool precision_check(clamp_context *ctx, const char *function, clamp_dtype precision,
                     clamp_level level);

/* ---- policy.c ---- */

clamp_rule policy_op_rule(clamp_context *ctx, const struct autograd *state, const struct op *op,
                          clamp_level level);
bool policy_change(clamp_context *ctx, const char *name, bool for_sites, clamp_rule rule);

/* The type that a call's float result is stored in. */
clamp_dtype policy_choose(clamp_context *ctx, struct autograd *state,
                          const struct op_request *request, int site);

/* Whether that is the type of its widest input, and whether input i counts towards that. */
bool policy_follows_inputs(clamp_context *ctx, struct autograd *state,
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
