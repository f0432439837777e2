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

static void copy_example(const struct column *column, int64_t example, void *to)
{
    const clamp_array *values = &column->values;
    size_t width = clamp_dtype_size(values->dtype);
    const uint8_t *from =
        (const uint8_t *)values->data + (size_t)(example * column->stride) * width;
    if (column->dtype == values->dtype) {
        memcpy(to, from, (size_t)column->size * width);
    } else if (column->divide_by_255) {
        for (int64_t i = 0; i < column->size; i++)
            ((float *)to)[i] = (float)from[i] / 255;
    } else {
        for (int64_t i = 0; i < column->size; i++) {
            double value = column_value(column, example, i);
            if (column->dtype == CLAMP_F32)
                ((float *)to)[i] = (float)value;
            else if (column->dtype == CLAMP_I32)
                ((int32_t *)to)[i] = (int32_t)value;
            else
                ((uint8_t *)to)[i] = (uint8_t)value;
        }
    }
}

/* NULL if the host is out of memory. */
static clamp_tensor *upload_column(const struct dataset *data, const struct column *column,
                                   const struct sampler *sampler, const struct batch *batch)
{
    int64_t rows = column->is_shared ? 1 : column == &data->target ? batch->size : batch->rows;
    size_t bytes = (size_t)column->size * clamp_dtype_size(column->dtype);
    char *values = allocate(rows, bytes ? bytes : 1);
    if (!values)
        return NULL;
    for (int64_t i = 0; i < rows; i++) {
        int64_t place = batch->first + (i < batch->size ? i : batch->size - 1);
        copy_example(column, example_at(data, sampler, place), values + (size_t)i * bytes);
    }
    int64_t dims[1 + CLAMP_MAX_RANK] = {rows};
    memcpy(dims + 1, column->dims, sizeof column->dims);
    clamp_dims shape = {1 + column->rank, dims};
    clamp_tensor *tensor = clamp_from_host(
        data->ctx, column->dtype, column->is_shared ? example_shape(shape) : shape, values);
    free(values);
    return column->name ? clamp_tensor_set_name(tensor, column->name) : tensor;
}

static bool upload(struct dataset *data, const struct sampler *sampler, struct batch *batch)
{
    batch->rows = batch->size > sampler->pad_to ? batch->size : sampler->pad_to;
    batch->inputs = data->tensors;
    for (int i = 0; i < data->input_count; i++) {
        data->tensors[i] = upload_column(data, &data->inputs[i], sampler, batch);
        if (!data->tensors[i])
            return false;
    }
    if (data->target.size > 0)
        batch->targets = upload_column(data, &data->target, sampler, batch);
    return (batch->targets || data->target.size == 0) && clamp_ok(data->ctx);
}

static double weight_of(const struct dataset *data, const struct sampler *sampler, int64_t first,
                        int64_t size)
{
    const struct column *target = &data->target;
    if (!data->has_ignored_labels)
        return (double)size;
    int64_t labels = 0;
    for (int64_t place = first; place < first + size; place++)
        for (int64_t i = 0; i < target->size; i++)
            labels += column_value(target, example_at(data, sampler, place), i) != IGNORED_LABEL;
    return (double)labels / (double)target->size;
}

static void end_epoch_if_done(const struct dataset *data, struct sampler *sampler)
{
    struct position *position = &sampler->position;
    if (data->count - position->example < (sampler->drop_last ? sampler->batch : 1))
        *position = (struct position){.epoch = position->epoch + 1};
}

bool dataset_next(struct dataset *data, struct sampler *sampler, struct batch *batch)
{
    end_epoch_if_done(data, sampler); /* a run may resume with another batch size */
    struct position *position = &sampler->position;
    int64_t left = data->count - position->example;
    int64_t whole = left < sampler->batch ? left : sampler->batch;
    int64_t rank = clamp_ranks_index(sampler->ranks), ranks = clamp_ranks_count(sampler->ranks);
    int64_t before = whole * rank / ranks;
    *batch = (struct batch){.first = position->example + before,
                            .size = whole * (rank + 1) / ranks - before};
    if (sampler->shuffle && !shuffle(data, sampler))
        return false;
    batch->weight = weight_of(data, sampler, batch->first, batch->size);
    batch->is_all_ignored =
        batch->weight == 0 && weight_of(data, sampler, position->example, whole) == 0;
    position->example += whole;
    end_epoch_if_done(data, sampler);
    return batch->size > 0 ? upload(data, sampler, batch) : clamp_ok(data->ctx);
}

bool dataset_copies(struct dataset *data, int64_t example, int64_t rows, struct batch *batch)
{
    struct sampler sampler = {.position.example = example, .batch = 1, .pad_to = rows};
    return dataset_next(data, &sampler, batch);
}

bool dataset_padding_of(struct dataset *data, const struct batch *batch, struct batch *padding)
{
    return dataset_copies(data, batch->first + batch->size - 1, batch->rows, padding);
}

double mean_without_padding(const struct batch *batch, double mean, double padding)
{
    return mean + (mean - padding) * (double)(batch->rows - batch->size) / (double)batch->size;
}

int64_t batches_until(const struct dataset *data, const struct sampler *sampler, int64_t epochs)
{
    struct position at = sampler->position;
    if (at.epoch >= epochs)
        return 0;
    int64_t round_up = sampler->drop_last ? 0 : sampler->batch - 1;
    int64_t per_epoch = (data->count + round_up) / sampler->batch;
    int64_t in_this_epoch = (data->count - at.example + round_up) / sampler->batch;
    return in_this_epoch + (epochs - at.epoch - 1) * per_epoch;
}
