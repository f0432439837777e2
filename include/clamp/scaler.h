/* The loss scaler, for the manual loop:
 *
 *     clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O1);
 *     clamp_tensor *loss = ...;
 *     clamp_autocast_end(ctx);
 *     clamp_backward(clamp_scaler_scale(scaler, loss));
 *     clamp_scaler_unscale(scaler, optim);       optional
 *     clamp_optim_clip_norm(optim, 1.0);         optional
 *     clamp_scaler_step(scaler, optim);          once for each optimizer
 *     clamp_scaler_update(scaler);
 *
 * The scale and the decision to skip live on the device, so none of these waits for it. */
#ifndef CLAMP_SCALER_H
#define CLAMP_SCALER_H

#include <clamp/base.h>

CLAMP_BEGIN_DECLS

typedef struct clamp_scaler clamp_scaler;
typedef struct clamp_optim clamp_optim;

typedef struct clamp_scaler_opts {
    size_t size;
    double init_scale; /* brought within min_scale and max_scale, unless the scale is static */
    double growth_factor;
    double backoff_factor;
    double min_scale;
    double max_scale;
    int growth_interval; /* clean steps before the scale grows */
    int hysteresis;      /* overflows before it backs off; refilled when it grows */
    int dynamic;         /* 0 keeps init_scale; steps that overflow are still skipped */
    int max_skips;       /* this many skipped steps in a row are an error; 0 is no limit */
} clamp_scaler_opts;

#define CLAMP_SCALER_DEFAULTS                                                                      \
    .size = sizeof(clamp_scaler_opts), .init_scale = 65536, .growth_factor = 2,                    \
    .backoff_factor = 0.5, .min_scale = 1, .max_scale = 16777216, .growth_interval = 2000,         \
    .hysteresis = 1, .dynamic = 1, .max_skips = 50
#define CLAMP_SCALER_OPTS(...) CLAMP_OPTS(clamp_scaler_opts, CLAMP_SCALER_DEFAULTS, __VA_ARGS__)

CLAMP_API clamp_scaler *clamp_scaler_new(clamp_context *ctx, const clamp_scaler_opts *opts);
CLAMP_API void clamp_scaler_free(clamp_scaler **scaler);

/* loss * scale, in fp32. If the loss is not finite, the step is skipped and the scale stays. */
CLAMP_API clamp_tensor *clamp_scaler_scale(clamp_scaler *scaler, clamp_tensor *loss);

/* Checks the optimizer's gradients, after which clamp_grad gives them unscaled. Only for looking at
 * them: clipping and stepping are right with or without it. */
CLAMP_API bool clamp_scaler_unscale(clamp_scaler *scaler, clamp_optim *optim);

/* Steps the optimizer, unless a gradient or a loss is not finite. A skipped step changes nothing:
 * no weight, moment, step count, schedule, average or running statistic. */
CLAMP_API bool clamp_scaler_step(clamp_scaler *scaler, clamp_optim *optim);

/* Ends the step: lowers the scale if any optimizer overflowed, or counts towards its growth. */
CLAMP_API bool clamp_scaler_update(clamp_scaler *scaler);

/* These wait for the device: the current scale, and how many updates followed a skip. */
CLAMP_API double clamp_scaler_get_scale(clamp_scaler *scaler);
CLAMP_API int64_t clamp_scaler_skipped(clamp_scaler *scaler);

/* ---- For a program with a backward pass of its own (docs/opencl.md) ---- */

/* A read-only fp32 scalar that always holds the current scale, for the kernel that makes the loss's
 * gradient. */
CLAMP_API clamp_tensor *clamp_scaler_scale_view(clamp_scaler *scaler);

/* The elements of a verdict. Later versions may add more. */
enum {
    CLAMP_VERDICT_FACTOR, /* unscales a gradient and clips it to max_norm */
    CLAMP_VERDICT_NORM,   /* of all the gradients together, unscaled and before clipping */
    CLAMP_VERDICT_SKIP,   /* 1 if a gradient or a scaled loss is not finite, else 0 */
};

/* The overflow and norm reductions alone, over tensors of any float type, for a program that also
 * has its own optimizer. Gives the verdict as an fp32 vector, and does not wait or change the
 * gradients. It takes the place of clamp_scaler_step: call clamp_scaler_update afterwards.
 *
 * `scaler` is NULL for gradients with no scale, and `max_norm` INFINITY for no clipping. */
CLAMP_API clamp_tensor *clamp_scaler_verdict(clamp_scaler *scaler, clamp_tensor *const *grads,
                                             int count, double max_norm);

CLAMP_END_DECLS

#endif
