#include "workload.h"

#include <stdio.h>
#include <stdlib.h>

clamp_tensor *workload_loss(void *user)
{
    const struct workload *work = user;
    return network_loss(work->network.forward(&work->network, work->inputs), work->targets);
}

double workload_step(void *user)
{
    struct workload *work = user;
    double start = seconds_now();
    clamp_tensor_write(work->inputs, clamp_tensor_dtype(work->inputs), work->data,
                       clamp_tensor_count(work->inputs));
    clamp_trainer_step(work->trainer, workload_loss, work);
    return seconds_until_done(work->ctx, start);
}

static clamp_tensor *random_classes(clamp_context *ctx, clamp_dims shape, int64_t classes)
{
    return clamp_cast(clamp_uniform(ctx, CLAMP_F32, shape, 0, (double)classes - 0.01), CLAMP_I32);
}

static bool make_batch(struct workload *work, int64_t batch)
{
    clamp_context *ctx = work->ctx;
    const struct network *network = &work->network;
    const clamp_dims shape = CLAMP_DIMS(batch, network->input_size);
    if (network->positions > 0) {
        work->inputs = random_classes(ctx, shape, network->classes);
        work->targets = random_classes(ctx, shape, network->classes);
    } else {
        work->inputs = clamp_uniform(ctx, CLAMP_F32, shape, 0, 1);
        work->targets = random_classes(ctx, CLAMP_DIMS(batch), network->classes);
    }
    int64_t count = clamp_tensor_count(work->inputs);
    work->data = clamp_ok(ctx) ? allocate(count, sizeof(float)) : NULL;
    return work->data &&
           clamp_tensor_read(work->inputs, clamp_tensor_dtype(work->inputs), work->data, count);
}

bool workload_open(struct workload *work, const struct bench *bench, clamp_dtype dtype,
                   int64_t check_every)
{
    char device[16];
    snprintf(device, sizeof device, "%d", clamp_context_device(bench->ctx)->index);
    *work = (struct workload){open_context(device, 0, false)};
    if (!network_build(&work->network, work->ctx,
                       (struct model_spec){bench->model, .context = bench->context}))
        return false;
    work->batch = bench->batch > 0 ? bench->batch : work->network.default_batch;
    work->trainer =
        clamp_trainer_new(clamp_adamw_new(work->network.model, NULL),
                          CLAMP_TRAINER_OPTS(.precision = dtype, .on_overflow = bench->on_overflow,
                                             .check_every = check_every));
    return make_batch(work, work->batch);
}

void workload_close(struct workload *work)
{
    network_free(&work->network);
    free(work->data);
    clamp_close(&work->ctx);
}
