#include "train/distributed/statistics.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Each row has a float for every element of the buffers, and is summed over the ranks. Those after
 * COUNT are weighted by it. */
enum { COUNT, MEAN, MOMENTUM, IS_VARIANCE, VARIANCE, ROWS };

void statistics_open(struct statistics *statistics, const clamp_model *model)
{
    size_t count = model->statistics ? (size_t)tensor_count(model->statistics) : 0;
    *statistics = (struct statistics){
        .count = count,
        .values = host_alloc(model->ctx, count, sizeof(float)),
        .changes = host_alloc(model->ctx, count, sizeof(float)),
        .sums = host_alloc(model->ctx, ROWS * count, sizeof(float)),
    };
}

void statistics_close(struct statistics *statistics)
{
    free(statistics->values);
    free(statistics->changes);
    free(statistics->sums);
    free(statistics->updates);
}

static int64_t element_of(const clamp_model *model, const clamp_tensor *buffer, int64_t channel)
{
    return tensor_start(buffer) - tensor_start(model->statistics) + channel * buffer->strides[0];
}

static void add_updates(struct statistics *statistics, const clamp_model *model,
                        const struct moments *moments, int *uses)
{
    int64_t channels = tensor_count(moments->running_mean);
    float *batch = host_alloc(model->ctx, 2 * (size_t)channels, sizeof *batch);
    if (batch && tensor_download(moments->batch, batch) &&
        RESERVE(model->ctx, statistics->updates, statistics->update_capacity,
                statistics->update_count + (size_t)channels)) {
        for (int64_t c = 0; c < channels; c++) {
            int64_t mean_at = element_of(model, moments->running_mean, c);
            int round = uses[mean_at]++;
            statistics->rounds = (int)max64(statistics->rounds, round + 1);
            if (batch[channels + c] >= 0)
                statistics->updates[statistics->update_count++] =
                    (struct channel_update){mean_at,
                                            element_of(model, moments->running_variance, c),
                                            round,
                                            (float)moments->count,
                                            batch[c],
                                            batch[channels + c],
                                            (float)moments->momentum};
        }
    }
    free(batch);
}

static int by_round(const void *a, const void *b)
{
    return ((const struct channel_update *)a)->round - ((const struct channel_update *)b)->round;
}

void statistics_read(struct statistics *statistics, const clamp_model *model,
                     const struct batch_moments *moments)
{
    statistics->update_count = 0;
    statistics->rounds = 0;
    if (statistics->count == 0)
        return;
    tensor_download(model->statistics, statistics->changes);
    int *uses = host_alloc(model->ctx, statistics->count, sizeof *uses);
    for (size_t i = 0; uses && i < moments->count; i++)
        add_updates(statistics, model, &moments->items[i], uses);
    free(uses);
    if (statistics->rounds > 1)
        qsort(statistics->updates, statistics->update_count, sizeof *statistics->updates, by_round);
}

/* What the program wrote itself. Changes are averaged, not values, so that a buffer that stands
 * still keeps its bits. */
static void average_writes(struct statistics *statistics, clamp_ranks *ranks, double weight)
{
    for (size_t i = 0; i < statistics->count; i++) {
        float before = statistics->values[i], now = statistics->changes[i];
        statistics->changes[i] = now == before ? 0 : (float)(weight * ((double)now - before));
    }
    ranks_sum(ranks, statistics->changes, statistics->count, CLAMP_F32);
    for (size_t i = 0; i < statistics->count; i++)
        if (statistics->changes[i] != 0)
            statistics->values[i] += statistics->changes[i];
}

/* The whole batch's variance is the mean of the parts', plus the variance of their means. That
 * takes two sums, as E[x^2] - E[x]^2 would cancel. */
static void pool_round(struct statistics *statistics, clamp_ranks *ranks, size_t first, size_t end)
{
    const size_t count = statistics->count;
    float *row[ROWS];
    for (size_t i = 0; i < ROWS; i++)
        row[i] = statistics->sums + i * count;
    memset(statistics->sums, 0, ROWS * count * sizeof(float));
    for (size_t i = first; i < end; i++) {
        const struct channel_update *own = &statistics->updates[i];
        row[COUNT][own->mean_at] = row[COUNT][own->variance_at] = own->count;
        row[MOMENTUM][own->mean_at] = row[MOMENTUM][own->variance_at] = own->count * own->momentum;
        row[MEAN][own->mean_at] = own->count * own->mean;
        row[IS_VARIANCE][own->variance_at] = own->count;
    }
    ranks_sum(ranks, statistics->sums, VARIANCE * count, CLAMP_F32);
    for (size_t i = first; i < end; i++) {
        const struct channel_update *own = &statistics->updates[i];
        double total = row[COUNT][own->mean_at],
               offset = own->mean - row[MEAN][own->mean_at] / total;
        row[VARIANCE][own->variance_at] = (float)(own->count * (own->variance + offset * offset));
    }
    ranks_sum(ranks, row[VARIANCE], count, CLAMP_F32);

    for (size_t i = 0; i < count; i++) {
        double total = row[COUNT][i];
        if (total == 0)
            continue;
        double batch =
            row[IS_VARIANCE][i] > 0 ? row[VARIANCE][i] / fmax(total - 1, 1) : row[MEAN][i] / total;
        double momentum = row[MOMENTUM][i] / total;
        float next = (float)(momentum * batch + (1 - momentum) * statistics->values[i]);
        if (isfinite(next))
            statistics->values[i] = next;
    }
}

void statistics_combine(struct statistics *statistics, const clamp_model *model, clamp_ranks *ranks,
                        double weight, int rounds)
{
    average_writes(statistics, ranks, weight);
    size_t end = 0;
    for (int round = 0; round < rounds; round++) {
        size_t first = end;
        while (end < statistics->update_count && statistics->updates[end].round == round)
            end++;
        pool_round(statistics, ranks, first, end);
    }
    tensor_upload(model->statistics, statistics->values);
}
