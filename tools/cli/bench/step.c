/* A whole training step of a reference model: upload, forward, backward and AdamW. */
#include "workload.h"

#include <math.h>
#include <stdio.h>

static void measure(json_t *rows, const struct bench *bench, struct workload *step,
                    clamp_dtype dtype, double started, struct metric metric)
{
    const int64_t batch = step->batch;
    if (isnan(workload_step(step)))
        return;
    double first = seconds_now() - started,
           seconds = median_seconds(workload_step, step, bench->seconds);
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
    json_t *rows = json_array();
    for (clamp_dtype dtype = CLAMP_F32; dtype <= CLAMP_BF16; dtype++) {
        if (!bench_takes(bench, dtype))
            continue;
        double started = seconds_now() - opening;
        struct workload step;
        if (workload_open(&step, bench, dtype, bench->check_every))
            measure(rows, bench, &step, dtype, started, metric);
        workload_close(&step);
    }
    return bench_result(bench, metric, rows);
}
