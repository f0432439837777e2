/* Running a batch again to see what happens, leaving no mark: gradients go to tensors of the
 * rerun's own, running statistics stand still, and the random numbers and site counts are put back.
 * A rerun waits for the device once, at its end. */
#ifndef PROBE_RERUN_H
#define PROBE_RERUN_H

#include "probe/batch.h"
#include "probe/samples.h"
#include "probe/trace.h"

#include "step/types.h"

/* Sites to run in fp32. */
struct pins {
    int *sites; /* name ids, in the order they run */
    size_t count;
};

struct rerun_opts {
    double scale;
    struct pins pins;
    bool in_fp32;      /* the fp32 reference: every site and parameter, whatever the policy says */
    bool probed;       /* fill in the trace */
    bool results_only; /* and probe no more than first_divergence needs */
    bool sampled;      /* fill in the samples */
    bool forward_only; /* with no tape */
    bool keep_grads;   /* for later reruns to compare with */
    const struct rerun *compare_with; /* one that kept them, at a scale of 1 */
};

struct rerun {
    double loss;
    bool finite; /* the loss and every gradient */

    struct overflow_flags flags;

    struct samples samples;
    struct trace trace;
    const struct record *loss_record; /* that gave the loss */
    const struct record *blamed;      /* for the first parameter whose gradient is not finite */

    size_t parameter_count;
    struct rerun_parameter {
        bool has_grad;
        clamp_tensor *grad;           /* counted, and still scaled; NULL unless kept */
        struct difference difference; /* of the unscaled gradient from compare_with's */
    } * parameters;
};

/* Free it whether or not the context has failed. */
struct rerun rerun_batch(const struct batch *batch, struct rerun_opts opts);
void rerun_free(struct rerun *rerun);

/* A rerun that is only asked whether it is finite. */
bool rerun_is_finite(const struct batch *batch, struct rerun_opts opts);

/* Finite, with no overflow hidden on the way. */
static inline bool rerun_is_clean(const struct rerun *rerun)
{
    return rerun->finite && !rerun->flags.forward && !rerun->flags.backward;
}

#endif
