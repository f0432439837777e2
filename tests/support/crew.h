/* Ranks as threads, each with a context of its own, and a small job for them to train. */
#ifndef SUPPORT_CREW_H
#define SUPPORT_CREW_H

#include "support/test.h"

enum { MAX_CREW = 3 };

/* What all ranks are told. The letters of `batches` are a batch each:
 *   . sound    1 to 9: sound, with that many examples in all
 *   on the culprit alone:   G large gradients   L inputs too large for fp16   N NaN inputs
 *                           R a finite loss, but NaN gradients   S uses the spare parameter
 *   B is L on the culprit and N on the last rank; W is L on the culprit and a later site too large
 *   on the last. */
struct plan {
    clamp_trainer_opts opts;
    const char *batches;
    int culprit;
    bool has_side_effects; /* batch norm and dropout */
    bool recomputes;
    const char *load, *save; /* checkpoints, before and after */
};

#define PLAN_OPTS(...) .opts = {CLAMP_TRAINER_DEFAULTS, __VA_ARGS__}

struct member {
    const struct plan *plan;
    int rank;
    clamp_context *ctx;
    clamp_ranks *ranks;

    clamp_model *model;
    clamp_layer *fc1, *norm, *fc2;
    clamp_optim *optim;
    clamp_trainer *trainer;
    clamp_position batch;
    clamp_tensor *x, *labels;
    char letter;
    int calls;
    uint64_t launches_at_first_sum;
    double last_draw; /* a random number from the callback */
};

/* Runs `script` on each rank, and then frees its trainer and its ranks, as closing would. The
 * members and their models last until the next run. A hang, or calls that do not pair up, end the
 * program. */
typedef void script_fn(struct member *member);
struct member *crew_run(int count, const struct plan *plan, script_fn *script);

/* The same with no ranks, in the shared context. */
struct member alone_run(const struct plan *plan, script_fn *script);

/* Parts of scripts. Each rank starts from other weights, and rank 0 from those of a lone run. */
void member_build(struct member *member);
void member_start(struct member *member);
void member_train(struct member *member, const char *batches);

/* A script: the three above, and the plan's checkpoints. */
void member_follow_plan(struct member *member);

/* How the run ended, copied before the trainer was freed. */
struct ending {
    clamp_train_stats stats;
    clamp_cause cause;
    int64_t rank;
    uint64_t bytes_summed;
    char diagnosis[8192],
        pins[256]; /* JSON and then the operands, and sites with a space after each */
};
const struct ending *ending_of(const struct member *member);

/* No rank has an error, and all have the same weights, buffers and ending. */
#define CHECK_AGREE(members, count) crew_agrees(members, count, __FILE__, __LINE__)
bool crew_agrees(const struct member *members, int count, const char *file, int line);

/* The largest difference between two models' parameters. */
double weights_distance(const clamp_model *a, const clamp_model *b);

#endif
