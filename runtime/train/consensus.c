#include "train/consensus.h"

#include "train/distributed/replica.h"

enum severity severity_of(const struct diagnosis *diagnosis)
{
    if (!diagnosis)
        return HEALTHY;
    const clamp_diagnosis *facts = &diagnosis->public;
    switch (facts->action) {
    case CLAMP_ACTION_STOPPED:
        return FATAL;
    case CLAMP_ACTION_SKIPPED:
        return facts->cause == CLAMP_CAUSE_UNKNOWN ? UNEXPLAINED : INCURABLE;
    case CLAMP_ACTION_NONE:
        return TOLERABLE;
    default:
        return CURABLE;
    }
}

/* Whether any of its pins is new. */
static bool pin(clamp_trainer *trainer, const struct diagnosis *diagnosis)
{
    clamp_context *ctx = trainer->ctx;
    struct rules *rules = &autograd_state(ctx)->rules;
    size_t count_before = rules_count(rules);
    for (int64_t i = 0; i < diagnosis->public.pin_count; i++) {
        rules_set(ctx, rules,
                  (struct rule){name_intern(ctx, diagnosis->pins[i]), true, CLAMP_RULE_FLOAT,
                                .healed = true});
        trainer->history.pinned_at = diagnosis->public.step;
    }
    return rules_count(rules) > count_before;
}

static void act_on(clamp_trainer *trainer, struct diagnosis *diagnosis, bool is_worst)
{
    if (diagnosis && (pin(trainer, diagnosis) || is_worst) && scaler_catch_up(trainer->scaler))
        trainer_announce(trainer, diagnosis);
}

/* The lowest rank with the worst finding; -1 if there is none, or after an error. */
static int choose_root(clamp_ranks *ranks, enum severity own)
{
    enum severity worst = HEALTHY, other;
    int root = -1;
    bool gathered = ranks_allgather(ranks, &own, sizeof own);
    for (int rank = 0; gathered && rank < ranks->hook.count; rank++) {
        ranks_read_payload(ranks, rank, &other, sizeof other);
        if (other > worst) {
            worst = other;
            root = rank;
        }
    }
    return root;
}

struct diagnosis *act_on_worst(clamp_trainer *trainer, struct diagnosis *own)
{
    clamp_ranks *ranks = trainer->opts.ranks;
    if (!ranks) {
        act_on(trainer, own, true);
        return object_ref(own);
    }
    struct diagnosis *worst = NULL;
    enum severity unreported = severity_of(own);
    for (int root; (root = choose_root(ranks, unreported)) >= 0;) {
        struct diagnosis *received = diagnosis_send(ranks, root, own);
        act_on(trainer, received, !worst);
        if (!worst)
            worst = object_ref(received);
        object_unref(received);
        if (root == ranks->hook.rank || severity_of(worst) != CURABLE || unreported != CURABLE)
            unreported = HEALTHY;
    }
    return worst;
}
