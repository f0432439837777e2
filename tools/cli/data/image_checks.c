#include "image_checks.h"

#include "element.h"
#include "median.h"

#include <math.h>

enum { SAMPLED_IMAGES = 512 };

/* Of the wider range. Standardising images of 0 to 1 moves an end by more. */
#define SCALE_TOLERANCE 0.3

bool check_images(const struct column *column)
{
    const clamp_array *images = &column->values;
    const char *path = column->origin;
    if (images->shape.count == 0 || images->count == 0)
        return complain("%s holds no images", path);
    if (images->shape.count == 1)
        return complain("%s has one axis, but this model takes a row or an image for each example. "
                        "Is it the labels' file?",
                        path);
    if (images->dtype == CLAMP_I32)
        return complain("%s holds wide integers, whose range is unknown. Save images as uint8, "
                        "which is divided by 255, or as floats, which stay as they are",
                        path);
    if (images->dtype == CLAMP_U8 && holds_only_bits(images))
        say("%s holds only 0 and 1, which are divided by 255 like any bytes. To keep them as they "
            "are, save them as floats",
            path);
    return true;
}

struct range {
    double low, high;
};

/* The medians of the images' lowest and highest pixels, which a few wild images do not move. NaN if
 * no image has a finite pixel. */
static struct range typical_range(const struct dataset *data)
{
    double lows[SAMPLED_IMAGES], highs[SAMPLED_IMAGES];
    int64_t samples = data->count < SAMPLED_IMAGES ? data->count : SAMPLED_IMAGES;
    int count = 0;
    for (int64_t i = 0; i < samples; i++) {
        lows[count] = INFINITY, highs[count] = -INFINITY;
        for (int64_t k = 0; k < data->inputs->size; k++) {
            double pixel = column_value(data->inputs, i * data->count / samples, k);
            lows[count] = fmin(lows[count], pixel);
            highs[count] = fmax(highs[count], pixel);
        }
        count += isfinite(highs[count] - lows[count]) != 0;
    }
    return count ? (struct range){median(lows, count), median(highs, count)}
                 : (struct range){NAN, NAN};
}

static const char *origin_of(const struct dataset *data)
{
    return data->inputs->divide_by_255 ? "uint8, divided by 255" : "floats, taken as they are";
}

/* Flat rows fit any image of their size. */
static bool are_alike(const struct column *a, const struct column *b)
{
    clamp_dims first = example_shape(a->values.shape), second = example_shape(b->values.shape);
    return a->size == b->size &&
           (same_when_squeezed(first, second) || same_when_squeezed(first, CLAMP_DIMS(a->size)) ||
            same_when_squeezed(second, CLAMP_DIMS(b->size)));
}

bool compare_images(const struct dataset *train, const struct dataset *test)
{
    if (!are_alike(train->inputs, test->inputs))
        return complain("the training and test images differ in shape: %s is %s, and %s is %s",
                        train->inputs->origin, SHAPE_TEXT(train->inputs->values.shape),
                        test->inputs->origin, SHAPE_TEXT(test->inputs->values.shape));
    struct range a = typical_range(train), b = typical_range(test);
    double tolerance = SCALE_TOLERANCE * fmax(a.high - a.low, b.high - b.low);
    if (fabs(a.low - b.low) > tolerance || fabs(a.high - b.high) > tolerance)
        say("the training and test images are on different scales, so the test figures will "
            "mislead: a typical training image spans %.3g to %.3g (%s), and a test image %.3g to "
            "%.3g (%s). Prepare both in the same way",
            a.low, a.high, origin_of(train), b.low, b.high, origin_of(test));
    return true;
}
