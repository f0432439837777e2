/* The optimizer's part of a step: check, unscale, clip and AdamW. */
#include "bench.h"

#include <math.h>
#include <stdio.h>

struct update {
    clamp_context *ctx;
    clamp_model *model;
    clamp_optim *optim;
    clamp_scaler *scaler;
};

/* Each gradient is a multiple of its random parameter. */
static void make_gradients(const struct update *update)
{
    clamp_tensor *parameter, *loss = NULL;
    clamp_scope_begin(update->ctx, NULL);
    for (int i = 0; (parameter = clamp_model_parameter_at(update->model, i)); i++) {
        clamp_tensor *term =
            clamp_sum(clamp_mul(parameter, clamp_detach(parameter)), CLAMP_ALL_AXES, false);
        loss = loss ? clamp_add(loss, term) : term;
    }
    clamp_backward(clamp_scaler_scale(update->scaler, loss));
    clamp_scope_end(update->ctx, NULL);
    clamp_sync(update->ctx);
}

static double run_update(void *work)
{
    const struct update *update = work;
    make_gradients(update);
    double start = seconds_now();
    clamp_scaler_unscale(update->scaler, update->optim);
    clamp_optim_clip_norm(update->optim, 1);
    clamp_scaler_step(update->scaler, update->optim);
    clamp_scaler_update(update->scaler);
    return seconds_until_done(update->ctx, start);
}

static double update_seconds(const struct bench *bench, clamp_dtype dtype)
{
    clamp_context *ctx = bench->ctx;
    struct update update = {ctx, clamp_model_new(ctx), NULL, clamp_scaler_new(ctx, NULL)};
    for (int64_t i = 0; i < bench->tensors && clamp_ok(ctx); i++) {
        char name[32];
        snprintf(name, sizeof name, "%lld", (long long)i);
        clamp_tensor *initial = clamp_uniform(ctx, CLAMP_F32, CLAMP_DIMS(bench->values), -1, 1);
        clamp_model_add_parameter(update.model, name, initial);
        clamp_release(&initial);
    }
    clamp_model_set_precision(update.model, dtype, CLAMP_O1);
    update.optim = clamp_adamw_new(update.model, NULL);
    double seconds = median_seconds(run_update, &update, bench->seconds);
    clamp_optim_free(&update.optim);
    clamp_scaler_free(&update.scaler);
    clamp_model_free(&update.model);
    return seconds;
}

json_t *bench_update(const struct bench *bench)
{
    struct metric metric = bandwidth_metric(bench);
    json_t *rows = json_array();
    for (clamp_dtype dtype = CLAMP_F32; dtype <= CLAMP_BF16; dtype++) {
        double seconds = bench_takes(bench, dtype) ? update_seconds(bench, dtype) : NAN;
        if (isnan(seconds))
            continue;
        /* Two reads of the gradient, a read and a write of three floats, and the 16-bit copy. */
        double bytes_each = 8.0 * sizeof(float) + (dtype == CLAMP_F32 ? 0 : 2);
        bench_row(rows, clamp_dtype_name(dtype), seconds,
                  bytes_each * (double)bench->tensors * (double)bench->values, metric);
        putchar('\n');
    }
    return bench_result(bench, metric, rows);
}
