/* Optimizers, with PyTorch's formulas and defaults. Their state is fp32.
 *
 * A step reads the gradients twice, once to check them and take their norm, and once to unscale,
 * clip, update and write the 16-bit copy. Its launches do not grow with the number of tensors.
 * Parameters with no gradient are left alone. A step uses its gradients up, so the next backward
 * starts from zero. */
#ifndef CLAMP_OPTIM_H
#define CLAMP_OPTIM_H

#include <clamp/model.h>
#include <clamp/scaler.h>

CLAMP_BEGIN_DECLS

typedef struct clamp_sgd_opts {
    size_t size;
    double lr;
    double momentum;
    double weight_decay;
    int nesterov;
    int stochastic_rounding; /* at O3, so that updates too small for 16 bits still add up */
} clamp_sgd_opts;

#define CLAMP_SGD_DEFAULTS .size = sizeof(clamp_sgd_opts), .lr = 1e-3
#define CLAMP_SGD_OPTS(...) CLAMP_OPTS(clamp_sgd_opts, CLAMP_SGD_DEFAULTS, __VA_ARGS__)

typedef struct clamp_adam_opts {
    size_t size;
    double lr;
    double beta1;
    double beta2;
    double eps;
    double weight_decay; /* Adam adds it to the gradient; AdamW shrinks the weight */
    int64_t stochastic_rounding;
} clamp_adam_opts;

#define CLAMP_ADAM_DEFAULTS                                                                        \
    .size = sizeof(clamp_adam_opts), .lr = 1e-3, .beta1 = 0.9, .beta2 = 0.999, .eps = 1e-8
#define CLAMP_ADAMW_DEFAULTS CLAMP_ADAM_DEFAULTS, .weight_decay = 0.01
#define CLAMP_ADAM_OPTS(...) CLAMP_OPTS(clamp_adam_opts, CLAMP_ADAM_DEFAULTS, __VA_ARGS__)
#define CLAMP_ADAMW_OPTS(...) CLAMP_OPTS(clamp_adam_opts, CLAMP_ADAMW_DEFAULTS, __VA_ARGS__)

/* Each trains all of the model's parameters that are not frozen. One that is frozen before the
 * first step has no gradient or moments until it is thawed; one frozen later keeps them, to go on
 * with. */
CLAMP_API clamp_optim *clamp_sgd_new(clamp_model *model, const clamp_sgd_opts *opts);
CLAMP_API clamp_optim *clamp_adam_new(clamp_model *model, const clamp_adam_opts *opts);
CLAMP_API clamp_optim *clamp_adamw_new(clamp_model *model, const clamp_adam_opts *opts);
CLAMP_API void clamp_optim_free(clamp_optim **optim);

/* A step with no loss scale. Gradients that are not finite are skipped here too. */
CLAMP_API bool clamp_optim_step(clamp_optim *optim);

/* Takes the place of clamp_backward for a model with adopted parameters: says that the program has
 * enqueued this step's gradients, for all that are not frozen. They carry the scale of `scaler`,
 * or none if it is NULL. A step leaves them as they are. */
CLAMP_API bool clamp_optim_grads_ready(clamp_optim *optim, clamp_scaler *scaler);

/* Discards gradients that no step has used. */
CLAMP_API bool clamp_optim_zero_grad(clamp_optim *optim);

/* Clips the gradients of the coming step, by their global L2 norm or element by element. The limit
 * always applies to unscaled gradients. One of the two may be called, once, after backward. */
CLAMP_API bool clamp_optim_clip_norm(clamp_optim *optim, double max_norm);
CLAMP_API bool clamp_optim_clip_value(clamp_optim *optim, double max_value);

/* These wait for the device: the unscaled global norm of the current gradients or the last step's,
 * before clipping; how many steps were applied; and the learning rate of the last step. */
CLAMP_API double clamp_optim_grad_norm(clamp_optim *optim);
CLAMP_API int64_t clamp_optim_steps(clamp_optim *optim);
CLAMP_API double clamp_optim_last_lr(clamp_optim *optim);

/* The rate that the schedule and the groups multiply. */
CLAMP_API bool clamp_optim_set_lr(clamp_optim *optim, double lr);

typedef struct clamp_group_opts {
    size_t size;
    double lr_scale; /* for both, a negative number keeps what the parameters have */
    double weight_decay;
} clamp_group_opts;

#define CLAMP_GROUP_DEFAULTS .size = sizeof(clamp_group_opts), .lr_scale = -1, .weight_decay = -1
#define CLAMP_GROUP_OPTS(...) CLAMP_OPTS(clamp_group_opts, CLAMP_GROUP_DEFAULTS, __VA_ARGS__)

/* Settings for the parameters whose names match `pattern`, such as "*.bias". It is an error if none
 * does. */
CLAMP_API bool clamp_optim_set_group(clamp_optim *optim, const char *pattern,
                                     const clamp_group_opts *opts);

typedef enum clamp_schedule_kind {
    CLAMP_SCHEDULE_CONSTANT,
    CLAMP_SCHEDULE_COSINE, /* falls to final_factor at total_steps, and stays */
    CLAMP_SCHEDULE_STEP,   /* times gamma every step_size steps */
    CLAMP_SCHEDULE_LINEAR, /* like the cosine, along a straight line */
} clamp_schedule_kind;

/* A factor on the learning rate, which moves with applied optimizer steps only, not with batches.
 * It rises as 1/n, 2/n ... 1 over n warm-up steps, and `kind` starts after them. */
typedef struct clamp_schedule_opts {
    size_t size;
    clamp_schedule_kind kind;
    int warmup_steps;
    int total_steps; /* warm-up included */
    int step_size;
    double final_factor;
    double gamma;
} clamp_schedule_opts;

#define CLAMP_SCHEDULE_DEFAULTS .size = sizeof(clamp_schedule_opts), .step_size = 1, .gamma = 0.1
#define CLAMP_SCHEDULE_OPTS(...)                                                                   \
    CLAMP_OPTS(clamp_schedule_opts, CLAMP_SCHEDULE_DEFAULTS, __VA_ARGS__)

CLAMP_API bool clamp_optim_set_schedule(clamp_optim *optim, const clamp_schedule_opts *opts);

/* Keeps an fp32 moving average of each parameter: ema = decay * ema + (1 - decay) * weight after
 * each applied step. It starts from the weights as the next step finds them; a second call only
 * changes the decay. */
CLAMP_API bool clamp_optim_set_ema(clamp_optim *optim, double decay);

/* A view of a parameter's average. One that was frozen from the start is its own, and read-only. */
CLAMP_API clamp_tensor *clamp_optim_ema(clamp_optim *optim, const char *name);

/* Gives a model with the same names and shapes the averages as its parameters, and the trained
 * model's buffers as they are: to evaluate or save the average while training goes on. */
CLAMP_API bool clamp_optim_copy_ema(clamp_optim *optim, clamp_model *target);

CLAMP_END_DECLS

#endif
