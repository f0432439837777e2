/* A model and one batch: what a step, a rerun and an audit all run. */
#ifndef PROBE_BATCH_H
#define PROBE_BATCH_H

#include "nn/model.h"

struct batch {
    clamp_model *model;
    clamp_tensor *(*loss_fn)(void *user);
    void *user;
    clamp_dtype precision;
    clamp_level level;
    struct random_state random; /* when the batch began */
    bool overrides_parameters;  /* reruns lay them out for this precision, whatever the model's */
    bool grads_are_spare;       /* reruns may overwrite the model's gradients, to save memory */
    enum autocast_of autocast_of;
};

/* The forward pass. Call it within a pass that was pushed for it and for its backward, in which
 * only the model's parameters then take gradients. The caller gets a reference to the loss, which
 * has one element unless the context has failed. The callback's temporaries are gone. */
clamp_tensor *batch_forward(const struct batch *batch);

#endif
