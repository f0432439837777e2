/* Optimizers inside the library. */
#ifndef OPTIM_OPTIM_H
#define OPTIM_OPTIM_H

#include "amp/scaler.h"
#include "nn/model.h"

#include <clamp/optim.h>

/* Beside each of the model's slabs, and laid out like it. Unused ones are NULL. */
struct optim_slab {
    clamp_tensor *first, *second, *ema;
    clamp_tensor *blocks; /* struct block */
};

/* The settings as the program gave them before its first step. A checkpoint stores them, so
 * that resuming can tell what the run changed from what the program now sets otherwise. */
struct setup {
    uint64_t seed;
    double lr;
    float ema_weight;
    bool has_average;
    struct lr_schedule schedule;
    struct rules rules;
    struct parameter_setup {
        struct parameter_settings settings;
        bool frozen;
    } parameters[];
};

struct clamp_optim {
    struct object object;
    struct handle handle;
    clamp_context *ctx;
    clamp_model *model;

    double lr, initial_lr;
    struct update_rule rule;
    struct lr_schedule schedule;
    struct parameter_settings *settings; /* for each parameter */
    bool settings_changed;               /* since the device's copy was written */
    struct setup *setup;                 /* NULL until it has ended */
    bool has_average;
    bool average_began; /* a step has updated it, or a checkpoint has set it */

    struct optim_slab *slabs;       /* room for one for each parameter */
    uint64_t layout;                /* the model's count of them, when the slabs were made */
    clamp_tensor **average_views;   /* for each parameter; NULL until it is asked for */
    clamp_tensor *device_settings;  /* struct parameter_settings */
    clamp_tensor *parameter_states; /* struct parameter_state */
    clamp_tensor *state;            /* struct optim_state */
    clamp_tensor *verdict;          /* struct verdict */
    clamp_tensor *factor;           /* a view of its first field */
    clamp_tensor *norms;            /* of each block */
    clamp_scaler *no_scale;         /* judges and counts steps that have no scaler */

    /* The current step. */
    double max_norm, max_value; /* infinite unless clipping */
    double divisor;             /* of the gradients: the total weight of their batches */
    clamp_scaler *checked_by;   /* counted; NULL until the first pass has run */
    scale_id last_scale;        /* of the manual loop's last step */
};

/* model_prepare_gradients, and then the optimizer's own slabs. Call it before using those. */
bool optim_prepare_slabs(clamp_optim *optim, const bool *also);
void optim_release_slabs(clamp_optim *optim);

/* The same for a step, after which parameters keep their places. */
bool optim_prepare_step(clamp_optim *optim);

/* Gives a parameter in a slab the moments and the average of one that was never trained. */
void optim_reset_parameter(const clamp_optim *optim, const struct entry *entry);

/* The blocks of all parameters, frozen or not. */
int64_t optim_block_count(const clamp_optim *optim);

/* Zeroed; NULL on failure. */
struct setup *setup_new(const clamp_optim *optim);
void setup_free(struct setup *setup);

/* Records the set-up, unless that has been done. */
bool optim_end_setup(clamp_optim *optim);

/* Until it begins, the moving average is the weights, whatever has been loaded into them, unless
 * the program has assigned to it. Call this before reading it. */
void average_follow_weights(clamp_optim *optim);

/* The first pass, if it has not run for these gradients. `function` names the caller in errors. */
bool optim_check(clamp_optim *optim, clamp_scaler *scaler, const char *function);

/* Both passes. */
bool optim_step(clamp_optim *optim, clamp_scaler *scaler, const char *function);

/* Takes the first pass back, so that backward can add to the gradients again. */
void optim_uncheck(clamp_optim *optim);

/* Forgets the current step, and moves pending gradients to `state`. */
void optim_end_step(clamp_optim *optim, enum grad_state state);

/* A parameter's part of a tensor that is laid out like its slab. */
static inline clamp_tensor *entry_view(const struct entry *entry, const clamp_tensor *flat)
{
    return tensor_within(flat, entry->start, entry->tensor->shape);
}

#endif
