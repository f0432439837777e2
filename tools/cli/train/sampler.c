#include "sampler.h"

#include "splitmix.h"

#include <stdlib.h>
#include <string.h>

static bool shuffle(struct dataset *data, const struct sampler *sampler)
{
    if (data->order && data->order_epoch == sampler->position.epoch)
        return true;
    if (!data->order)
        data->order = allocate(data->count, sizeof *data->order);
    if (!data->order)
        return false;
    data->order_epoch = sampler->position.epoch;
    uint64_t state = sampler->seed;
    state = splitmix64(&state) ^ (uint64_t)data->order_epoch;
    for (int64_t i = 0; i < data->count; i++) {
        uint64_t other = splitmix64(&state) % (uint64_t)(i + 1);
        data->order[i] = data->order[other];
        data->order[other] = i;
    }
    return true;
}

static int64_t example_at(const struct dataset *data, const struct sampler *sampler, int64_t place)
{
    return sampler->shuffle ? data->order[place] : place;
}

static void upload_images(const struct dataset *data, const struct sampler *sampler,
                          struct batch *batch)
{
    float *pixels = allocate(batch->size * PIXELS, sizeof *pixels);
    int32_t *labels = allocate(batch->size, sizeof *labels);
    if (pixels && labels) {
        for (int64_t i = 0; i < batch->size; i++) {
            dataset_read_image(data, example_at(data, sampler, batch->first + i),
                               pixels + i * PIXELS);
            labels[i] = data->integers[example_at(data, sampler, batch->first + i)];
        }
        batch->inputs = clamp_tensor_set_name(
            clamp_from_host(data->ctx, CLAMP_F32, CLAMP_DIMS(batch->size, PIXELS), pixels),
            "images");
        batch->targets = clamp_from_host(data->ctx, CLAMP_I32, CLAMP_DIMS(batch->size), labels);
    }
    free(pixels);
    free(labels);
}

static void upload_tokens(const struct dataset *data, const struct sampler *sampler,
                          struct batch *batch)
{
    int64_t count = batch->size * data->length;
    int32_t *inputs = allocate(2 * count, sizeof *inputs);
    if (!inputs)
        return;
    int32_t *targets = inputs + count;
    for (int64_t i = 0; i < batch->size; i++) {
        const int32_t *first =
            data->integers + example_at(data, sampler, batch->first + i) * data->stride;
        memcpy(inputs + i * data->length, first, (size_t)data->length * sizeof *first);
        memcpy(targets + i * data->length, first + 1, (size_t)data->length * sizeof *first);
    }
    clamp_dims shape = CLAMP_DIMS(batch->size, data->length);
    batch->inputs =
        clamp_tensor_set_name(clamp_from_host(data->ctx, CLAMP_I32, shape, inputs), "tokens");
    batch->targets = clamp_from_host(data->ctx, CLAMP_I32, shape, targets);
    free(inputs);
}

bool dataset_next(struct dataset *data, struct sampler *sampler, struct batch *batch)
{
    struct position *position = &sampler->position;
    int64_t left = data->count - position->example;
    int64_t whole = left < sampler->batch ? left : sampler->batch;
    int64_t rank = clamp_ranks_index(sampler->ranks), ranks = clamp_ranks_count(sampler->ranks);
    int64_t before = whole * rank / ranks;
    *batch = (struct batch){.first = position->example + before,
                            .size = whole * (rank + 1) / ranks - before};
    if (sampler->shuffle && !shuffle(data, sampler))
        return false;
    if (batch->size > 0)
        (data->images ? upload_images : upload_tokens)(data, sampler, batch);

    position->example += whole;
    if (position->example == data->count)
        *position = (struct position){.epoch = position->epoch + 1};
    return (batch->inputs || batch->size == 0) && clamp_ok(data->ctx);
}

int64_t batches_until(const struct dataset *data, const struct sampler *sampler, int64_t epochs)
{
    struct position at = sampler->position;
    if (at.epoch >= epochs)
        return 0;
    int64_t per_epoch = (data->count + sampler->batch - 1) / sampler->batch;
    int64_t in_this_epoch = (data->count - at.example + sampler->batch - 1) / sampler->batch;
    return in_this_epoch + (epochs - at.epoch - 1) * per_epoch;
}
