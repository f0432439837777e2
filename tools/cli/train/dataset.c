#include "dataset.h"

#include "element.h"
#include "image_checks.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#define FASHION_MNIST "/usr/share/datasets/fashion-mnist/"

enum { MAX_TEXT_BYTES = 2000000000 }; /* each takes five in memory */

static void add_to_checksum(struct dataset *data, const void *values, int64_t count, size_t size)
{
    data->checksum = (uint32_t)crc32_z(data->checksum, values, (size_t)count * size);
}

/* Takes all elements, which must be whole numbers below `limit`. */
static void take_integers(struct dataset *data, const clamp_array *array, const char *path,
                          const char *noun, int64_t limit)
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
            return;
        }
        integers[i] = (int32_t)value;
    }
    data->integers = integers;
    if (integers)
        add_to_checksum(data, integers, array->count, sizeof *integers);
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
    name_bad_images(data, images);
    add_to_checksum(data, data->images->data, data->images->count,
                    clamp_dtype_size(data->images->dtype));

    const clamp_array *classes = clamp_array_load(ctx, labels);
    if (classes && classes->count != data->count)
        complain("%s has %lld images, but %s has %lld values. It must hold one class number each",
                 images, (long long)data->count, labels, (long long)classes->count);
    else if (classes)
        take_integers(data, classes, labels, "label", IMAGE_CLASSES);
    clamp_array_free(&classes);
    return data->integers;
}

void dataset_read_image(const struct dataset *data, int64_t example, float pixels[PIXELS])
{
    if (data->images->dtype == CLAMP_U8) {
        const uint8_t *bytes = (const uint8_t *)data->images->data + example * PIXELS;
        for (int i = 0; i < PIXELS; i++)
            pixels[i] = (float)bytes[i] / 255;
    } else {
        for (int i = 0; i < PIXELS; i++)
            pixels[i] = (float)element(data->images, example * PIXELS + i);
    }
}

static bool cut_into_windows(struct dataset *data, const char *path, int64_t tokens,
                             const struct network *network)
{
    if (tokens < 2)
        return complain("%s has %lld tokens, and it takes two to predict one", path,
                        (long long)tokens);
    data->length = network->input_size;
    if (tokens - 1 < data->length)
        data->length = tokens - 1;
    data->stride = data->length;
    data->count = (tokens - 1) / data->length;
    int64_t rest = (tokens - 1) % data->length;
    if (rest > tokens / 100)
        say("the last %lld of the %lld tokens in %s do not fill a window of %lld, and are left out",
            (long long)rest, (long long)tokens, path, (long long)data->length);
    return true;
}

static bool take_rows(struct dataset *data, const char *path, clamp_dims shape,
                      const struct network *network)
{
    data->count = shape.values[0];
    data->stride = shape.values[1];
    data->length = data->stride - 1;
    return (data->count > 0 && data->length > 0 && data->length <= network->positions) ||
           complain("%s has %lld rows of %lld tokens. This model takes rows of 2 to %lld", path,
                    (long long)data->count, (long long)data->stride,
                    (long long)network->positions + 1);
}

/* Tokenizers give one text as a single row, which is a sequence if it is too long to be an example.
 */
static bool has_rows(clamp_dims shape, const struct network *network)
{
    return shape.count == 2 && (shape.values[0] != 1 || shape.values[1] <= network->positions + 1);
}

/* Reads to the end, so a pipe serves too. NULL, with errno, on failure. */
static uint8_t *read_bytes(FILE *file, int64_t *count)
{
    struct stat status;
    bool too_long = fstat(fileno(file), &status) == 0 && status.st_size > MAX_TEXT_BYTES;
    uint8_t *bytes = NULL;
    *count = 0;
    for (size_t room = 1 << 16; !too_long; room *= 2) {
        uint8_t *larger = realloc(bytes, room);
        if (!larger)
            break;
        bytes = larger;
        *count += (int64_t)fread(bytes + *count, 1, room - (size_t)*count, file);
        too_long = *count > MAX_TEXT_BYTES;
        if (ferror(file))
            break;
        if (feof(file) && !too_long)
            return bytes;
    }
    free(bytes);
    if (too_long)
        errno = EFBIG;
    return NULL;
}

/* Any bytes would train, so the likely mistakes are looked for. */
static bool check_is_text(const uint8_t *bytes, int64_t count, const char *path)
{
    if (count >= 2 && (memcmp(bytes, "\xff\xfe", 2) == 0 || memcmp(bytes, "\xfe\xff", 2) == 0))
        say("%s looks like UTF-16, so a character takes two tokens. Save it as UTF-8", path);
    if (count >= 3 && memcmp(bytes, "\x1f\x8b\x08", 3) == 0)
        return complain("%s is gzipped, and --text takes bytes as they are. Unpack it with gunzip",
                        path);
    return count < 6 || memcmp(bytes, "\x93NUMPY", 6) != 0 ||
           complain("%s is a .npy file. Give token ids with --tokens", path);
}

bool dataset_load_text(struct dataset *data, clamp_context *ctx, const char *path,
                       const struct network *network)
{
    *data = (struct dataset){.ctx = ctx};
    clamp_array text = {.dtype = CLAMP_U8};
    FILE *file = fopen(path, "rb");
    uint8_t *bytes = file ? read_bytes(file, &text.count) : NULL;
    if (!bytes && errno == EFBIG)
        complain("%s is past the limit of %d bytes for a text", path, MAX_TEXT_BYTES);
    else if (!bytes)
        complain("cannot read %s: %s", path, strerror(errno));
    if (file)
        fclose(file);
    text.data = bytes;
    if (bytes && check_is_text(bytes, text.count, path) &&
        cut_into_windows(data, path, text.count, network))
        take_integers(data, &text, path, "byte", network->classes);
    free(bytes);
    if (data->integers && network->classes > 256)
        say("--text takes each byte as a token, but this model has %lld tokens. If it has a "
            "tokenizer, give its ids with --tokens",
            (long long)network->classes);
    return data->integers;
}

bool dataset_load_tokens(struct dataset *data, clamp_context *ctx, const char *path,
                         const struct network *network)
{
    *data = (struct dataset){.ctx = ctx};
    const clamp_array *ids = clamp_array_load(ctx, path);
    if (ids && ids->shape.count > 2)
        complain("%s has %lld axes. Tokens take one, or two for [rows, length]", path,
                 (long long)ids->shape.count);
    else if (ids &&
             (has_rows(ids->shape, network) ? take_rows(data, path, ids->shape, network)
                                            : cut_into_windows(data, path, ids->count, network)))
        take_integers(data, ids, path, "token", network->classes);
    clamp_array_free(&ids);
    return data->integers;
}

void dataset_free(struct dataset *data)
{
    clamp_array_free(&data->images);
    free(data->integers);
    free(data->order);
    *data = (struct dataset){0};
}
