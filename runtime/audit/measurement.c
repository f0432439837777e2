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
    const clamp_model *model = reference->subject.model;
    int64_t count = tensor_count(model->parameters.items[index].tensor);
    float *mixed = read_gradient(model->ctx, grad, count);
    float *exact = read_gradient(model->ctx, reference->exact.grads[index], count);
    struct sums sums = {0};
    const double unscale = 1 / (double)(float)scale;
    for (int64_t i = 0; i < count && mixed && exact; i++) {
        double a = mixed[i] * unscale, b = exact[i];
        add_sums(&sums, (struct sums){a * a, a * b, b * b, (a - b) * (a - b), fabs(a)});
    }
    free(mixed);
    free(exact);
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
static clamp_audit_gradient compare(const struct reference *reference, const struct trial *trial,
                                    double scale, clamp_audit_gradient *each)
{
    const clamp_model *model = reference->subject.model;
    struct sums all = {0};
    bool any_disagrees = false;
    for (size_t i = 0; i < trial->grad_count && clamp_ok(model->ctx); i++) {
        if (!trial->grads[i] && !reference->exact.grads[i])
            continue;
        struct sums sums = sum_up(reference, i, trial->grads[i], scale);
        clamp_audit_gradient gradient = figures_of(entry_name(&model->parameters.items[i]), sums);
        gradient.is_noise = reference->is_noise[i];
        double yardstick = gradient.is_noise ? reference->norm : gradient.fp32_norm;
        gradient.disagrees =
            sums.error != 0 && !(sqrt(sums.error) <= reference->tolerance * yardstick);
        any_disagrees |= gradient.disagrees;
        add_sums(&all, sums);
        if (each)
            each[i] = gradient;
    }
    clamp_audit_gradient total = figures_of("", all);
    total.disagrees = any_disagrees;
    return total;
}

static void find_noise(struct reference *reference, const struct subject *subject)
{
    struct trial again = trial_run(
        subject, (struct trial_plan){.scale = ODD_SCALE, .in_fp32 = true, .keep_grads = true});
    double squares = 0;
    for (size_t i = 0; i < again.grad_count && clamp_ok(subject->model->ctx); i++) {
        struct sums sums = sum_up(reference, i, again.grads[i], ODD_SCALE);
        reference->is_noise[i] = sums.bb == 0 || sqrt(sums.error) > NOISE_SHARE * sqrt(sums.bb);
        squares += sums.bb;
    }
    reference->norm = sqrt(squares);
    trial_free(&again);
}

struct reference reference_new(const struct subject *given, double tolerance)
{
    struct reference reference = {.subject = *given, .tolerance = tolerance};
    struct subject subject = *given;
    subject.precision = CLAMP_F32;
    struct stand_in stand_in = stand_in_begin(subject.model, CLAMP_F32, CLAMP_O0);
    reference.is_noise = host_alloc(subject.model->ctx, stand_in.count, sizeof(bool));
    reference.exact = trial_run(
        &subject,
        (struct trial_plan){.scale = 1, .in_fp32 = true, .probed = true, .keep_grads = true});
    find_noise(&reference, &subject);
    stand_in_end(&stand_in);
    return reference;
}

void reference_free(struct reference *reference)
{
    trial_free(&reference->exact);
    free(reference->is_noise);
}

static struct trial_plan plan_for(struct pins pins, double scale)
{
    return (struct trial_plan){.scale = scale, .pins = pins.sites, .pin_count = pins.count};
}

/* By halves, between a power that was seen to work and one that was seen to fail. */
static double find_max_scale(const struct subject *subject, struct pins pins,
                             const struct trial *unscaled)
{
    if (!isfinite(unscaled->loss))
        return 0;
    int works = unscaled->finite ? 0 : LEAST_SCALE - 1;
    int fails = unscaled->finite ? MOST_SCALE + 1 : 0;
    while (fails - works > 1) {
        int middle = works + (fails - works) / 2;
        if (trial_is_finite(subject, plan_for(pins, ldexp(1, middle))))
            works = middle;
        else
            fails = middle;
    }
    return works < LEAST_SCALE ? 0 : ldexp(1, works);
}

/* Within the default scaler's floor and ceiling, where a trainer scales at all. */
static double scale_to_recommend(const struct subject *subject, double max_scale)
{
    if (subject->precision != CLAMP_F16 || subject->level == CLAMP_O3)
        return 1;
    return fmax(1, fmin(max_scale / SAFE_HEADROOM, ldexp(1, DEFAULT_CEILING)));
}

struct exam exam_run(const struct reference *reference, clamp_dtype precision, struct pins pins,
                     double scale)
{
    struct subject subject = reference->subject;
    subject.precision = precision;
    struct stand_in stand_in = stand_in_begin(subject.model, precision, subject.level);
    struct exam exam = {.precision = precision};
    exam.gradients = host_alloc(subject.model->ctx, stand_in.count, sizeof *exam.gradients);

    struct trial_plan plan = plan_for(pins, 1);
    plan.probed = true;
    exam.unscaled = trial_run(&subject, plan);
    exam.max_scale = find_max_scale(&subject, pins, &exam.unscaled);
    exam.scale = plan.scale = scale > 0 ? scale : scale_to_recommend(&subject, exam.max_scale);
    plan.keep_grads = true;
    exam.scaled = trial_run(&subject, plan);
    exam.total = compare(reference, &exam.scaled, exam.scale, exam.gradients);
    stand_in_end(&stand_in);

    /* A step also needs the scaled gradients' norm in fp32, which can be what limits bf16. */
    double norm = isfinite(exam.total.norm) ? exam.total.norm : reference->norm;
    while (isfinite(norm) && exam.max_scale * norm > FLT_MAX)
        exam.max_scale /= 2;
    return exam;
}

void exam_free(struct exam *exam)
{
    trial_free(&exam->unscaled);
    trial_free(&exam->scaled);
    free(exam->gradients);
    *exam = (struct exam){0};
}

bool gradients_agree(const struct reference *reference, const struct subject *subject,
                     struct pins pins, double scale)
{
    struct trial_plan plan = plan_for(pins, scale);
    plan.keep_grads = true;
    struct trial trial = trial_run(subject, plan);
    bool agree = trial.finite && !compare(reference, &trial, scale, NULL).disagrees;
    trial_free(&trial);
    return agree;
}
