/* The arrays for a graph's inputs. */
#include "dataset.h"
#include "element.h"
#include "models/graph.h"

static bool check_shape(const struct column *column, const clamp_onnx_value *input)
{
    clamp_dims have = column->values.shape, want = input->shape;
    bool fits = have.count == want.count;
    for (int axis = !column->is_shared; fits && axis < want.count; axis++)
        fits = want.values[axis] < 0 || want.values[axis] == have.values[axis];
    if (fits || want.count < 0 || (want.count == 0 && column->values.count == 1))
        return true;
    return complain("%s has the shape %s, but the graph's input %s is %s%s", column->origin,
                    SHAPE_TEXT(have), input->name, SHAPE_TEXT(want),
                    column->is_shared ? ", with no axis of examples: every batch gets all of it"
                                      : ", where the first axis is that of the examples");
}

/* Integers serve as floats, and floats as integers if they are whole. */
static bool check_values(const struct column *column, const clamp_onnx_value *input)
{
    if (is_float(input->dtype)) {
        if (column->values.dtype == CLAMP_U8 && !holds_only_bits(&column->values))
            say("%s holds bytes, which are taken as they are, not divided by 255", column->origin);
        return true;
    }
    if (input->dtype == CLAMP_I32)
        return !is_float(column->values.dtype) ||
               column_check_integers(column, "the value", INT32_MIN, INT32_MAX, NAN);
    return column_check_integers(column, "the value", 0,
                                 strcmp(input->stored_type, "bool") == 0 ? 1 : UINT8_MAX, NAN);
}

static bool fit_input(struct column *column, const struct network *network,
                      const clamp_onnx_value *input)
{
    clamp_dims shape = column->values.shape;
    column->is_shared =
        !graph_input_has_examples(network, input) || (input->shape.count < 0 && shape.count == 0);
    if (!check_shape(column, input) || !check_values(column, input))
        return false;
    return column_set_tensor(column, is_float(input->dtype) ? CLAMP_F32 : input->dtype,
                             !column->is_shared        ? example_shape(shape)
                             : input->shape.count == 0 ? input->shape
                                                       : shape);
}

/* *first is the column that gave the count, or NULL. */
static bool count_examples(struct dataset *data, const struct column *column,
                           const struct column **first)
{
    clamp_dims shape = column->values.shape;
    if (column->is_shared)
        return true;
    if (shape.count == 0 || shape.values[0] == 0)
        return complain("%s has the shape %s, and so no examples", column->origin,
                        SHAPE_TEXT(shape));
    if (*first && shape.values[0] != data->count)
        return complain("%s has %lld examples, but %s has %lld. They are each array's first axis",
                        (*first)->origin, (long long)data->count, column->origin,
                        (long long)shape.values[0]);
    *first = *first ? *first : column;
    data->count = shape.values[0];
    return true;
}

bool dataset_load_for_graph(struct dataset *data, clamp_context *ctx, const char *path,
                            const struct network *network, bool wants_target)
{
    if (!dataset_init(data, ctx, clamp_onnx_describe(network->model)->input_count))
        return false;
    for (int i = 0; i < data->input_count; i++)
        data->inputs[i].name = clamp_onnx_input_at(network->model, i)->name;
    data->target.name = TARGET_NAME;
    if (!dataset_take_named(data, path, wants_target))
        return false;

    const struct column *first = NULL;
    data->count = 1;
    for (int i = 0; i < data->input_count; i++) {
        struct column *column = &data->inputs[i];
        if (!fit_input(column, network, clamp_onnx_input_at(network->model, i)) ||
            !count_examples(data, column, &first))
            return false;
        column_name_bad_rows(column, data->count);
        dataset_add_to_checksum(data, column);
    }
    return !wants_target || count_examples(data, &data->target, &first);
}
