/* Putting a finding into words, a struct and JSON, and telling the user. */
#ifndef DIAGNOSE_EXPLAIN_H
#define DIAGNOSE_EXPLAIN_H

#include "diagnose/cause.h"
#include "probe/pin_search.h"

/* A loss that has exploded. `loss_before` is 0 if none has. */
struct explosion {
    double loss_before, loss, lr;
};

/* A finding, and what was done about it. */
struct incident {
    struct finding finding;
    int64_t step;
    clamp_action action;
    struct pins pins;
    bool widens_all;            /* the pins leave nothing in 16 bits */
    bool hidden;                /* the loss and gradients were finite */
    struct explosion explosion; /* then the finding is only its consequence */
    double scale, next_scale;   /* before and after; 0 outside a trainer */
    double lowest_scale;
    bool names_rank;
    int rank;
};

/* message.c */
void incident_describe(const clamp_context *ctx, const struct incident *incident,
                       struct text *text);

/* check.c: reruns a batch that is finite but suspect, with its loss times `weight` and the
 * incident's scale. Gives the harm and its cure; NULL if there is no harm, or no cure. */
struct diagnosis *diagnose_finite(const struct batch *batch, const struct scaler_rules *rules,
                                  double weight, struct incident incident);

/* Whether the samples of a real pass, and of a forward pass in fp32, call for that. */
bool samples_are_suspect(const struct samples *mixed, const struct rerun *fp32);

struct described_operand {
    clamp_operand public;
    struct shape shape;
};

/* Counted. It needs no trace, and lives no longer than its context. */
struct diagnosis {
    struct object object;
    clamp_diagnosis public;
    struct text message;
    struct described_operand *operands;
    const clamp_operand **operand_list;
    const char **pins;
    char *json;
};

/* NULL on failure. */
struct diagnosis *diagnosis_new(clamp_context *ctx, const struct incident *incident);

/* For a copy: a diagnosis with nothing in it, and then its arrays. The culprit follows the
 * operands. */
struct diagnosis *diagnosis_new_empty(clamp_context *ctx);
bool diagnosis_make_room(clamp_context *ctx, struct diagnosis *diagnosis, int operands,
                         size_t pins);

/* Logs it. Repeats of one cause at one site are summed up at 10, 100, 1000 and so on. */
void diagnosis_log(clamp_context *ctx, const struct diagnosis *diagnosis);

#endif
