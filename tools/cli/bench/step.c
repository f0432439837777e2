/* A whole training step of a reference model: upload, forward, backward and AdamW. */
#include "bench.h"
#include "models/models.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

struct step {
    clamp_context *ctx;
    struct network network;
    clamp_trainer *trainer;
    clamp_tensor *inputs, *targets;
    void *data; /* the inputs, on the host */
};

static clamp_tensor *loss_of(void *user)
{
    const struct step *step = user;
    return network_loss(step->network.forward(&step->network, step->inputs), step->targets);
}

static double run_step(void *work)
{
    struct step *step = work;
    double start = seconds_now();
    clamp_tensor_write(step->inputs, clamp_tensor_dtype(step->inputs), step->data,
                       clamp_tensor_count(step->inputs));
    clamp_trainer_step(step->trainer, loss_of, step);
    return seconds_until_done(step->ctx, start);
}

static clamp_tensor *random_classes(clamp_context *ctx, clamp_dims shape, int64_t classes)
{
    return clamp_cast(clamp_uniform(ctx, CLAMP_F32, shape, 0, (double)classes - 0.01), CLAMP_I32);
}

static bool make_batch(struct step *step, int64_t batch)
{
    clamp_context *ctx = step->ctx;
    const struct network *network = &step->network;
    const clamp_dims shape = CLAMP_DIMS(batch, network->input_size);
    if (network->positions > 0) {
        step->inputs = random_classes(ctx, shape, network->classes);
        step->targets = random_classes(ctx, shape, network->classes);
    } else {
        step->inputs = clamp_uniform(ctx, CLAMP_F32, shape, 0, 1);
        step->targets = random_classes(ctx, CLAMP_DIMS(batch), network->classes);
    }
    int64_t count = clamp_tensor_count(step->inputs);
    step->data = clamp_ok(ctx) ? allocate(count, sizeof(float)) : NULL;
    return step->data &&
           clamp_tensor_read(step->inputs, clamp_tensor_dtype(step->inputs), step->data, count);
}

static void measure(json_t *rows, const struct bench *bench, struct step *step, clamp_dtype dtype,
                    double started, struct metric metric)
{
    int64_t batch = bench->batch > 0 ? bench->batch : step->network.default_batch;
    step->trainer = clamp_trainer_new(
        clamp_adamw_new(step->network.model, NULL),
        CLAMP_TRAINER_OPTS(.precision = dtype, .on_overflow = bench->on_overflow));
    if (!make_batch(step, batch) || isnan(run_step(step)))
        return;
    double first = seconds_now() - started,
           seconds = median_seconds(run_step, step, bench->seconds);
    if (isnan(seconds))
        return;
    double peak = (double)clamp_context_counters(step->ctx)->peak_bytes;
    json_t *row = bench_row(rows, clamp_dtype_name(dtype), seconds,
                            (double)batch * step->network.training_flops, metric);
    printf("  %.1f MB at most, first step after %.2f s\n", peak / 1e6, first);
    json_object_set_new(row, "peak_bytes", json_integer((json_int_t)peak));
    json_object_set_new(row, "first_step_seconds", json_figure(first));
    json_object_set_new(row, "batch", json_integer(batch));
    json_object_set_new(row, "parameters", json_integer(network_parameter_count(&step->network)));
    json_object_set_new(row, "loss", json_figure(clamp_trainer_stats(step->trainer)->loss));
}

/* Each precision has a context of its own, so that its peak memory and its start are its own. */
json_t *bench_step(const struct bench *bench)
{
    double opening = seconds_now() - bench->started; /* which only the first context pays in full */
    struct metric metric = flops_metric(bench);
    char device[16];
    snprintf(device, sizeof device, "%d", clamp_context_device(bench->ctx)->index);
    const struct model_spec spec = {bench->model, .context = bench->context};
    json_t *rows = json_array();
    for (clamp_dtype dtype = CLAMP_F32; dtype <= CLAMP_BF16; dtype++) {
        if (!bench_takes(bench, dtype))
            continue;
        double started = seconds_now() - opening;
        struct step step = {open_context(device, 0, false)};
        if (network_build(&step.network, step.ctx, spec))
            measure(rows, bench, &step, dtype, started, metric);
        network_free(&step.network);
        free(step.data);
        clamp_close(&step.ctx);
    }
    return bench_result(bench, metric, rows);
}
