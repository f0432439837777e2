/* The scaler inside the library. The host learns how each step went from a report that it reads a
 * few steps later, so the device always has work. */
#ifndef AMP_SCALER_H
#define AMP_SCALER_H

#include "autograd/tape.h"
#include "device/fault.h"
#include "tensor/device_struct.h"

#include "step/types.h"

#include <clamp/scaler.h>

/* The host runs at most this many optimizer steps ahead of the device. */
enum { STEPS_IN_FLIGHT = 4 };

/* What the host adds to the device's report of a step. */
struct step_facts {
    int64_t number;
    double loss_weight; /* that the sum of its losses is to be divided by */
    double
        max_lr_scale; /* among the parameters that had gradients; NaN with no optimizer of ours */
    double lowest_scale_tried;
};

struct step_report {
    struct scaler_state state; /* after the update */
    struct fault_look faults;
    struct step_facts facts;
    uint64_t ticket;
};

struct clamp_scaler {
    struct object object;
    struct handle handle;
    clamp_context *ctx;
    struct scaler_rules rules;
    int max_skips;

    clamp_tensor *state; /* a struct scaler_state */
    clamp_tensor *scale; /* a view of its first field */
    scale_id id;         /* of the current scale; changes with each update */
    bool stepped;        /* since the last update */
    double max_lr_scale; /* of the optimizer that stepped last: see step_facts */

    struct step_report reports[STEPS_IN_FLIGHT];
    uint64_t reports_started, reports_read;

    /* As of the last report that was read. */
    int64_t skipped;
    int skips_in_row, bad_losses_in_row;
    int64_t unexplained_skips; /* that no scale cures, and that no diagnosis was given for */
    int64_t hidden_overflows;  /* steps that were applied with one in their forward pass */
    int idle_steps_in_row;
    bool warned_of_idle_steps;

    void (*on_report)(void *user, const struct step_report *report);
    void *report_user;
};

/* A scaler that the caller owns, with no handle. NULL on failure. */
clamp_scaler *scaler_new(clamp_context *ctx, const clamp_scaler_opts *given);

/* Updates the scale, and starts the report of step `number`. */
bool scaler_update(clamp_scaler *scaler, int64_t number, double loss_weight);

/* Waits for all reports. */
bool scaler_catch_up(clamp_scaler *scaler);

/* Forgets the losses and overflows since the last update, but not the scale to return to. */
void scaler_abandon_step(clamp_scaler *scaler);

/* For the call of clamp_scaler_scale that backward is passing. Waits for the device. */
bool scale_is_above_floor(const struct op_call *call);

static inline enum step_outcome outcome_of(const struct step_status *status)
{
    return status->bad_loss ? STEP_BAD_LOSS : status->overflow ? STEP_OVERFLOW : STEP_APPLIED;
}

/* ---- reports.c ---- */
void reports_start(clamp_scaler *scaler, struct step_facts facts);

/* Waits for the reports that are under way, and gives only their warnings. */
void reports_close(clamp_scaler *scaler);

/* A skip that the host decided. `cause`, which may be NULL, explains it if it is one too many. */
void reports_add(clamp_scaler *scaler, const struct step_report *report, const char *cause);

#endif
