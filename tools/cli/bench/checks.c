/* What the comparisons with fp32 cost a healthy run, and the watch for overflows an evaluation. The
 * two sides take turns, so that the machine's moods cancel. */
#include "workload.h"

#include <math.h>
#include <stdio.h>

struct cost {
    double with, without;
};

static double evaluate(struct workload *work, clamp_dtype dtype, bool watched)
{
    clamp_model *model = work->network.model;
    double start = seconds_now();
    if (watched) {
        clamp_eval_begin(model);
        workload_loss(work);
        clamp_eval_end(model, NULL);
    } else {
        clamp_model_set_training(model, false);
        clamp_scope_begin(work->ctx, NULL);
        clamp_no_grad_begin(work->ctx);
        clamp_autocast_begin(work->ctx, dtype, CLAMP_O1);
        workload_loss(work);
        clamp_autocast_end(work->ctx);
        clamp_no_grad_end(work->ctx);
        clamp_scope_end(work->ctx, NULL);
    }
    return seconds_until_done(work->ctx, start);
}

static struct cost evaluation_cost(struct workload *work, clamp_dtype dtype, double seconds)
{
    struct cost cost = {0};
    evaluate(work, dtype, true);
    do {
        cost.with += evaluate(work, dtype, true);
        cost.without += evaluate(work, dtype, false);
    } while (cost.with + cost.without < seconds);
    return cost;
}

static double peak_of(const struct workload *work)
{
    return (double)clamp_context_counters(work->ctx)->peak_bytes;
}

static void measure(json_t *rows, const struct bench *bench, clamp_dtype dtype,
                    struct workload *with, struct workload *without)
{
    struct cost training = {0};
    workload_step(with); /* which compiles the kernels */
    workload_step(without);
    for (int64_t step = 1; step < bench->steps && !isnan(training.with + training.without);
         step++) {
        training.with += workload_step(with);
        training.without += workload_step(without);
    }
    const double memory = peak_of(with) / peak_of(without);
    const struct cost evaluation = evaluation_cost(without, dtype, bench->seconds);
    const double time = training.with / training.without,
                 evaluating = evaluation.with / evaluation.without;
    if (isnan(time + evaluating))
        return;
    printf(
        "%s with checks over without: training time %.3f, peak memory %.3f, evaluation time %.3f\n",
        clamp_dtype_name(dtype), time, memory, evaluating);
    json_array_append_new(rows, json_pack("{ss so so so}", "name", clamp_dtype_name(dtype), "time",
                                          json_figure(time), "memory", json_figure(memory),
                                          "evaluation", json_figure(evaluating)));
}

json_t *bench_checks(const struct bench *bench)
{
    json_t *rows = json_array();
    const clamp_dtype dtypes[] = {CLAMP_F16, CLAMP_BF16};
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        if (!bench_takes(bench, dtypes[i]))
            continue;
        struct workload with, without = {0};
        if (workload_open(&with, bench, dtypes[i], bench->check_every) &&
            workload_open(&without, bench, dtypes[i], 0))
            measure(rows, bench, dtypes[i], &with, &without);
        workload_close(&with);
        workload_close(&without);
    }
    return bench_result(bench, (struct metric){.ceiling = NAN}, rows);
}
