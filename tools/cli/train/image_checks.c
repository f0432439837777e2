#include "image_checks.h"

#include "element.h"
#include "median.h"

#include <math.h>
#include <stdio.h>

enum { SAMPLED_IMAGES = 512 };

/* Of the wider range. Standardising images of 0 to 1 moves an end by more. */
#define SCALE_TOLERANCE 0.3

/* A file of booleans is read as such bytes too. */
static bool holds_only_bits(const clamp_array *images)
{
    for (int64_t i = 0; i < images->count; i++)
        if (element(images, i) > 1)
            return false;
    return true;
}

/* Axes of one element, such as a channel's, do not count. */
static bool is_square_or_flat(clamp_dims shape)
{
    for (int axis = 1; axis < shape.count; axis++)
        if (shape.values[axis] != 1 && shape.values[axis] != IMAGE_SIDE &&
            shape.values[axis] != PIXELS)
            return false;
    return true;
}

static bool refuse_shape(clamp_dims shape, const char *path)
{
    char text[256] = "";
    for (size_t axis = 0, at = 0; axis < (size_t)shape.count && at < sizeof text; axis++)
        at += (size_t)snprintf(text + at, sizeof text - at, "%s%lld", axis ? ", " : "",
                               (long long)shape.values[axis]);
    return complain(
        "%s has the shape [%s], but this model takes images of %d x %d, or flat rows of %d", path,
        text, IMAGE_SIDE, IMAGE_SIDE, PIXELS);
}

bool check_images(const clamp_array *images, const char *path)
{
    int64_t count = images->shape.count > 0 ? images->shape.values[0] : 0;
    if (count == 0)
        return complain("%s holds no images", path);
    if (images->count / count != PIXELS)
        return complain("%s has %lld values per image, but this model takes %d x %d.%s", path,
                        (long long)(images->count / count), IMAGE_SIDE, IMAGE_SIDE,
                        images->count == count ? " Is it the labels' file?" : "");
    if (!is_square_or_flat(images->shape))
        return refuse_shape(images->shape, path);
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
        float pixels[PIXELS];
        dataset_read_image(data, i * data->count / samples, pixels);
        lows[count] = INFINITY, highs[count] = -INFINITY;
        for (int k = 0; k < PIXELS; k++) {
            lows[count] = fmin(lows[count], pixels[k]);
            highs[count] = fmax(highs[count], pixels[k]);
        }
        count += isfinite(highs[count] - lows[count]) != 0;
    }
    return count ? (struct range){median(lows, count), median(highs, count)}
                 : (struct range){NAN, NAN};
}

static const char *origin_of(const struct dataset *data)
{
    return data->images->dtype == CLAMP_U8 ? "uint8, divided by 255" : "floats, taken as they are";
}

void compare_image_scales(const struct dataset *train, const struct dataset *test)
{
    struct range a = typical_range(train), b = typical_range(test);
    double tolerance = SCALE_TOLERANCE * fmax(a.high - a.low, b.high - b.low);
    if (fabs(a.low - b.low) > tolerance || fabs(a.high - b.high) > tolerance)
        say("the training and test images are on different scales, so the test figures will "
            "mislead: a typical training image spans %.3g to %.3g (%s), and a test image %.3g to "
            "%.3g (%s). Prepare both in the same way",
            a.low, a.high, origin_of(train), b.low, b.high, origin_of(test));
}

void name_bad_images(const struct dataset *data, const char *path)
{
    enum { MOST_NAMED = 20 };
    char rows[MOST_NAMED * sizeof ", 9223372036854775807"];
    size_t length = 0;
    long long count = 0;
    for (int64_t row = 0; row < data->count && data->images->dtype != CLAMP_U8; row++) {
        float pixels[PIXELS];
        dataset_read_image(data, row, pixels);
        bool finite = true;
        for (int i = 0; i < PIXELS; i++)
            finite &= isfinite(pixels[i]) != 0;
        if (!finite && count++ < MOST_NAMED)
            length += (size_t)snprintf(rows + length, sizeof rows - length, "%s%lld",
                                       length ? ", " : "", (long long)row);
    }
    if (count > 0)
        say("%s has NaN or infinity in %lld of its rows. Counting from 0: row %s%s", path, count,
            rows, count > MOST_NAMED ? " and more" : "");
}
