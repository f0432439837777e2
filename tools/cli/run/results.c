#include "results.h"

#include "element.h"
#include "models/graph.h"
#include "survey.h"

#include <stdlib.h>

#define ONE_BATCH "Give a --batch that takes all of the examples"

/* The one axis that grows in proportion to the batch, if there is one. */
static bool find_growing_axis(struct result *result, clamp_dims shape, int64_t rows,
                              clamp_dims other, int64_t other_rows)
{
    bool is_regular = shape.count == other.count;
    for (int axis = 0; is_regular && axis < shape.count; axis++) {
        if (shape.values[axis] == other.values[axis])
            continue;
        is_regular = result->axis < 0 && shape.values[axis] % rows == 0 &&
                     shape.values[axis] / rows * other_rows == other.values[axis];
        result->axis = axis;
        result->per_example = shape.values[axis] / rows;
    }
    return is_regular ||
           complain("the output %s is %s for %lld examples and %s for %lld, so batches of it "
                    "cannot be joined. " ONE_BATCH,
                    result->name, SHAPE_TEXT(shape), (long long)rows, SHAPE_TEXT(other),
                    (long long)other_rows);
}

/* Whether the first example's result is far from that of its last copy in `other`. */
static bool depends_on_its_batch(const struct result *result, clamp_tensor *output,
                                 clamp_tensor *other)
{
    static const double MORE_THAN_ROUNDING = 0.05;
    clamp_tensor *own = clamp_slice(output, result->axis, 0, result->per_example, 1);
    clamp_tensor *copy = clamp_slice(other, result->axis, -result->per_example, INT64_MAX, 1);
    return clamp_tensor_item(clamp_norm(clamp_sub(own, copy), 2, CLAMP_ALL_AXES, false)) >
           MORE_THAN_ROUNDING * clamp_tensor_item(clamp_norm(own, 2, CLAMP_ALL_AXES, false));
}

static bool start_result(const struct results *results, struct result *result,
                         const struct batch *batch, clamp_tensor *output, clamp_tensor *other,
                         int64_t other_rows)
{
    clamp_dims shape = clamp_tensor_shape(output);
    clamp_dtype dtype = clamp_tensor_dtype(output);
    if (other &&
        !find_growing_axis(result, shape, batch->rows, clamp_tensor_shape(other), other_rows))
        return false;
    if (other && result->axis >= 0 && is_float(dtype) &&
        depends_on_its_batch(result, output, other))
        say("the output %s is random, or depends on the other examples of its batch. If the data's "
            "first axis is time, as without batch_first, batches cut the sequences: give a --batch "
            "that takes all of it",
            result->name);
    for (int axis = 0; !other && result->axis < 0 && axis < shape.count; axis++)
        if (shape.values[axis] == batch->rows)
            result->axis = axis;
    result->kind = result->axis >= 0                              ? JOINED
                   : is_float(dtype) && shape_product(shape) == 1 ? AVERAGED
                                                                  : STACKED;

    int64_t dims[1 + CLAMP_MAX_RANK] = {results->batches};
    for (int axis = 0; axis < shape.count; axis++)
        dims[1 + axis] =
            axis == result->axis ? results->examples * result->per_example : shape.values[axis];
    clamp_dims all = {1 + shape.count, dims};
    bool has_new_axis = result->kind == STACKED && results->batches > 1;
    if (result->kind != JOINED && results->batches > 1)
        say("the output %s has no axis of examples, so the file has %s", result->name,
            has_new_axis ? "that of each batch, along a new first axis"
                         : "its mean over the batches, weighted by their examples");
    clamp_context *ctx = clamp_tensor_context(output);
    result->all = clamp_keep(clamp_zeros(ctx, is_float(dtype) ? CLAMP_F32 : dtype,
                                         has_new_axis ? all : example_shape(all)));
    if (!clamp_ok(ctx))
        say("all of the output %s must fit in one tensor on the device. Split the data",
            result->name);
    return clamp_ok(ctx);
}

bool results_start(struct results *results, const clamp_model *model, const struct batch *batch,
                   clamp_tensor *const *outputs, clamp_tensor *const *others, int64_t other_rows)
{
    int count = clamp_onnx_describe(model)->output_count;
    results->items = allocate(count, sizeof *results->items);
    for (int i = 0; results->items && i < count; i++) {
        struct result *result = &results->items[results->count++];
        *result =
            (struct result){clamp_onnx_output_at(model, i)->name, .axis = -1, .per_example = 1};
        if (!start_result(results, result, batch, outputs[i], others ? others[i] : NULL,
                          other_rows))
            return false;
    }
    return results->items;
}

void results_free(struct results *results)
{
    for (int i = 0; i < results->count; i++)
        clamp_release(&results->items[i].all);
    free(results->items);
}

bool results_have_means(const struct results *results)
{
    for (int i = 0; i < results->count; i++)
        if (results->items[i].kind == AVERAGED)
            return true;
    return false;
}

/* A squeeze takes the axis of the examples from a batch of one. */
static bool put(const struct result *result, clamp_tensor *place, clamp_tensor *part)
{
    clamp_dims shape = clamp_tensor_shape(place);
    if (!same_when_squeezed(shape, clamp_tensor_shape(part)))
        return complain("the output %s is %s for a later batch, which does not fit its place of "
                        "%s. " ONE_BATCH,
                        result->name, SHAPE_TEXT(clamp_tensor_shape(part)), SHAPE_TEXT(shape));
    return clamp_tensor_assign(place, clamp_reshape(part, shape));
}

static bool add_result(const struct results *results, struct result *result,
                       const struct batch *batch, clamp_tensor *output, const clamp_tensor *padding)
{
    if (result->kind == AVERAGED) {
        double value = clamp_tensor_item(output);
        if (padding)
            value = mean_without_padding(batch, value, clamp_tensor_item(padding));
        result->mean += (double)batch->size / (double)results->examples * value;
        return clamp_tensor_write(result->all, CLAMP_F32, &(float){(float)result->mean}, 1);
    }
    if (result->kind == STACKED)
        return put(result,
                   results->batches > 1
                       ? clamp_slice(result->all, 0, results->done, results->done + 1, 1)
                       : result->all,
                   output);
    int64_t first = batch->first * result->per_example, length = batch->size * result->per_example;
    return put(result, clamp_slice(result->all, result->axis, first, first + length, 1),
               batch->rows > batch->size ? clamp_slice(output, result->axis, 0, length, 1)
                                         : output);
}

bool results_add(struct results *results, const struct batch *batch, clamp_tensor *const *outputs,
                 clamp_tensor *const *padding)
{
    for (int i = 0; i < results->count; i++)
        if (!add_result(results, &results->items[i], batch, outputs[i],
                        padding ? padding[i] : NULL))
            return false;
    results->done++;
    return true;
}

static json_t *describe(const struct result *result)
{
    struct survey survey = survey_of_tensor(result->all);
    if (survey.nans + survey.infinities > 0)
        say("the output %s has %lld NaN and %lld infinite values", result->name,
            (long long)survey.nans, (long long)survey.infinities);
    return json_pack("{so so sI sI}", "name", json_text(result->name), "shape",
                     shape_json(clamp_tensor_shape(result->all)), "nans", (json_int_t)survey.nans,
                     "infinities", (json_int_t)survey.infinities);
}

json_t *results_save(const struct results *results, clamp_context *ctx, const char *path)
{
    json_t *list = json_array();
    clamp_named_tensor *tensors = allocate(results->count, sizeof *tensors);
    for (int i = 0; tensors && i < results->count; i++) {
        tensors[i] = (clamp_named_tensor){results->items[i].name, results->items[i].all};
        json_array_append_new(list, describe(&results->items[i]));
    }
    if (tensors && clamp_weights_save(ctx, path, tensors, results->count, NULL))
        for (int i = 0; i < results->count; i++)
            say("wrote %s %s to %s", tensors[i].name,
                SHAPE_TEXT(clamp_tensor_shape(tensors[i].tensor)), path);
    free(tensors);
    return list;
}
