/* Shared by the host and the kernels: the state of a training step, which lives on the device so
 * that the host need not wait for it. Every field has 32 bits. */
#ifndef CL_STEP_TYPES_H
#define CL_STEP_TYPES_H

enum step_outcome { STEP_APPLIED, STEP_OVERFLOW, STEP_BAD_LOSS };

/* The first site of each pass that rounded a finite value to infinity, as a name id; or 0. */
#define SITE_OF_ANOTHER_RANK (-1)
struct overflow_flags {
    int forward, backward;
};

/* What happened between two updates of a scaler. */
struct step_status {
    int overflow, bad_loss;
    int losses;
    float loss_sum, grad_norm, lr;
    struct overflow_flags flags;
    float replayed_from; /* last. The scale before replays lowered it for this step, or 0 */
};

struct scaler_state {
    float scale; /* first, so that it can be read as a tensor */
    int clean_steps;
    int tolerance; /* overflows left before the scale backs off */
    struct step_status status;

    float last_scale;
    struct step_status last_status;
};

struct scaler_rules {
    float growth, backoff, floor, ceiling;
    int interval, hysteresis;
};

/* What an overflow costs, whether its step is skipped or replayed. */
#define BACK_OFF(scaler, rules)                                                                    \
    do {                                                                                           \
        (scaler)->clean_steps = 0;                                                                 \
        (scaler)->tolerance -= (scaler)->tolerance > 0;                                            \
        if ((scaler)->tolerance == 0)                                                              \
            (scaler)->scale = fmax((scaler)->scale * (rules).backoff, (rules).floor);              \
    } while (0)

/* The outcome of checking one optimizer's gradients: see clamp_scaler_verdict. */
struct verdict {
    float factor; /* unscales and clips a gradient. First, so that it can be read as a tensor */
    float norm;   /* unscaled, before clipping */
    float skip;   /* 0 or 1 */
};

/* A stretch of one tensor in flat storage: one work-group's job. */
#define BLOCK_ELEMENTS 8192
struct block {
    int start, count, parameter;
    int number; /* among the blocks of all parameters, so that no result depends on the slabs */
};

/* For each tensor, as the host last set it. */
struct parameter_settings {
    int active; /* it has a gradient */
    float lr_scale, weight_decay;
};

/* For each tensor. As in PyTorch, a tensor counts only the steps that it took part in. */
struct parameter_state {
    int steps;
    float first_correction, second_correction; /* 1 / (1 - beta1^t) and 1 / sqrt(1 - beta2^t) */
};

struct optim_state {
    int steps; /* applied */
    float lr;  /* of the current step */
};

enum schedule_kind {
    SCHEDULE_CONSTANT,
    SCHEDULE_COSINE,
    SCHEDULE_STEP,
    SCHEDULE_LINEAR
}; /* clamp_schedule_kind */
#define schedule_has_end(kind) ((kind) == SCHEDULE_COSINE || (kind) == SCHEDULE_LINEAR)

struct lr_schedule {
    int kind, warmup_steps, total_steps, step_size;
    float final_factor, gamma;
};

enum update_kind { UPDATE_SGD, UPDATE_NESTEROV, UPDATE_ADAM, UPDATE_ADAMW };

/* Each 1 - x is taken in double precision on the host. */
struct update_rule {
    int kind;
    float beta1, beta2, one_minus_beta1, one_minus_beta2, eps;
    float ema_weight; /* 1 - decay */
    int stochastic_rounding;
};

#endif
