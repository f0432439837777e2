/* The fields of a checkpoint. A row that is added must have a late role, so that older files
 * still load. Ranges keep a damaged file from dividing by zero or overflowing a count. */
#include "train/checkpoint/checkpoint.h"

#include <float.h>
#include <limits.h>

/* clang-format off */
#define TYPE_OF(value)                                                                             \
    _Generic(value, int: FIELD_INT, unsigned: FIELD_INT, int64_t: FIELD_INT64,                     \
             uint64_t: FIELD_UINT64, float: FIELD_FLOAT, double: FIELD_DOUBLE)
#define MEMBER(type, member) offsetof(type, member), TYPE_OF(((type *)NULL)->member)
#define RUN(member) MEMBER(struct snapshot, member)
#define PARAMETER(member) MEMBER(struct parameter_snapshot, member)
#define WORDS(...) .words = (const char *const[]){__VA_ARGS__, NULL}

#define ANY 0, 0
#define FLAG 0, 1
#define FRACTION 0, 1
#define COUNT 0, INT_MAX - 1
#define LONG_COUNT 0, 0x1p62
#define RATE 0, FLT_MAX
#define SCALE FLT_MIN, FLT_MAX

const char *const optimizer_words[] = {"sgd", "sgd_momentum", "sgd_nesterov", "adam", "adamw", NULL};

const struct field version_fields[] = {
    {"version",                  RUN(version),               ROLE_STATE,   1, INT_MAX},
    {NULL},
};

const struct field run_fields[] = {
    {"random.seed",              RUN(random.seed),           ROLE_STATE,   ANY},
    {"random.draws",             RUN(random.draws),          ROLE_STATE,   ANY},
    {"has_trainer",              RUN(has_trainer),           ROLE_STATE,   FLAG},
    {"has_ema",                  RUN(has_average),           ROLE_STATE,   FLAG},

    {"optim.kind",               RUN(optimizer),             ROLE_STATE,   .words = optimizer_words},
    {"optim.steps",              RUN(optim.steps),           ROLE_STATE,   COUNT},
    {"optim.last_lr",            RUN(optim.lr),              ROLE_STATE,   ANY},
    {"optim.last_grad_norm",     RUN(verdict.norm),          ROLE_STATE,   ANY},
    {"optim.lr",                 RUN(lr),                    ROLE_TUNABLE, RATE},
    {"optim.initial_lr",         RUN(initial_lr),            ROLE_LATE_STATE, RATE},
    {"optim.ema_rate",           RUN(rule.ema_weight),       ROLE_TUNABLE, FRACTION},
    {"optim.beta1",              RUN(rule.beta1),            ROLE_SETTING, ANY},
    {"optim.beta2",              RUN(rule.beta2),            ROLE_SETTING, ANY},
    {"optim.eps",                RUN(rule.eps),              ROLE_SETTING, ANY},
    {"optim.stochastic_rounding", RUN(rule.stochastic_rounding), ROLE_SETTING, FLAG},

    {"schedule.kind",            RUN(schedule.kind),         ROLE_TUNABLE, WORDS("constant", "cosine", "step", "linear")},
    {"schedule.warmup_steps",    RUN(schedule.warmup_steps), ROLE_TUNABLE, 0, INT_MAX},
    {"schedule.total_steps",     RUN(schedule.total_steps),  ROLE_TUNABLE, INT_MIN, INT_MAX},
    {"schedule.step_size",       RUN(schedule.step_size),    ROLE_TUNABLE, 1, INT_MAX},
    {"schedule.final_factor",    RUN(schedule.final_factor), ROLE_TUNABLE, RATE},
    {"schedule.gamma",           RUN(schedule.gamma),        ROLE_TUNABLE, FRACTION},

    {"scaler.scale",             RUN(scaler.scale),          ROLE_STATE,   SCALE},
    {"scaler.clean_steps",       RUN(scaler.clean_steps),    ROLE_STATE,   COUNT},
    {"scaler.hysteresis_left",   RUN(scaler.tolerance),      ROLE_STATE,   0, INT_MAX},
    {"scaler.updates",           RUN(updates),               ROLE_STATE,   LONG_COUNT},
    {"scaler.skipped",           RUN(skipped),               ROLE_STATE,   LONG_COUNT},
    {"scaler.skips_in_row",      RUN(skips_in_row),          ROLE_STATE,   COUNT},
    {"scaler.bad_losses_in_row", RUN(bad_losses_in_row),     ROLE_STATE,   COUNT},
    {"scaler.min_scale",         RUN(scaler_rules.floor),    ROLE_SETTING, SCALE},
    {"scaler.max_scale",         RUN(scaler_rules.ceiling),  ROLE_SETTING, SCALE},
    {"scaler.growth_factor",     RUN(scaler_rules.growth),   ROLE_SETTING, ANY},
    {"scaler.backoff_factor",    RUN(scaler_rules.backoff),  ROLE_SETTING, ANY},
    {"scaler.growth_interval",   RUN(scaler_rules.interval), ROLE_SETTING, 1, INT_MAX},
    {"scaler.hysteresis",        RUN(scaler_rules.hysteresis), ROLE_SETTING, 1, INT_MAX},

    {"in_hand.losses",           RUN(scaler.status.losses),   ROLE_STATE,   COUNT},
    {"in_hand.loss_sum",         RUN(scaler.status.loss_sum), ROLE_STATE,   ANY},
    {"in_hand.bad_loss",         RUN(scaler.status.bad_loss), ROLE_STATE,   FLAG},
    {"in_hand.overflow",         RUN(scaler.status.overflow), ROLE_STATE,   FLAG},
    {"in_hand.replayed_from",    RUN(scaler.status.replayed_from), ROLE_LATE_STATE, RATE},
    {NULL},
};

#define CAUSE(name, NAME) \
    {"trainer.causes." #name, RUN(stats.causes[CLAMP_CAUSE_##NAME]), ROLE_LATE_STATE, LONG_COUNT}

const struct field trainer_fields[] = {
    {"trainer.steps",            RUN(stats.steps),           ROLE_STATE,   LONG_COUNT},
    {"trainer.applied",          RUN(stats.applied),         ROLE_STATE,   LONG_COUNT},
    {"trainer.skipped",          RUN(stats.skipped),         ROLE_STATE,   LONG_COUNT},
    {"trainer.replayed",         RUN(stats.replayed),        ROLE_LATE_STATE, LONG_COUNT},
    CAUSE(unknown, UNKNOWN),
    CAUSE(scale_too_high, SCALE_TOO_HIGH),
    CAUSE(forward_overflow, FORWARD_OVERFLOW),
    CAUSE(underflow, UNDERFLOW),
    CAUSE(backward_overflow, BACKWARD_OVERFLOW),
    CAUSE(bad_input, BAD_INPUT),
    CAUSE(fails_in_fp32, FAILS_IN_FP32),
    CAUSE(bad_parameter, BAD_PARAMETER),
    CAUSE(rounding, ROUNDING),
    CAUSE(gradient_underflow, GRADIENT_UNDERFLOW),
    CAUSE(diverged, DIVERGED),
    {"history.pinned_at",        RUN(history.pinned_at),     ROLE_LATE_STATE, LONG_COUNT},
    {"history.releases",         RUN(history.releases),      ROLE_LATE_STATE, COUNT},
    {"history.usual_loss",       RUN(history.usual_loss),    ROLE_LATE_STATE, 0, DBL_MAX},
    {"history.explosions",       RUN(history.explosions_in_row), ROLE_LATE_STATE, COUNT},
    {"history.diverged",         RUN(history.has_diverged),  ROLE_LATE_STATE, FLAG},
    {"history.update_length",    RUN(history.update_length), ROLE_LATE_STATE, ANY},
    {"history.lr",               RUN(history.lr),            ROLE_LATE_STATE, ANY},
    {"trainer.loss",             RUN(stats.loss),            ROLE_STATE,   ANY},
    {"in_hand.batches",          RUN(accumulated_batches),   ROLE_STATE,   COUNT},
    {"in_hand.share",            RUN(share_unit),            ROLE_LATE_STATE, 0, DBL_MAX},
    {"in_hand.weight",           RUN(accumulated_weight),    ROLE_LATE_STATE, 0, DBL_MAX},
    {"trainer.precision",        RUN(trainer.precision),     ROLE_SETTING, WORDS("fp32", "fp16", "bf16")},
    {"trainer.level",            RUN(trainer.level),         ROLE_SETTING, WORDS("O0", "O1", "O2", "O3")},
    {"trainer.on_overflow",      RUN(trainer.on_overflow),   ROLE_LATE_SETTING, WORDS("skip", "replay", "heal")},
    {"trainer.check_every",      RUN(trainer.check_every),   ROLE_LATE_SETTING, -1, 0x1p63},
    {"trainer.accumulate",       RUN(trainer.accumulate),    ROLE_SETTING, 1, INT_MAX},
    {"trainer.clip_norm",        RUN(trainer.clip_norm),     ROLE_SETTING, ANY},
    {"trainer.clip_value",       RUN(trainer.clip_value),    ROLE_SETTING, ANY},
    {NULL},
};

const struct field parameter_fields[] = {
    {"steps",        PARAMETER(steps),                 ROLE_STATE,   COUNT},
    {"was_trained",  PARAMETER(was_trained),           ROLE_LATE_STATE, FLAG},
    {"has_gradient", PARAMETER(has_gradient),          ROLE_STATE,   FLAG},
    {"lr_scale",     PARAMETER(settings.lr_scale),     ROLE_TUNABLE, RATE},
    {"weight_decay", PARAMETER(settings.weight_decay), ROLE_TUNABLE, RATE},
    {"frozen",       PARAMETER(frozen),                ROLE_LATE_TUNABLE, FLAG},
    {NULL},
};

const struct field position_fields[] = {
    {"", MEMBER(clamp_position, value), ROLE_STATE, ANY},
    {NULL},
};
/* clang-format on */
