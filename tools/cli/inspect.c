/* `clamp inspect`: the tensors of a file, and how they would fare in fp16. */
#include "commands.h"
#include "element.h"
#include "flags.h"
#include "shapes.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Rounding to nearest even gives infinity from the first, and zero up to the second. */
#define FP16_OVERFLOWS_AT 65520.0
#define FP16_VANISHES_AT 0x1p-25

struct survey {
    double min, max; /* of the finite values; NaN if there are none */
    int64_t nans, infinities, overflows, flushes;
};

static struct survey survey_of(const clamp_array *array)
{
    struct survey survey = {NAN, NAN};
    for (int64_t i = 0; array && i < array->count; i++) {
        double value = element(array, i), size = fabs(value);
        if (isfinite(value)) {
            survey.min = value >= survey.min ? survey.min : value;
            survey.max = value <= survey.max ? survey.max : value;
            survey.overflows += size >= FP16_OVERFLOWS_AT;
            survey.flushes += size > 0 && size <= FP16_VANISHES_AT;
        } else {
            survey.nans += isnan(value) != 0;
            survey.infinities += !isnan(value);
        }
    }
    return survey;
}

/* `array` is NULL for a type that can only be listed. */
static json_t *describe(const char *name, const char *type, clamp_dims shape,
                        const clamp_array *array)
{
    struct survey survey = survey_of(array);
    double count = array ? fmax((double)array->count, 1) : NAN;
    return json_pack("{so ss so so so sI sI so so}", "name", json_text(name), "dtype", type,
                     "shape", shape_json(shape), "min", json_figure(survey.min), "max",
                     json_figure(survey.max), "nans", (json_int_t)survey.nans, "infinities",
                     (json_int_t)survey.infinities, "fp16_overflow",
                     json_figure((double)survey.overflows / count), "fp16_flushed",
                     json_figure((double)survey.flushes / count));
}

static void describe_array(json_t *tensors, clamp_context *ctx, const char *path)
{
    const clamp_array *array = clamp_array_load(ctx, path);
    if (array)
        json_array_append_new(tensors,
                              describe(path, clamp_dtype_name(array->dtype), array->shape, array));
    clamp_array_free(&array);
}

static void describe_weights(json_t *tensors, clamp_context *ctx, const char *path)
{
    clamp_weights *file = clamp_weights_open(ctx, path);
    const clamp_weights_entry *entry;
    for (int i = 0; clamp_ok(ctx) && (entry = clamp_weights_at(file, i)); i++) {
        const clamp_array *array = entry->readable ? clamp_weights_array(file, entry->name) : NULL;
        json_array_append_new(tensors,
                              describe(entry->name, entry->stored_type, entry->shape, array));
        clamp_array_free(&array);
    }
    clamp_weights_close(&file);
}

/* Whether it starts as a .npy, gzip or IDX file does, and not as safetensors. */
static bool is_array_file(const char *path)
{
    unsigned char head[9] = {0};
    int file = open(path, O_RDONLY | O_NONBLOCK); /* a pipe must not block */
    ssize_t length = file >= 0 ? pread(file, head, sizeof head, 0) : 0;
    if (file >= 0)
        close(file);
    bool is_safetensors = memcmp(head + 4, "\0\0\0\0{", 5) == 0;
    return length >= 4 && !is_safetensors &&
           (memcmp(head, "\x93NUM", 4) == 0 || memcmp(head, "\x1f\x8b", 2) == 0 ||
            (head[0] == 0 && head[1] == 0));
}

static void print_figure(const json_t *tensor, const char *key, bool share)
{
    const json_t *value = json_object_get(tensor, key);
    if (json_is_null(value))
        printf(" %11s", "-");
    else if (share)
        printf(" %10.3g%%", 100 * json_number_value(value));
    else
        printf(" %11.4g", json_number_value(value));
}

static void print_tensor(const json_t *tensor)
{
    char *shape = json_dumps(json_object_get(tensor, "shape"), 0);
    printf("%-7s %-22s", json_string_value(json_object_get(tensor, "dtype")), shape ? shape : "");
    free(shape);
    print_figure(tensor, "min", false);
    print_figure(tensor, "max", false);
    print_figure(tensor, "fp16_overflow", true);
    print_figure(tensor, "fp16_flushed", true);
    printf("  ");
    print_plainly(json_string_value(json_object_get(tensor, "name")));
    json_int_t nans = json_integer_value(json_object_get(tensor, "nans"));
    json_int_t infinities = json_integer_value(json_object_get(tensor, "infinities"));
    if (nans || infinities)
        printf("  (%lld NaN, %lld infinite)", nans, infinities);
    putchar('\n');
}

int command_inspect(int argc, char **argv)
{
    const char *path = NULL, *device = NULL;
    bool json = false;
    const struct flag flags[] = {
        {"the file", "FILE", "safetensors, .npz, .npy or IDX", .text = &path},
        DEVICE_FLAG(&device),
        JSON_FLAG(&json),
        {0},
    };
    int status;
    if (!parse_flags("inspect", flags, argc, argv, &status))
        return status;

    clamp_context *ctx = open_context(device, 0, false);
    json_t *tensors = json_array();
    (is_array_file(path) ? describe_array : describe_weights)(tensors, ctx, path);
    if (!json && clamp_ok(ctx)) {
        printf("%-7s %-22s %11s %11s %11s %11s  %s\n", "type", "shape", "min", "max", "fp16: inf",
               "fp16: 0", "name");
        for (size_t i = 0; i < json_array_size(tensors); i++)
            print_tensor(json_array_get(tensors, i));
    }
    return finish(&ctx, json_pack("{so}", "tensors", tensors), json);
}
