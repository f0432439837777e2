/* The audit's measurements: passes in fp32 and in mixed precision, and their gradients compared. */
#include "audit/audit.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

/* Scales, as powers of two. Below the least, gradients are finite only because they are zero. */
enum { LEAST_SCALE = -24, MOST_SCALE = 127, DEFAULT_CEILING = 24 };

/* A scale that is no power of two changes every rounding in backward and nothing else. A gradient
 * that it moves by this share in fp32 has no digits for 16 bits to keep. */
static const double ODD_SCALE = 1.3, NOISE_SHARE = 0.01;

static clamp_audit_gradient figures_of(const char *name, struct difference sums)
{
    double norm = sqrt(sums.aa), fp32_norm = sqrt(sums.bb);
    double cosine = norm * fp32_norm == 0 ? norm == fp32_norm : sums.ab / (norm * fp32_norm);
    return (clamp_audit_gradient){
        .name = name,
        .norm = norm,
        .largest = sums.largest,
        .fp32_norm = fp32_norm,
        .cosine = cosine > 1 ? 1 : cosine,
        .relative_error = sums.error == 0 ? 0 : sqrt(sums.error) / fp32_norm,
    };
}

/* Gives the total, and fills in `each` unless that is NULL. */
static clamp_audit_gradient compare(const struct reference *reference, const struct rerun *rerun,
                                    clamp_audit_gradient *each)
{
    const clamp_model *model = reference->batch.model;
    struct difference all = {0};
    bool any_disagrees = false;
    for (size_t i = 0; i < rerun->parameter_count && clamp_ok(model->ctx); i++) {
        if (!rerun->parameters[i].has_grad && !reference->fp32.parameters[i].has_grad)
            continue;
        struct difference sums = rerun->parameters[i].difference;
        clamp_audit_gradient gradient = figures_of(model->parameters.items[i].name, sums);
        gradient.is_noise = reference->is_noise[i];
        double baseline = gradient.is_noise ? reference->norm : gradient.fp32_norm;
        gradient.disagrees =
            sums.error != 0 && !(sqrt(sums.error) <= reference->tolerance * baseline);
        any_disagrees |= gradient.disagrees;
        difference_add(&all, sums);
        if (each)
            each[i] = gradient;
    }
    clamp_audit_gradient total = figures_of("", all);
    total.disagrees = any_disagrees;
    return total;
}

static void find_noise(struct reference *reference)
{
    struct rerun again =
        rerun_batch(&reference->batch, (struct rerun_opts){ODD_SCALE, .in_fp32 = true,
                                                           .compare_with = &reference->fp32});
    double squares = 0;
    for (size_t i = 0; i < again.parameter_count; i++) {
        struct difference sums = again.parameters[i].difference;
        reference->is_noise[i] = sums.bb == 0 || sqrt(sums.error) > NOISE_SHARE * sqrt(sums.bb);
        squares += sums.bb;
    }
    reference->norm = sqrt(squares);
    rerun_free(&again);
}

struct reference reference_new(const struct batch *batch, double tolerance)
{
    const clamp_model *model = batch->model;
    struct reference reference = {.batch = *batch, .tolerance = tolerance};
    reference.is_noise = host_alloc(model->ctx, model->parameters.count, sizeof(bool));
    reference.fp32 = rerun_batch(
        batch, (struct rerun_opts){1, .in_fp32 = true, .probed = true, .keep_grads = true});
    find_noise(&reference);
    return reference;
}

void reference_free(struct reference *reference)
{
    rerun_free(&reference->fp32);
    free(reference->is_noise);
}

/* By halves, between a power that was seen to work and one that was seen to fail. */
static double find_max_scale(const struct batch *batch, struct pins pins,
                             const struct rerun *unscaled)
{
    if (!isfinite(unscaled->loss))
        return 0;
    int works = unscaled->finite ? 0 : LEAST_SCALE - 1;
    int fails = unscaled->finite ? MOST_SCALE + 1 : 0;
    while (fails - works > 1) {
        int middle = works + (fails - works) / 2;
        if (rerun_is_finite(batch, (struct rerun_opts){ldexp(1, middle), pins}))
            works = middle;
        else
            fails = middle;
    }
    return works < LEAST_SCALE ? 0 : ldexp(1, works);
}

/* Within the default scaler's floor and ceiling, where a trainer scales at all. */
static double scale_to_recommend(const struct batch *batch, double max_scale)
{
    if (batch->precision != CLAMP_F16 || batch->level == CLAMP_O3)
        return 1;
    return fmax(1, fmin(max_scale / SAFE_HEADROOM, ldexp(1, DEFAULT_CEILING)));
}

struct measurement measure(const struct reference *reference, clamp_dtype precision,
                           struct pins pins, double scale)
{
    struct batch batch = reference->batch;
    batch.precision = precision;
    struct measurement measurement = {.precision = precision};
    measurement.gradients =
        host_alloc(batch.model->ctx, batch.model->parameters.count, sizeof *measurement.gradients);

    measurement.unscaled = rerun_batch(&batch, (struct rerun_opts){1, pins, .probed = true});
    measurement.max_scale = find_max_scale(&batch, pins, &measurement.unscaled);
    measurement.scale = scale > 0 ? scale : scale_to_recommend(&batch, measurement.max_scale);
    measurement.scaled =
        rerun_batch(&batch, (struct rerun_opts){measurement.scale, pins, .probed = true,
                                                .compare_with = &reference->fp32});
    measurement.total = compare(reference, &measurement.scaled, measurement.gradients);

    /* A step also needs the scaled gradients' norm in fp32, which can be what limits bf16. */
    double norm = isfinite(measurement.total.norm) ? measurement.total.norm : reference->norm;
    while (isfinite(norm) && measurement.max_scale * norm > FLT_MAX)
        measurement.max_scale /= 2;
    return measurement;
}

void measurement_free(struct measurement *measurement)
{
    rerun_free(&measurement->unscaled);
    rerun_free(&measurement->scaled);
    free(measurement->gradients);
    *measurement = (struct measurement){0};
}

bool gradients_agree(const struct reference *reference, const struct batch *batch, struct pins pins,
                     double scale)
{
    struct rerun rerun =
        rerun_batch(batch, (struct rerun_opts){scale, pins, .compare_with = &reference->fp32});
    bool agree = rerun.finite && !compare(reference, &rerun, NULL).disagrees;
    rerun_free(&rerun);
    return agree;
}
