/* `clamp inspect`: the tensors of a file, and how they would fare in fp16. */
#include "commands.h"
#include "flags.h"
#include "inspect_graph.h"
#include "shapes.h"
#include "survey.h"

#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* `values` is how many were surveyed: -1 for a type that can only be listed. */
static json_t *describe(const char *name, const char *type, clamp_dims shape, struct survey survey,
                        int64_t values)
{
    double count = values >= 0 ? fmax((double)values, 1) : NAN;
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
        json_array_append_new(tensors, describe(path, clamp_dtype_name(array->dtype), array->shape,
                                                survey_of(array), array->count));
    clamp_array_free(&array);
}

static void describe_weights(json_t *tensors, clamp_context *ctx, const char *path)
{
    clamp_weights *file = clamp_weights_open(ctx, path);
    const clamp_weights_entry *entry;
    for (int i = 0; clamp_ok(ctx) && (entry = clamp_weights_at(file, i)); i++) {
        const clamp_array *array = entry->readable ? clamp_weights_array(file, entry->name) : NULL;
        json_array_append_new(tensors, describe(entry->name, entry->stored_type, entry->shape,
                                                survey_of(array), array ? array->count : -1));
        clamp_array_free(&array);
    }
    clamp_weights_close(&file);
}

static void describe_state(json_t *tensors, const clamp_tensor *tensor, bool is_parameter)
{
    json_t *row =
        describe(clamp_tensor_name(tensor), clamp_dtype_name(clamp_tensor_dtype(tensor)),
                 clamp_tensor_shape(tensor), survey_of_tensor(tensor), clamp_tensor_count(tensor));
    json_object_set_new(row, "kind", json_string(is_parameter ? "parameter" : "buffer"));
    json_object_set_new(row, "frozen", json_boolean(is_parameter && !clamp_requires_grad(tensor)));
    json_array_append_new(tensors, row);
}

/* Gives the graph's own description; NULL on failure. */
static json_t *describe_onnx(json_t *tensors, clamp_context *ctx, const char *path)
{
    clamp_model *model = clamp_onnx_load(ctx, path, CLAMP_ONNX_OPTS(.allow_unsupported = 1));
    const clamp_tensor *tensor;
    for (int i = 0; (tensor = clamp_model_parameter_at(model, i)); i++)
        describe_state(tensors, tensor, true);
    for (int i = 0; (tensor = clamp_model_buffer_at(model, i)); i++)
        describe_state(tensors, tensor, false);
    return model ? describe_graph(model) : NULL;
}

enum file_kind { NAMED_ARRAYS, ONE_ARRAY, GRAPH };

/* ONNX has no magic, but protobuf writes its field 1 first: the format's version. */
static enum file_kind kind_of_file(const char *path)
{
    unsigned char head[9] = {0};
    int file = open(path, O_RDONLY | O_NONBLOCK); /* a pipe must not block */
    ssize_t length = file >= 0 ? pread(file, head, sizeof head, 0) : 0;
    if (file >= 0)
        close(file);
    if (length < 4 || memcmp(head + 4, "\0\0\0\0{", 5) == 0 || memcmp(head, "PK", 2) == 0)
        return NAMED_ARRAYS;
    if (memcmp(head, "\x93NUM", 4) == 0 || memcmp(head, "\x1f\x8b", 2) == 0 ||
        (head[0] == 0 && head[1] == 0))
        return ONE_ARRAY;
    const char *suffix = strrchr(path, '.');
    return (head[0] == 0x08 && memcmp(head + 4, "\0\0\0\0", 4) != 0) ||
                   (suffix && strcmp(suffix, ".onnx") == 0)
               ? GRAPH
               : NAMED_ARRAYS;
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
    const char *kind = json_string_value(json_object_get(tensor, "kind"));
    if (json_is_true(json_object_get(tensor, "frozen")))
        printf("  (frozen)");
    else if (kind && strcmp(kind, "buffer") == 0)
        printf("  (buffer)");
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
        {"the file", "FILE", "safetensors, .npz, .npy, IDX or ONNX", .text = &path},
        DEVICE_FLAG(&device),
        JSON_FLAG(&json),
        {0},
    };
    int status;
    if (!parse_flags("inspect", flags, argc, argv, &status))
        return status;

    clamp_context *ctx = open_context(device, 0, false);
    json_t *tensors = json_array();
    json_t *graph = NULL;
    enum file_kind kind = kind_of_file(path);
    if (kind == GRAPH)
        graph = describe_onnx(tensors, ctx, path);
    else
        (kind == ONE_ARRAY ? describe_array : describe_weights)(tensors, ctx, path);
    if (!json && clamp_ok(ctx)) {
        printf("%-7s %-22s %11s %11s %11s %11s  %s\n", "type", "shape", "min", "max", "fp16: inf",
               "fp16: 0", "name");
        for (size_t i = 0; i < json_array_size(tensors); i++)
            print_tensor(json_array_get(tensors, i));
        if (graph)
            print_graph(graph);
    }
    return finish(&ctx, json_pack("{so so*}", "tensors", tensors, "graph", graph), json);
}
