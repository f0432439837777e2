#include "dataset.h"

#include "element.h"

#include <stdio.h>
#include <stdlib.h>
#include <zlib.h>

bool dataset_init(struct dataset *data, clamp_context *ctx, int input_count)
{
    *data = (struct dataset){.ctx = ctx,
                             .class_axis = 1,
                             .inputs = allocate(input_count, sizeof *data->inputs),
                             .tensors = allocate(input_count, sizeof(clamp_tensor *))};
    data->input_count = data->inputs ? input_count : 0;
    return data->inputs && data->tensors;
}

static void column_free(struct column *column)
{
    clamp_array_free(&column->array);
    free(column->integers);
}

void dataset_free(struct dataset *data)
{
    for (int i = 0; i < data->input_count; i++)
        column_free(&data->inputs[i]);
    column_free(&data->target);
    free(data->inputs);
    free(data->tensors);
    free(data->order);
    *data = (struct dataset){0};
}

void dataset_add_to_checksum(struct dataset *data, const struct column *column)
{
    const clamp_array *values = &column->values;
    data->checksum = (uint32_t)crc32_z(data->checksum, values->data,
                                       (size_t)values->count * clamp_dtype_size(values->dtype));
}

bool column_take(struct column *column, const clamp_array *array, const char *path, const char *key)
{
    snprintf(column->origin, sizeof column->origin, "%.800s%s%.200s", path, key ? ": " : "",
             key ? key : "");
    column->array = array;
    if (array)
        column->values = *array;
    return array;
}

bool column_set_tensor(struct column *column, clamp_dtype dtype, clamp_dims shape)
{
    if (shape.count + !column->is_shared > CLAMP_MAX_RANK)
        return complain("%s has more than the %d axes that a tensor may have", column->origin,
                        CLAMP_MAX_RANK);
    column->dtype = dtype;
    column->rank = shape.count;
    for (int axis = 0; axis < shape.count; axis++)
        column->dims[axis] = shape.values[axis];
    column->size = shape_product(shape);
    column->stride = column->is_shared ? 0 : column->size;
    return true;
}

double column_value(const struct column *column, int64_t example, int64_t index)
{
    double value = element(&column->values, example * column->stride + index);
    return column->divide_by_255 ? (float)value / 255 : value;
}

static bool column_is_finite(const struct column *column, int64_t example)
{
    bool finite = true;
    for (int64_t i = 0; i < column->size && is_float(column->values.dtype); i++)
        finite &= isfinite(element(&column->values, example * column->stride + i)) != 0;
    return finite;
}

bool dataset_is_finite(const struct dataset *data, int64_t example)
{
    for (int i = 0; i < data->input_count; i++)
        if (!column_is_finite(&data->inputs[i], example))
            return false;
    return column_is_finite(&data->target, example);
}

bool column_check_integers(const struct column *column, const char *noun, double least, double most,
                           double also)
{
    for (int64_t i = 0; i < column->values.count; i++) {
        double value = element(&column->values, i);
        if (!(value >= least && value <= most && value == floor(value)) && value != also)
            return complain("%s: %s %.10g at position %lld is out of range: this model takes "
                            "whole numbers from %.0f to %.0f",
                            column->origin, noun, value, (long long)i, least, most);
    }
    return true;
}

bool column_set_integers(struct column *column, int32_t *integers, int64_t count)
{
    if (!integers) {
        integers = allocate(count, sizeof *integers);
        for (int64_t i = 0; integers && i < count; i++)
            integers[i] = (int32_t)element(&column->values, i);
    }
    column_free(column);
    column->integers = integers;
    column->values = (clamp_array){.dtype = CLAMP_I32, .count = count, .data = integers};
    return integers;
}

void column_name_bad_rows(const struct column *column, int64_t examples)
{
    enum { MOST_NAMED = 20 };
    char rows[MOST_NAMED * sizeof ", 9223372036854775807"];
    size_t length = 0;
    long long count = 0;
    for (int64_t row = 0; row < (column->is_shared ? 1 : examples); row++)
        if (!column_is_finite(column, row) && count++ < MOST_NAMED)
            length += (size_t)snprintf(rows + length, sizeof rows - length, "%s%lld",
                                       length ? ", " : "", (long long)row);
    if (count > 0 && column->is_shared)
        say("%s has NaN or infinity", column->origin);
    else if (count > 0)
        say("%s has NaN or infinity in %lld of its rows. Counting from 0: row %s%s", column->origin,
            count, rows, count > MOST_NAMED ? " and more" : "");
}
