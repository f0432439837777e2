#include "bench.h"

#include "baselines.h"
#include "commands.h"
#include "flags.h"
#include "models/models.h"

#include <math.h>
#include <stdio.h>

struct metric flops_metric(const struct bench *bench)
{
    return (struct metric){"gflops", "GFLOP/s", bench->alone ? NAN : ceiling_gflops(bench->ctx)};
}

struct metric bandwidth_metric(const struct bench *bench)
{
    return (struct metric){"gb_per_s", "GB/s", bench->alone ? NAN : ceiling_bandwidth(bench->ctx)};
}

json_t *bench_row(json_t *rows, const char *name, double seconds, double amount,
                  struct metric metric)
{
    double rate = amount / seconds / 1e9;
    printf("%-20s %9.2f ms %8.1f %s", name, seconds * 1e3, rate, metric.unit);
    if (!isnan(metric.ceiling))
        printf(" %4.0f%% of %.1f", 100 * rate / metric.ceiling, metric.ceiling);
    json_t *row = json_pack("{ss so so}", "name", name, "ms", json_figure(seconds * 1e3),
                            metric.key, json_figure(rate));
    return json_array_append_new(rows, row) == 0 ? row : NULL;
}

json_t *bench_result(const struct bench *bench, struct metric metric, json_t *rows)
{
    return json_pack("{so so so}", "device", json_text(clamp_context_device(bench->ctx)->name),
                     "ceiling", json_figure(metric.ceiling), "results", rows);
}

int command_bench(int argc, char **argv)
{
    static json_t *(*const benchmarks[])(const struct bench *) = {
        bench_matmul, bench_step, bench_update, bench_ops, bench_checks};
    static const char *const layouts[] = {"nn", "nt", "tn"};
    struct bench bench = {.seconds = 1,
                          .precision = -1,
                          .model = MODEL_GPT,
                          .on_overflow = CLAMP_HEAL,
                          .check_every = -1,
                          .steps = 1000,
                          .batch = -1,
                          .context = -1,
                          .tensors = 32,
                          .values = 1 << 20};
    struct gemm_shape *product = &bench.product;
    const char *device = NULL;
    int benchmark = 0, layout = 0;
    int64_t size = 1024;
    bool json = false;
    /* clang-format off */
    const struct flag flags[] = {
        {"the benchmark", "matmul|step|update|ops|checks", "a product, a training step, its optimizer's part, single ops, or the cost of checks", .choice = &benchmark},
        {"the pattern", "[PATTERN]", "ops: only those whose name has this text", .text = &bench.pattern},
        {"--precision", PRECISIONS, "default: each in turn", .choice = &bench.precision},
        {"--seconds", "X", "to spend on each case (default 1)", .number = &bench.seconds},
        {"--alone", NULL, "leave out the device's ceiling and stock CLBlast", .on = &bench.alone},
        {"--size", "N", "matmul: each of the three sizes below (default 1024)", .count = &size, .least = 1, .most = 16384},
        {"--rows", "N", "matmul: of the product", .count = &product->m, .least = 1},
        {"--columns", "N", "matmul: of the product", .count = &product->n, .least = 1},
        {"--depth", "N", "matmul: terms in each sum", .count = &product->k, .least = 1},
        {"--layout", "nn|nt|tn", "matmul: t marks a transposed operand (default nn)", .choice = &layout},
        {"--model", ALL_MODELS, "step, checks: default gpt", .choice = &bench.model},
        {"--context", "N", "step: gpt2's tokens in an example (default 1024)", .count = &bench.context, .least = 1},
        {"--batch", "N", "step: default, the model's", .count = &bench.batch, .least = 1},
        {"--check-every", "N", "step: compare every Nth batch with fp32; 0 is never", .count = &bench.check_every},
        {"--steps", "N", "checks: of the run (default 1000)", .count = &bench.steps, .least = 2},
        {"--on-overflow", OVERFLOW_MODES, "step: default heal", .choice = &bench.on_overflow},
        {"--tensors", "N", "update: parameters (default 32)", .count = &bench.tensors, .least = 1, .most = 65536},
        {"--values", "N", "update: in each of them (default 1048576)", .count = &bench.values, .least = 1},
        DEVICE_FLAG(&device),
        JSON_FLAG(&json),
        {0},
    };
    /* clang-format on */
    int status;
    if (!parse_flags("bench", flags, argc, argv, &status))
        return status;
    *product = (struct gemm_shape){product->m ? product->m : size, product->n ? product->n : size,
                                   product->k ? product->k : size, layouts[layout]};
    if (product->m * product->n > CLAMP_MAX_ELEMENTS)
        return wrong_usage("bench", "a product has at most %d elements", CLAMP_MAX_ELEMENTS);
    if (bench.pattern && benchmarks[benchmark] != bench_ops)
        return wrong_usage("bench", "unexpected word \"%s\"", bench.pattern);
    if (bench.pattern && !bench_ops_has(bench.pattern))
        return EXIT_USAGE;
    if (bench.context > 0 && bench.model != MODEL_GPT2)
        return wrong_usage("bench", "--context is for --model gpt2");
    if (bench.context < 0 && bench.model == MODEL_GPT2)
        bench.context = GPT2_CONTEXT;

    bench.started = seconds_now();
    bench.ctx = open_context(device, 0, false);
    if (clamp_ok(bench.ctx))
        printf("medians after warm-up, on random data, on %s\n",
               clamp_context_device(bench.ctx)->name);
    json_t *result = clamp_ok(bench.ctx) ? benchmarks[benchmark](&bench) : NULL;
    return finish(&bench.ctx, result, json);
}
