/* Running a batch again to see what happens, leaving no mark: gradients go to tensors of the
 * trial's own, running statistics stand still, and the random numbers are put back. */
#ifndef PROBE_RERUN_H
#define PROBE_RERUN_H

#include "nn/model.h"
#include "probe/trace.h"

/* A model and one batch. */
struct subject {
    clamp_model *model;
    clamp_tensor *(*loss_fn)(void *user);
    void *user;
    clamp_dtype precision;
    clamp_level level;
    struct random_state random; /* when the batch began */
};

/* The forward pass, as a step runs it. The caller gets a reference to the loss, which has one
 * element unless the context has failed. The callback's temporaries are gone. Until
 * subject_end, only the model's own parameters take gradients. */
clamp_tensor *subject_forward(const struct subject *subject);
void subject_end(const struct subject *subject);

struct trial_plan {
    double scale;
    bool in_fp32;    /* every site, whatever the policy and casts say */
    bool probed;     /* fill in the trace */
    bool keep_grads; /* fill in `grads` */
    const int *pins; /* more sites to run in fp32, by name id */
    size_t pin_count;
    bool results_only; /* probe no more than first_divergence needs */
};

struct trial {
    double loss;
    bool finite; /* the loss and every gradient */

    struct trace trace;
    const struct record *loss_record; /* that gave the loss */
    const struct record *blamed;      /* for the first parameter whose gradient is not finite */

    clamp_tensor **grads; /* for each parameter, still scaled; NULL where there is none */
    size_t grad_count;
};

/* Free it whether or not the context has failed. */
struct trial trial_run(const struct subject *subject, struct trial_plan plan);
void trial_free(struct trial *trial);

/* A trial that is only asked whether it is finite. */
bool trial_is_finite(const struct subject *subject, struct trial_plan plan);

/* The first site with more non-finite results in `mixed` than in `exact`; NULL if there is none. */
const struct record *first_divergence(const struct trial *mixed, const struct trial *exact);

#endif
