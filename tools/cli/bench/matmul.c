/* Matmul in each type, conversions included, beside CLBlast as it comes. */
#include "baselines.h"
#include "bench.h"

#include <math.h>
#include <stdio.h>

static void end_row(json_t *row, double times_stock, const char *path)
{
    if (!isnan(times_stock))
        printf(" %6.1f x stock", times_stock);
    printf("  %s\n", path);
    json_object_set_new(row, "times_stock", json_figure(times_stock));
    json_object_set_new(row, "path", json_string(path));
}

json_t *bench_matmul(const struct bench *bench)
{
    clamp_context *ctx = bench->ctx;
    struct gemm_shape shape = bench->product;
    struct metric metric = flops_metric(bench);
    double flops = product_flops(shape);
    double stock = bench->alone ? NAN : stock_seconds(ctx, shape, bench->seconds);
    json_t *rows = json_array();
    if (!isnan(stock))
        end_row(bench_row(rows, "stock CLBlast fp32", stock, flops, metric), 1, "CLBlast");

    for (clamp_dtype dtype = CLAMP_F32; dtype <= CLAMP_BF16; dtype++) {
        if (!bench_takes(bench, dtype))
            continue;
        clamp_tensor *operands[2];
        clamp_scope_begin(ctx, NULL);
        product_operands(operands, ctx, shape, dtype);
        double seconds = product_seconds(operands, bench->seconds);
        clamp_scope_end(ctx, NULL);
        const char *path = clamp_matmul_path(ctx, dtype);
        if (path)
            end_row(bench_row(rows, clamp_dtype_name(dtype), seconds, flops, metric),
                    stock / seconds, path);
    }
    return bench_result(bench, metric, rows);
}
