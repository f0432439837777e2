#include "data.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FASHION_MNIST "/usr/share/datasets/fashion-mnist/"

enum { PIXELS = IMAGE_SIDE * IMAGE_SIDE };

static void *allocate(int64_t count, size_t size)
{
    void *memory = calloc((size_t)count + 1, size);
    if (!memory)
        complain("out of memory for %lld values", (long long)count);
    return memory;
}

static float half_to_float(uint16_t bits)
{
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = exponent == 31  ? (fraction ? NAN : INFINITY)
                 : exponent == 0 ? ldexpf((float)fraction, -24)
                                 : ldexpf((float)(1024 + fraction), exponent - 25);
    return bits >> 15 ? -size : size;
}

static double element(const clamp_array *array, int64_t i)
{
    switch (array->dtype) {
    case CLAMP_U8:
        return ((const uint8_t *)array->data)[i];
    case CLAMP_I32:
        return ((const int32_t *)array->data)[i];
    case CLAMP_F16:
        return half_to_float(((const uint16_t *)array->data)[i]);
    default:
        return ((const float *)array->data)[i];
    }
}

/* All elements, which must be whole numbers below `limit`. */
static int32_t *integers_of(const clamp_array *array, const char *path, const char *noun,
                            int64_t limit)
{
    int32_t *integers = allocate(array->count, sizeof *integers);
    for (int64_t i = 0; integers && i < array->count; i++) {
        double value = element(array, i);
        if (!(value >= 0 && value < (double)limit && value == floor(value))) {
            complain(
                "%s: %s %.10g at position %lld is out of range: this model takes whole numbers "
                "from 0 to %lld",
                path, noun, value, (long long)i, (long long)limit - 1);
            free(integers);
            return NULL;
        }
        integers[i] = (int32_t)value;
    }
    return integers;
}

static bool check_images(const clamp_array *images, const char *path)
{
    int64_t count = images->shape.count > 0 ? images->shape.values[0] : 0;
    if (count == 0)
        return complain("%s holds no images", path);
    if (images->count / count != PIXELS)
        return complain("%s has %lld values per image, but this model takes %d x %d.%s", path,
                        (long long)(images->count / count), IMAGE_SIDE, IMAGE_SIDE,
                        images->count == count ? " Is it the labels' file?" : "");
    if (images->dtype == CLAMP_I32)
        return complain("%s holds wide integers, whose range is unknown. Save images as uint8, "
                        "which is divided by 255, or as floats, which stay as they are",
                        path);
    return true;
}

bool dataset_load_images(struct dataset *data, clamp_context *ctx, const char *images,
                         const char *labels, bool test)
{
    if (!images) {
        images = test ? FASHION_MNIST "t10k-images-idx3-ubyte.gz"
                      : FASHION_MNIST "train-images-idx3-ubyte.gz";
        labels = test ? FASHION_MNIST "t10k-labels-idx1-ubyte.gz"
                      : FASHION_MNIST "train-labels-idx1-ubyte.gz";
        if (access(images, F_OK) != 0)
            return complain("%s is missing. Install the package dataset-fashion-mnist, or give "
                            "--images and --labels",
                            images);
    }
    *data = (struct dataset){.ctx = ctx, .length = PIXELS, .images = clamp_array_load(ctx, images)};
    if (!data->images || !check_images(data->images, images))
        return false;
    data->count = data->images->shape.values[0];

    const clamp_array *classes = clamp_array_load(ctx, labels);
    if (classes && classes->count != data->count)
        complain("%s has %lld images, but %s has %lld values. It must hold one class number each",
                 images, (long long)data->count, labels, (long long)classes->count);
    else if (classes)
        data->integers = integers_of(classes, labels, "label", IMAGE_CLASSES);
    clamp_array_free(&classes);
    return data->integers;
}

void dataset_free(struct dataset *data)
{
    clamp_array_free(&data->images);
    free(data->integers);
    free(data->order);
    *data = (struct dataset){0};
}

/* SplitMix64. */
static uint64_t next_random(uint64_t *state)
{
    uint64_t z = *state += 0x9e3779b97f4a7c15u;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9u;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebu;
    return z ^ (z >> 31);
}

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
    state = next_random(&state) ^ (uint64_t)data->order_epoch;
    for (int64_t i = 0; i < data->count; i++) {
        uint64_t other = next_random(&state) % (uint64_t)(i + 1);
        data->order[i] = data->order[other];
        data->order[other] = i;
    }
    return true;
}

static void copy_image(const clamp_array *images, int64_t example, float *pixels)
{
    if (images->dtype == CLAMP_U8) {
        const uint8_t *bytes = (const uint8_t *)images->data + example * PIXELS;
        for (int i = 0; i < PIXELS; i++)
            pixels[i] = (float)bytes[i] / 255;
    } else {
        for (int i = 0; i < PIXELS; i++)
            pixels[i] = (float)element(images, example * PIXELS + i);
    }
}

static int64_t example_at(const struct dataset *data, const struct sampler *sampler, int64_t i)
{
    int64_t place = sampler->position.example + i;
    return sampler->shuffle ? data->order[place] : place;
}

static void upload_images(const struct dataset *data, const struct sampler *sampler,
                          struct batch *batch)
{
    float *pixels = allocate(batch->size * PIXELS, sizeof *pixels);
    int32_t *labels = allocate(batch->size, sizeof *labels);
    if (pixels && labels) {
        for (int64_t i = 0; i < batch->size; i++) {
            copy_image(data->images, example_at(data, sampler, i), pixels + i * PIXELS);
            labels[i] = data->integers[example_at(data, sampler, i)];
        }
        batch->inputs = clamp_tensor_set_name(
            clamp_from_host(data->ctx, CLAMP_F32, CLAMP_DIMS(batch->size, PIXELS), pixels),
            "images");
        batch->targets = clamp_from_host(data->ctx, CLAMP_I32, CLAMP_DIMS(batch->size), labels);
    }
    free(pixels);
    free(labels);
}

bool dataset_next(struct dataset *data, struct sampler *sampler, struct batch *batch)
{
    struct position *position = &sampler->position;
    int64_t left = data->count - position->example;
    *batch = (struct batch){.size = left < sampler->batch ? left : sampler->batch};
    if (sampler->shuffle && !shuffle(data, sampler))
        return false;
    upload_images(data, sampler, batch);

    position->example += batch->size;
    if (position->example == data->count)
        *position = (struct position){.epoch = position->epoch + 1};
    return batch->inputs && clamp_ok(data->ctx);
}
