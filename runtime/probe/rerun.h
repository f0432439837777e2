/* Running a batch again to see what happens, leaving no mark: gradients go to tensors of the
 * rerun's own, running statistics stand still, and the random numbers are put back. */
#ifndef PROBE_RERUN_H
#define PROBE_RERUN_H

#include "nn/model.h"
#include "probe/trace.h"

/* A model and one batch. */
struct batch {
    clamp_model *model;
    clamp_tensor *(*loss_fn)(void *user);
    void *user;
    clamp_dtype precision;
    clamp_level level;
    struct random_state random; /* when the batch began */
};

/* The forward pass, as a step runs it. The caller gets a reference to the loss, which has one
 * element unless the context has failed. The callback's temporaries are gone. Until
 * batch_end, only the model's own parameters take gradients. */
clamp_tensor *batch_forward(const struct batch *batch);
void batch_end(const struct batch *batch);

struct rerun_opts {
    double scale;
    bool in_fp32;    /* every site, whatever the policy and casts say */
    bool probed;     /* fill in the trace */
    bool keep_grads; /* fill in `grads` */
    const int *pins; /* more sites to run in fp32, by name id */
    size_t pin_count;
    bool results_only; /* probe no more than first_divergence needs */
};

struct rerun {
    double loss;
    bool finite; /* the loss and every gradient */

    struct trace trace;
    const struct record *loss_record; /* that gave the loss */
    const struct record *blamed;      /* for the first parameter whose gradient is not finite */

    clamp_tensor **grads; /* for each parameter, still scaled; NULL where there is none */
    size_t grad_count;
};

/* Free it whether or not the context has failed. */
struct rerun rerun_batch(const struct batch *batch, struct rerun_opts plan);
void rerun_free(struct rerun *rerun);

/* A rerun that is only asked whether it is finite. */
bool rerun_is_finite(const struct batch *batch, struct rerun_opts plan);

/* The first site with more non-finite results in `mixed` than in `fp32`; NULL if there is none. */
const struct record *first_divergence(const struct rerun *mixed, const struct rerun *fp32);

#endif
