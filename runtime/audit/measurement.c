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

/* Of a gradient a and its reference b. */
struct sums {
    double aa, ab, bb, error, largest;
};

static void add_sums(struct sums *total, struct sums part)
{
    total->aa += part.aa;
    total->ab += part.ab;
    total->bb += part.bb;
    total->error += part.error;
    if (part.largest > total->largest || isnan(part.largest))
        total->largest = part.largest;
}

/* A missing gradient is zeros. */
static float *read_gradient(clamp_context *ctx, const clamp_tensor *grad, int64_t count)
{
    float *values = host_alloc(ctx, (size_t)count, sizeof *values);
    if (values && grad)
        clamp_tensor_read(grad, CLAMP_F32, values, count);
    return values;
}

/* On the host, where doubles hold the square of any float. */
static struct sums sum_up(const struct reference *reference, size_t index, const clamp_tensor *grad,
                          double scale)
{
    const clamp_model *model = reference->batch.model;
    int64_t count = tensor_count(model->parameters.items[index].tensor);
    float *mixed = read_gradient(model->ctx, grad, count);
    float *fp32 = read_gradient(model->ctx, reference->fp32.grads[index], count);
    struct sums sums = {0};
    const double unscale = 1 / (double)(float)scale;
    for (int64_t i = 0; i < count && mixed && fp32; i++) {
        double a = mixed[i] * unscale, b = fp32[i];
        add_sums(&sums, (struct sums){a * a, a * b, b * b, (a - b) * (a - b), fabs(a)});
    }
    free(mixed);
    free(fp32);
    return sums;
}

static clamp_audit_gradient figures_of(const char *name, struct sums sums)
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
                                    double scale, clamp_audit_gradient *each)
{
    const clamp_model *model = reference->batch.model;
    struct sums all = {0};
    bool any_disagrees = false;
    for (size_t i = 0; i < rerun->grad_count && clamp_ok(model->ctx); i++) {
        if (!rerun->grads[i] && !reference->fp32.grads[i])
            continue;
        struct sums sums = sum_up(reference, i, rerun->grads[i], scale);
        clamp_audit_gradient gradient = figures_of(entry_name(&model->parameters.items[i]), sums);
        gradient.is_noise = reference->is_noise[i];
        double baseline = gradient.is_noise ? reference->norm : gradient.fp32_norm;
        gradient.disagrees =
            sums.error != 0 && !(sqrt(sums.error) <= reference->tolerance * baseline);
        any_disagrees |= gradient.disagrees;
        add_sums(&all, sums);
        if (each)
            each[i] = gradient;
    }
    clamp_audit_gradient total = figures_of("", all);
    total.disagrees = any_disagrees;
    return total;
}

static void find_noise(struct reference *reference, const struct batch *batch)
{
    struct rerun again = rerun_batch(
        batch, (struct rerun_opts){.scale = ODD_SCALE, .in_fp32 = true, .keep_grads = true});
    double squares = 0;
    for (size_t i = 0; i < again.grad_count && clamp_ok(batch->model->ctx); i++) {
        struct sums sums = sum_up(reference, i, again.grads[i], ODD_SCALE);
        reference->is_noise[i] = sums.bb == 0 || sqrt(sums.error) > NOISE_SHARE * sqrt(sums.bb);
        squares += sums.bb;
    }
    reference->norm = sqrt(squares);
    rerun_free(&again);
}

struct reference reference_new(const struct batch *given, double tolerance)
{
    struct reference reference = {.batch = *given, .tolerance = tolerance};
    struct batch batch = *given;
    batch.precision = CLAMP_F32;
    struct override override = override_begin(batch.model, CLAMP_F32, CLAMP_O0);
    reference.is_noise = host_alloc(batch.model->ctx, override.count, sizeof(bool));
    reference.fp32 = rerun_batch(
        &batch,
        (struct rerun_opts){.scale = 1, .in_fp32 = true, .probed = true, .keep_grads = true});
    find_noise(&reference, &batch);
    override_end(&override);
    return reference;
}

void reference_free(struct reference *reference)
{
    rerun_free(&reference->fp32);
    free(reference->is_noise);
}

static struct rerun_opts plan_for(struct pins pins, double scale)
{
    return (struct rerun_opts){.scale = scale, .pins = pins.sites, .pin_count = pins.count};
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
        if (rerun_is_finite(batch, plan_for(pins, ldexp(1, middle))))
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
    struct override override = override_begin(batch.model, precision, batch.level);
    struct measurement measurement = {.precision = precision};
    measurement.gradients =
        host_alloc(batch.model->ctx, override.count, sizeof *measurement.gradients);

    struct rerun_opts plan = plan_for(pins, 1);
    plan.probed = true;
    measurement.unscaled = rerun_batch(&batch, plan);
    measurement.max_scale = find_max_scale(&batch, pins, &measurement.unscaled);
    measurement.scale = plan.scale =
        scale > 0 ? scale : scale_to_recommend(&batch, measurement.max_scale);
    plan.keep_grads = true;
    measurement.scaled = rerun_batch(&batch, plan);
    measurement.total =
        compare(reference, &measurement.scaled, measurement.scale, measurement.gradients);
    override_end(&override);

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
    struct rerun_opts plan = plan_for(pins, scale);
    plan.keep_grads = true;
    struct rerun rerun = rerun_batch(batch, plan);
    bool agree = rerun.finite && !compare(reference, &rerun, scale, NULL).disagrees;
    rerun_free(&rerun);
    return agree;
}
