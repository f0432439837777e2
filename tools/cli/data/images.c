/* Images or rows of features with their classes, and the sizes that they give mlp and cnn. */
#include "element.h"
#include "image_checks.h"

#include <stdlib.h>
#include <unistd.h>

#define FASHION_MNIST "/usr/share/datasets/fashion-mnist/"

enum { MOST_LAST_CHANNELS = 4 };

static bool take_files(struct dataset *data, struct image_files files, bool test)
{
    if (files.named)
        return dataset_take_named(data, files.named, true) && check_images(data->inputs);
    if (!files.images) {
        files.images = test ? FASHION_MNIST "t10k-images-idx3-ubyte.gz"
                            : FASHION_MNIST "train-images-idx3-ubyte.gz";
        files.labels = test ? FASHION_MNIST "t10k-labels-idx1-ubyte.gz"
                            : FASHION_MNIST "train-labels-idx1-ubyte.gz";
        if (access(files.images, F_OK) != 0)
            return complain("%s is missing. Install the package dataset-fashion-mnist, or give "
                            "--images and --labels",
                            files.images);
    }
    return column_take(data->inputs, clamp_array_load(data->ctx, files.images), files.images,
                       NULL) &&
           check_images(data->inputs) &&
           column_take(&data->target, clamp_array_load(data->ctx, files.labels), files.labels,
                       NULL);
}

static bool has_class_rows(const struct dataset *data)
{
    clamp_dims shape = data->target.values.shape;
    return shape.count == 2 && shape.values[0] == data->count && shape.values[1] > 1;
}

bool dataset_load_images(struct dataset *data, clamp_context *ctx, struct image_files files,
                         bool test)
{
    if (!dataset_init(data, ctx, 1))
        return false;
    struct column *images = data->inputs, *labels = &data->target;
    images->name = "images";
    if (!take_files(data, files, test))
        return false;
    data->count = images->values.shape.values[0];
    images->divide_by_255 = images->values.dtype == CLAMP_U8;
    column_set_tensor(images, CLAMP_F32, CLAMP_DIMS(images->values.count / data->count));
    column_name_bad_rows(images, data->count);
    dataset_add_to_checksum(data, images);

    if (labels->values.count == data->count)
        labels->values.shape = (clamp_dims){1, &data->count};
    return labels->values.count == data->count || has_class_rows(data) ||
           complain("%s has %lld images, but %s has %lld values. It must hold one class number or "
                    "one one-hot row for each",
                    images->origin, (long long)data->count, labels->origin,
                    (long long)labels->values.count);
}

static bool has_mnist_shape(const struct column *images)
{
    clamp_dims shape = example_shape(images->values.shape);
    return same_when_squeezed(shape, CLAMP_DIMS(MNIST_SIDE, MNIST_SIDE)) ||
           same_when_squeezed(shape, CLAMP_DIMS((int64_t)MNIST_SIDE * MNIST_SIDE));
}

static bool find_image_shape(const struct column *images, struct image_shape *image)
{
    clamp_dims shape = example_shape(images->values.shape);
    const int64_t *size = shape.values, side = llround(sqrt((double)images->size));
    if (has_mnist_shape(images) || (shape.count == 1 && side * side == images->size))
        *image = (struct image_shape){1, side, side};
    else if (shape.count == 2)
        *image = (struct image_shape){1, size[0], size[1]};
    else if (shape.count != 3)
        return complain("%s has the shape %s, but cnn takes [N, height, width], with any channels "
                        "before or after those two. Reshape it, or use --model mlp",
                        images->origin, SHAPE_TEXT(images->values.shape));
    else if (size[2] <= MOST_LAST_CHANNELS && size[2] < size[0] && size[2] != size[1])
        *image = (struct image_shape){size[2], size[0], size[1], .channels_last = true};
    else
        *image = (struct image_shape){size[0], size[1], size[2]};
    if (!has_mnist_shape(images))
        say("taking %s as images of height %lld and width %lld, in %lld channel%s", images->origin,
            (long long)image->height, (long long)image->width, (long long)image->channels,
            image->channels == 1 ? "" : "s");
    return true;
}

/* A label that is none is left for dataset_fit_target to name. */
static int64_t count_classes(const struct dataset *data)
{
    const clamp_array *labels = &data->target.values;
    if (has_class_rows(data))
        return labels->shape.values[1];
    double highest = 1;
    for (int64_t i = 0; i < labels->count; i++)
        highest = fmax(highest, element(labels, i));
    return (int64_t)fmin(highest + 1, MAX_CLASSES);
}

/* One stray label, such as 255 for "unknown", makes a class of every number below it. */
static void name_unused_classes(const struct dataset *data, int64_t classes)
{
    bool *seen = has_class_rows(data) || classes <= MNIST_CLASSES ? NULL : allocate(classes, 1);
    int64_t used = 0;
    for (int64_t i = 0; seen && i < data->count; i++) {
        double label = element(&data->target.values, i);
        if (label >= 0 && label < (double)classes && !seen[(int64_t)label]) {
            seen[(int64_t)label] = true;
            used++;
        }
    }
    if (seen && 2 * used < classes)
        say("the highest label gives the model %lld classes, but %s uses only %lld of them. Number "
            "the classes from 0",
            (long long)classes, data->target.origin, (long long)used);
    free(seen);
}

bool size_model_for(struct model_spec *spec, const struct dataset *train,
                    const struct dataset *test, bool from_named)
{
    const struct column *images = train->inputs;
    spec->image = (struct image_shape){1, 1, images->size};
    if ((spec->kind == MODEL_CNN && !find_image_shape(images, &spec->image)) ||
        (test->count > 0 && !compare_images(train, test)))
        return false;

    spec->classes = has_class_rows(train) ? 0 : stored_classes(train->ctx, *spec);
    if (spec->classes > 0)
        return true;
    spec->classes = count_classes(train);
    if (!has_class_rows(train) && test->count > 0 && count_classes(test) > spec->classes)
        spec->classes = count_classes(test);
    name_unused_classes(train, spec->classes);

    /* So that a part of an MNIST set gives the same model as the whole. */
    if (!from_named && !has_class_rows(train) && has_mnist_shape(images) &&
        spec->classes < MNIST_CLASSES)
        spec->classes = MNIST_CLASSES;
    return true;
}
