#include "bench.h"

#include "baselines.h"
#include "commands.h"
#include "flags.h"
#include "models/models.h"

#include <math.h>
#include <stdio.h>

struct yardstick yardstick_for_flops(const struct bench *bench)
{
    return (struct yardstick){"gflops", "GFLOP/s", bench->alone ? NAN : ceiling_gflops(bench->ctx)};
}

struct yardstick yardstick_for_bytes(const struct bench *bench)
{
    return (struct yardstick){"gb_per_s", "GB/s",
                              bench->alone ? NAN : ceiling_bandwidth(bench->ctx)};
}

json_t *bench_row(json_t *rows, const char *name, double seconds, double amount,
                  struct yardstick yardstick)
{
    double rate = amount / seconds / 1e9;
    printf("%-20s %9.2f ms %8.1f %s", name, seconds * 1e3, rate, yardstick.unit);
    if (!isnan(yardstick.ceiling))
        printf(" %4.0f%% of %.1f", 100 * rate / yardstick.ceiling, yardstick.ceiling);
    json_t *row = json_pack("{ss so so}", "name", name, "ms", json_figure(seconds * 1e3),
                            yardstick.key, json_figure(rate));
    return json_array_append_new(rows, row) == 0 ? row : NULL;
}

json_t *bench_result(const struct bench *bench, struct yardstick yardstick, json_t *rows)
{
    return json_pack("{so so so}", "device", json_text(clamp_context_device(bench->ctx)->name),
                     "ceiling", json_figure(yardstick.ceiling), "results", rows);
}

int command_bench(int argc, char **argv)
{
    static json_t *(*const benchmarks[])(const struct bench *) = {bench_matmul, bench_step,
                                                                  bench_update};
    static const char *const layouts[] = {"nn", "nt", "tn"};
    struct bench bench = {.seconds = 1,
                          .precision = -1,
                          .model = MODEL_GPT,
                          .on_overflow = CLAMP_HEAL,
                          .batch = -1,
                          .tensors = 32,
                          .values = 1 << 20};
    struct product_shape *product = &bench.product;
    const char *device = NULL;
    int benchmark = 0, layout = 0;
    int64_t size = 1024;
    bool json = false;
    /* clang-format off */
    const struct flag flags[] = {
        {"the benchmark", "matmul|step|update", "a product, a training step, or its optimizer's part", .choice = &benchmark},
        {"--precision", PRECISIONS, "default: each in turn", .choice = &bench.precision},
        {"--seconds", "X", "to spend on each case (default 1)", .number = &bench.seconds},
        {"--alone", NULL, "leave out the device's ceiling and stock CLBlast", .on = &bench.alone},
        {"--size", "N", "matmul: each of the three sizes below (default 1024)", .count = &size, .least = 1, .most = 16384},
        {"--rows", "N", "matmul: of the product", .count = &product->rows, .least = 1},
        {"--columns", "N", "matmul: of the product", .count = &product->columns, .least = 1},
        {"--depth", "N", "matmul: terms in each sum", .count = &product->depth, .least = 1},
        {"--layout", "nn|nt|tn", "matmul: t marks a transposed operand (default nn)", .choice = &layout},
        {"--model", MODEL_NAMES, "step: default gpt", .choice = &bench.model},
        {"--batch", "N", "step: default, the model's", .count = &bench.batch, .least = 1},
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
    *product = (struct product_shape){product->rows ? product->rows : size,
                                      product->columns ? product->columns : size,
                                      product->depth ? product->depth : size, layouts[layout]};
    if (product->rows * product->columns > CLAMP_MAX_ELEMENTS)
        return wrong_usage("bench", "a product has at most %d elements", CLAMP_MAX_ELEMENTS);

    bench.started = seconds_now();
    bench.ctx = open_context(device, 0, false);
    if (clamp_ok(bench.ctx))
        printf("medians after warm-up, on random data, on %s\n",
               clamp_context_device(bench.ctx)->name);
    json_t *result = clamp_ok(bench.ctx) ? benchmarks[benchmark](&bench) : NULL;
    return finish(&bench.ctx, result, json);
}
