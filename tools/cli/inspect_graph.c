#include "inspect_graph.h"

#include "shapes.h"

#include <stdio.h>

static json_t *text_or_null(const char *text)
{
    return text ? json_text(text) : json_null();
}

static json_t *describe_values(const clamp_model *model,
                               const clamp_onnx_value *(*value_at)(const clamp_model *, int))
{
    json_t *values = json_array();
    const clamp_onnx_value *value;
    for (int i = 0; (value = value_at(model, i)); i++)
        json_array_append_new(values, json_pack("{so so so}", "name", json_text(value->name),
                                                "dtype", json_text(value->stored_type), "shape",
                                                shape_json(value->shape)));
    return values;
}

json_t *describe_graph(const clamp_model *model)
{
    const clamp_onnx_info *info = clamp_onnx_describe(model);
    json_t *ops = json_array();
    const clamp_onnx_op *op;
    for (int i = 0; (op = clamp_onnx_op_at(model, i)); i++)
        json_array_append_new(ops, json_pack("{so sI so}", "type", json_text(op->type), "count",
                                             (json_int_t)op->count, "unsupported",
                                             text_or_null(op->unsupported)));
    /* clang-format off */
    return json_pack("{so sI sI so so so so}",
        "producer", json_text(info->producer),
        "opset", (json_int_t)info->opset,
        "nodes", (json_int_t)info->node_count,
        "inputs", describe_values(model, clamp_onnx_input_at),
        "outputs", describe_values(model, clamp_onnx_output_at),
        "ops", ops,
        "untrainable", text_or_null(info->untrainable));
    /* clang-format on */
}

/* Prints nothing if the field is null. */
static void print_field(const char *before, const json_t *object, const char *key,
                        const char *after)
{
    const char *text = json_string_value(json_object_get(object, key));
    if (!text)
        return;
    fputs(before, stdout);
    print_plainly(text);
    fputs(after, stdout);
}

static void print_values(const char *label, const json_t *values)
{
    for (size_t i = 0; i < json_array_size(values); i++) {
        const json_t *value = json_array_get(values, i), *shape = json_object_get(value, "shape");
        print_field(label, value, "name", ": ");
        print_field("", value, "dtype", json_is_null(shape) ? ", of any shape" : " [");
        for (size_t axis = 0; axis < json_array_size(shape); axis++) {
            const json_t *size = json_array_get(shape, axis);
            printf(json_is_null(size) ? "%s?" : "%s%lld", axis ? ", " : "",
                   json_integer_value(size));
        }
        puts(json_is_null(shape) ? "" : "]");
    }
}

void print_graph(const json_t *graph)
{
    const json_t *ops = json_object_get(graph, "ops");
    print_field("\nproducer  ", graph, "producer", "\n");
    printf("opset     %lld\n", json_integer_value(json_object_get(graph, "opset")));
    print_values("input     ", json_object_get(graph, "inputs"));
    print_values("output    ", json_object_get(graph, "outputs"));
    printf("nodes     %lld", json_integer_value(json_object_get(graph, "nodes")));
    for (size_t i = 0; i < json_array_size(ops); i++) {
        print_field(i ? ", " : ": ", json_array_get(ops, i), "type", " ");
        printf("%lld", json_integer_value(json_object_get(json_array_get(ops, i), "count")));
    }
    putchar('\n');
    for (size_t i = 0; i < json_array_size(ops); i++) {
        const json_t *op = json_array_get(ops, i);
        if (!json_is_null(json_object_get(op, "unsupported")))
            print_field("\nIt cannot be run, as ", op, "type", " is unsupported: ");
        print_field("", op, "unsupported", "\n");
    }
    print_field("\nIt cannot be trained: ", graph, "untrainable", "\n");
}
