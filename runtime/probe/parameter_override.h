/* A rerun may try another precision than the model's, and must not change the model. So each
 * parameter's handle points, for a while, to the storage that that precision would give it. */
#ifndef PROBE_PARAMETER_OVERRIDE_H
#define PROBE_PARAMETER_OVERRIDE_H

#include "nn/model.h"

/* {0} overrides nothing. */
struct parameter_override {
    clamp_model *model;
    struct storage **own; /* each parameter's, to go back to */
    size_t count;
};

/* The storages belong to the current scope. End it before that, whatever happens. */
struct parameter_override parameter_override_begin(clamp_model *model, clamp_dtype precision,
                                                   clamp_level level);
void parameter_override_end(struct parameter_override *override);

#endif
