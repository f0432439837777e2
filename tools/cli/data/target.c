#include "target.h"

#include "element.h"

#include <stdlib.h>

/* Of the sum of a row of probabilities, which may have been stored in 16 bits. */
#define SUM_TOLERANCE 0.01

/* An array seen as a row of classes for each label, whose elements are `step` apart. */
struct class_rows {
    const clamp_array *values;
    int64_t classes, step, count;
};

static struct class_rows class_rows(const clamp_array *values, clamp_dims example, int class_axis)
{
    int64_t classes = example.values[class_axis == 1 ? 0 : example.count - 1];
    return (struct class_rows){values, classes,
                               class_axis == 1 ? shape_product(example) / classes : 1,
                               values->count / classes};
}

static double class_value(struct class_rows rows, int64_t row, int64_t index)
{
    return element(rows.values,
                   (row / rows.step * rows.classes + index) * rows.step + row % rows.step);
}

/* The first of the highest; -1 if the row has a NaN. */
static int64_t highest_class(struct class_rows rows, int64_t row)
{
    int64_t best = 0;
    double highest = -INFINITY;
    for (int64_t i = 0; i < rows.classes; i++) {
        double value = class_value(rows, row, i);
        if (isnan(value))
            return -1;
        if (value > highest)
            highest = value, best = i;
    }
    return best;
}

/* NaN passes here and below: its rows are named, and training skips them. */
static bool sums_to_one(struct class_rows rows)
{
    for (int64_t row = 0; row < rows.count; row++) {
        double sum = 0;
        for (int64_t i = 0; i < rows.classes; i++)
            sum += class_value(rows, row, i);
        if (fabs(sum - 1) > SUM_TOLERANCE)
            return false;
    }
    return true;
}

static bool check_probabilities(const struct column *target)
{
    for (int64_t i = 0; i < target->values.count; i++) {
        double value = element(&target->values, i);
        if (value < 0 || value > 1)
            return complain("%s has %.10g at position %lld, but this loss takes a target of the "
                            "output's shape as probabilities, from 0 to 1",
                            target->origin, value, (long long)i);
    }
    return true;
}

static clamp_dims label_shape(clamp_dims output, int class_axis)
{
    return (clamp_dims){output.count - 1, output.values + (class_axis == 1)};
}

/* One-hot rows become labels. */
static bool fit_probabilities(struct dataset *data, clamp_dims output)
{
    struct column *target = &data->target;
    if (!check_probabilities(target))
        return false;
    bool normalised = sums_to_one(class_rows(&target->values, output, data->class_axis));
    if (!normalised && sums_to_one(class_rows(&target->values, output, -data->class_axis))) {
        data->class_axis = -data->class_axis;
        normalised = true;
    }
    if (!normalised)
        say("%s is taken as probabilities, but they do not sum to 1 for every label",
            target->origin);
    if (!normalised || !holds_only_bits(&target->values))
        return column_set_tensor(target, CLAMP_F32, output);

    struct class_rows rows = class_rows(&target->values, output, data->class_axis);
    int32_t *labels = allocate(rows.count, sizeof *labels);
    for (int64_t row = 0; labels && row < rows.count; row++)
        labels[row] = (int32_t)highest_class(rows, row);
    return labels && column_set_integers(target, labels, rows.count) &&
           column_set_tensor(target, CLAMP_I32, label_shape(output, data->class_axis));
}

static bool fit_labels(struct dataset *data, clamp_dims output)
{
    struct column *target = &data->target;
    int64_t classes = class_rows(&target->values, output, data->class_axis).classes;
    if (!column_check_integers(target, "label", 0, (double)classes - 1, IGNORED_LABEL) ||
        !column_set_integers(target, NULL, target->values.count))
        return false;
    int64_t ignored = 0;
    for (int64_t i = 0; i < target->values.count; i++)
        ignored += target->integers[i] == IGNORED_LABEL;
    data->has_ignored_labels = ignored > 0;
    return (ignored < target->values.count || complain("%s has only the label %d, which is ignored",
                                                       target->origin, IGNORED_LABEL)) &&
           column_set_tensor(target, CLAMP_I32, label_shape(output, data->class_axis));
}

static bool refuse_shape(const struct column *target, clamp_dims output, const char *wanted)
{
    return complain("%s has %s for each example, and the model's output has %s. %s", target->origin,
                    SHAPE_TEXT(example_shape(target->values.shape)), SHAPE_TEXT(output), wanted);
}

/* One class would give a loss of 0, whatever the weights. */
static bool has_labels_for(const struct column *target, clamp_dims output, int class_axis)
{
    return class_rows(&target->values, output, class_axis).classes > 1 &&
           same_when_squeezed(example_shape(target->values.shape), label_shape(output, class_axis));
}

static bool fit_classes(struct dataset *data, clamp_dims output)
{
    struct column *target = &data->target;
    data->has_accuracy = true;
    if (output.count == 0 || shape_product(output) < 2)
        return refuse_shape(
            target, output,
            "Cross-entropy needs two classes or more: for one logit, use --loss bce");
    if (has_labels_for(target, output, data->class_axis)) {
        if (output.count > 1 && data->class_axis == 1 && has_labels_for(target, output, -1))
            say("%s fits classes on the output's axis 1 and on its last axis. Taking axis 1, as "
                "PyTorch does",
                target->origin);
        return fit_labels(data, output);
    }
    if (has_labels_for(target, output, -data->class_axis)) {
        data->class_axis = -data->class_axis;
        return fit_labels(data, output);
    }
    if (!same_when_squeezed(example_shape(target->values.shape), output))
        return refuse_shape(target, output,
                            "Cross-entropy takes labels in that shape without its first or last "
                            "axis, or one-hot rows or probabilities in all of it");
    if (output.count > 2 && output.values[0] == 1)
        return refuse_shape(target, output, "That is one class: use --loss bce");
    if (class_rows(&target->values, output, data->class_axis).classes == 1)
        data->class_axis = -data->class_axis;
    return fit_probabilities(data, output);
}

static bool fit_values(struct column *target, enum loss_kind loss, clamp_dims output)
{
    if (!same_when_squeezed(example_shape(target->values.shape), output))
        return refuse_shape(target, output, "This loss takes a target of the output's shape");
    return (loss != LOSS_BCE || check_probabilities(target)) &&
           column_set_tensor(target, CLAMP_F32, output);
}

bool dataset_fit_target(struct dataset *data, enum loss_kind loss, clamp_dims output)
{
    struct column *target = &data->target;
    if (!(loss == LOSS_CROSS_ENTROPY ? fit_classes(data, output)
                                     : fit_values(target, loss, output)))
        return false;
    column_name_bad_rows(target, data->count);
    dataset_add_to_checksum(data, target);
    return true;
}

clamp_tensor *target_loss(const struct dataset *data, enum loss_kind loss, clamp_tensor *output,
                          clamp_tensor *targets)
{
    /* A squeeze takes the axis of the examples from a batch of one. */
    if ((loss == LOSS_MSE || loss == LOSS_BCE) &&
        clamp_tensor_shape(output).count < clamp_tensor_shape(targets).count &&
        same_when_squeezed(clamp_tensor_shape(output), clamp_tensor_shape(targets)))
        output = clamp_reshape(output, clamp_tensor_shape(targets));
    switch (loss) {
    case LOSS_MSE:
        return clamp_mse_loss(output, targets, NULL);
    case LOSS_BCE:
        return clamp_binary_cross_entropy_with_logits(output, targets, NULL);
    case LOSS_CROSS_ENTROPY:
        return clamp_cross_entropy(output, targets,
                                   CLAMP_CROSS_ENTROPY_OPTS(.class_axis = data->class_axis,
                                                            .ignore_index = IGNORED_LABEL));
    default:
        return output;
    }
}

struct score score_logits(const struct dataset *data, int64_t first, const clamp_tensor *logits)
{
    const struct column *target = &data->target;
    struct score score = {0};
    int64_t count = clamp_tensor_count(logits);
    float *floats = allocate(count, sizeof *floats);
    if (floats && clamp_tensor_read(logits, CLAMP_F32, floats, count)) {
        const clamp_array values = {.dtype = CLAMP_F32, .count = count, .data = floats};
        clamp_dims shape = clamp_tensor_shape(logits), example = example_shape(shape);
        struct class_rows rows = class_rows(&values, example, data->class_axis);
        struct class_rows wanted = rows;
        wanted.values = &target->values;
        int64_t before = first * (rows.count / shape.values[0]);
        for (int64_t row = 0; row < rows.count; row++) {
            int64_t label = target->integers ? target->integers[before + row]
                                             : highest_class(wanted, before + row);
            score.labels += label >= 0;
            score.right += label >= 0 && highest_class(rows, row) == label;
        }
    }
    free(floats);
    return score;
}
