/* The self-test of the scaler, the optimizer, the probes and training. */
#include "selftest.h"

#include "cases/ops/ops.h"

#include <math.h>
#include <string.h>

enum { COUNT = 20011 }; /* several of the optimizer's blocks */

static const double RATE = 0.01;

/* AdamW's defaults, at RATE. `step` counts from 1. */
static void reference_adamw(double *weight, double moments[2], double grad, int step)
{
    moments[0] = 0.9 * moments[0] + 0.1 * grad;
    moments[1] = 0.999 * moments[1] + 0.001 * grad * grad;
    double mean = moments[0] / (1 - pow(0.9, step)), square = moments[1] / (1 - pow(0.999, step));
    *weight = *weight * (1 - RATE * 0.01) - RATE * mean / (sqrt(square) + 1e-8);
}

static double fill_randomly(double *values, int count, double size)
{
    static uint64_t random;
    double squares = 0;
    for (int i = 0; i < count; i++) {
        values[i] = round_to_dtype(random_between(&random, -size, size), CLAMP_BF16);
        squares += values[i] * values[i];
    }
    return sqrt(squares);
}

static clamp_tensor *loss_with_gradient(clamp_tensor *weight, const double *grad)
{
    clamp_tensor *factors =
        upload_values(clamp_tensor_context(weight), CLAMP_F32, CLAMP_DIMS(COUNT), grad);
    return clamp_sum(clamp_mul(weight, factors), CLAMP_ALL_AXES, false);
}

static void check_optimizer(clamp_context *ctx)
{
    static double weights[COUNT], grads[COUNT], moments[COUNT][2];
    fill_randomly(weights, COUNT, 0.1);
    clamp_model *model = clamp_model_new(ctx);
    clamp_tensor *w = clamp_model_add_parameter(
        model, "w", upload_values(ctx, CLAMP_F32, CLAMP_DIMS(COUNT), weights));
    clamp_optim *adamw = clamp_adamw_new(model, CLAMP_ADAMW_OPTS(.lr = RATE));
    for (int step = 1; step <= 3; step++) {
        double norm = fill_randomly(grads, COUNT, step);
        clamp_backward(loss_with_gradient(w, grads));
        clamp_optim_clip_norm(adamw, 1);
        clamp_optim_step(adamw);
        for (int i = 0; i < COUNT; i++)
            reference_adamw(&weights[i], moments[i], grads[i] / norm, step);
        expect_near("the gradient's norm", clamp_optim_grad_norm(adamw), norm,
                    selftest_share(CLAMP_F32));
        expect_tensor("weights after AdamW", w, weights, COUNT, selftest_share(CLAMP_F32));
    }
}

/* Steps marked O overflow in one gradient. Those must leave the weights and the running mean. */
static void check_scaler(clamp_context *ctx)
{
    static const char steps[] = "OO...O.O";
    static const double scales[] = {8, 4, 4, 4, 8, 4, 4, 2};
    static double weights[COUNT], grads[COUNT];
    clamp_model *model = clamp_model_new(ctx);
    clamp_tensor *w =
        clamp_model_add_parameter(model, "w", clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(COUNT)));
    clamp_layer *norm =
        clamp_batch_norm_new(model, "norm", 1, CLAMP_BATCH_NORM_LAYER_OPTS(.affine = 0));
    clamp_optim *sgd = clamp_sgd_new(model, CLAMP_SGD_OPTS(.lr = 0.5));
    clamp_scaler *scaler =
        clamp_scaler_new(ctx, CLAMP_SCALER_OPTS(.init_scale = 16, .growth_interval = 3));
    double running_mean = 0;
    for (int step = 0; steps[step]; step++) {
        fill_randomly(grads, COUNT, 1);
        if (steps[step] == 'O') {
            grads[COUNT - 1 - step * 2500] = 1e38;
        } else {
            for (int i = 0; i < COUNT; i++)
                weights[i] -= 0.5 * grads[i];
            running_mean += 0.1 * (1 - running_mean);
        }
        clamp_apply(norm, clamp_full(ctx, CLAMP_F32, CLAMP_DIMS(4, 1), 1));
        clamp_backward(clamp_scaler_scale(scaler, loss_with_gradient(w, grads)));
        clamp_scaler_step(scaler, sgd);
        clamp_scaler_update(scaler);
        expect_near("the loss scale", clamp_scaler_get_scale(scaler), scales[step], 0);
        expect_tensor("weights after a scaled step", w, weights, COUNT, selftest_share(CLAMP_F32));
        expect_tensor("the running mean", clamp_model_get(model, "norm.running_mean"),
                      &running_mean, 1, selftest_share(CLAMP_F32));
    }
}

enum { BAD_ELEMENT = 12345 };

static void check_anomaly(void *calls, const clamp_diagnosis *diagnosis)
{
    ++*(int *)calls;
    expect_near("the place of a NaN", (double)diagnosis->culprit->first_bad, BAD_ELEMENT, 0);
    expect_near("the count of NaNs", (double)diagnosis->culprit->nans, 1, 0);
    expect_near("the least value", diagnosis->culprit->min, -3, 0);
    expect_near("the greatest value", diagnosis->culprit->max, 5, 0);
}

static void check_probes(clamp_context *ctx)
{
    static double values[COUNT] = {[7] = 5, [BAD_ELEMENT] = NAN, [COUNT - 1] = -3};
    clamp_tensor *x = upload_values(ctx, CLAMP_F16, CLAMP_DIMS(COUNT), values);
    int calls = 0;
    clamp_anomaly_begin(ctx, CLAMP_ANOMALY_OPTS(.on_anomaly = check_anomaly, .user = &calls));
    clamp_relu(x);
    clamp_anomaly_end(ctx);
    expect_near("the count of anomalies", calls, 1, 0);
}

/* A classifier with one hidden layer of tanh, and no biases. */
enum { BATCH = 24, INPUTS = 12, HIDDEN = 20, CLASSES = 5, STEPS = 20 };
enum { SECOND = HIDDEN * INPUTS, WEIGHTS = SECOND + CLASSES * HIDDEN };

struct job {
    double x[BATCH * INPUTS], initial[WEIGHTS];
    int32_t labels[BATCH];
    clamp_model *model;
    clamp_context *ctx;
};

static clamp_tensor *job_loss(void *user)
{
    const struct job *job = user;
    clamp_tensor *x = upload_values(job->ctx, CLAMP_F32, CLAMP_DIMS(BATCH, INPUTS), job->x);
    clamp_tensor *hidden = clamp_tanh(clamp_linear(x, clamp_model_get(job->model, "first"), NULL));
    return clamp_cross_entropy(clamp_linear(hidden, clamp_model_get(job->model, "second"), NULL),
                               clamp_from_host(job->ctx, CLAMP_I32, CLAMP_DIMS(BATCH), job->labels),
                               NULL);
}

static struct array variables(clamp_dims shape, const double *values)
{
    struct array array = array_new((int)shape.count, shape.values);
    for (int64_t i = 0; i < array.count; i++)
        array.data[i] = r_variable(values[i]);
    return array;
}

static real reference_loss(const struct job *job, struct array first, struct array second)
{
    struct array x = variables(CLAMP_DIMS(BATCH, INPUTS), job->x);
    struct array labels = array_new(1, (const int64_t[]){BATCH});
    for (int i = 0; i < BATCH; i++)
        labels.data[i] = r_constant(job->labels[i]);
    struct array sums = linear_reference((struct array[3]){x, first}, NULL);
    struct array hidden = elementwise_reference((struct array[2]){sums}, elementwise_named("tanh"));
    struct array logits = linear_reference((struct array[3]){hidden, second}, NULL);
    return *cross_entropy_reference((struct array[3]){logits, labels}, CLAMP_CROSS_ENTROPY_OPTS())
                .data;
}

static void train_on_host(const struct job *job, double losses[STEPS])
{
    double weights[WEIGHTS], moments[WEIGHTS][2] = {{0}};
    memcpy(weights, job->initial, sizeof weights);
    for (int step = 0; step < STEPS; step++) {
        struct array first = variables(CLAMP_DIMS(HIDDEN, INPUTS), weights);
        struct array second = variables(CLAMP_DIMS(CLASSES, HIDDEN), weights + SECOND);
        real loss = reference_loss(job, first, second);
        losses[step] = loss.value;
        r_backward(&loss, &(double){1}, 1);
        for (int i = 0; i < WEIGHTS; i++) {
            real weight = i < SECOND ? first.data[i] : second.data[i - SECOND];
            reference_adamw(&weights[i], moments[i], r_gradient(weight).value, step + 1);
        }
        r_rewind(0);
        scratch_free_all();
    }
}

/* fp16 starts at a scale that overflows, so its first batch is replayed. */
static void train(struct job *job, clamp_dtype precision, clamp_level level,
                  const double losses[STEPS])
{
    clamp_context *ctx = job->ctx;
    job->model = clamp_model_new(ctx);
    clamp_model_add_parameter(
        job->model, "first",
        upload_values(ctx, CLAMP_F32, CLAMP_DIMS(HIDDEN, INPUTS), job->initial));
    clamp_model_add_parameter(
        job->model, "second",
        upload_values(ctx, CLAMP_F32, CLAMP_DIMS(CLASSES, HIDDEN), job->initial + SECOND));
    const clamp_scaler_opts *too_high = CLAMP_SCALER_OPTS(.init_scale = 0x1p24);
    clamp_trainer *trainer =
        clamp_trainer_new(clamp_adamw_new(job->model, CLAMP_ADAMW_OPTS(.lr = RATE)),
                          CLAMP_TRAINER_OPTS(.precision = precision, .level = level,
                                             .scaler = precision == CLAMP_F16 ? too_high : NULL));
    for (int step = 0; step < STEPS && clamp_trainer_step(trainer, job_loss, job); step++)
        expect_near("the training loss", clamp_trainer_stats(trainer)->loss, losses[step],
                    selftest_share(precision));
    const clamp_train_stats *stats = clamp_trainer_stats(trainer);
    expect_near("the count of applied steps", (double)stats->applied, STEPS, 0);
    expect_near("whether a batch was replayed", stats->replayed > 0, precision == CLAMP_F16, 0);

    const clamp_audit *audit = clamp_audit_run(
        job->model, job_loss, job, CLAMP_AUDIT_OPTS(.precision = precision, .level = level));
    expect_near("the cosine of its gradients with fp32's", audit ? audit->total->cosine : NAN, 1,
                selftest_share(precision));
}

static void check_training(clamp_context *ctx)
{
    struct job job = {.ctx = ctx};
    fill_randomly(job.x, BATCH * INPUTS, 1);
    fill_randomly(job.initial, WEIGHTS, 0.3);
    for (int i = 0; i < BATCH; i++)
        job.labels[i] = i % CLASSES;
    double losses[STEPS];
    train_on_host(&job, losses);
    train(&job, CLAMP_F32, CLAMP_O0, losses);
    train(&job, CLAMP_F16, CLAMP_O1, losses);
    train(&job, CLAMP_BF16, CLAMP_O2, losses);
}

const struct row step_rows[] = {
    {"optimizer", check_optimizer},
    {"scaler", check_scaler},
    {"probes", check_probes},
    {"training", check_training},
    {0},
};
