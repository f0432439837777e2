/* The sizes that a graph's inputs may have. PyTorch's exporter unrolls loops, takes branches and
 * works out kernels for the sizes that it sees, and may still declare those sizes free. */
#include "onnx/torch.h"

#include "io/stored.h"
#include "onnx/value.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define EXPORT_AGAIN "Export it with the sizes that it will get"

/* The ranges read: {s27: VR[0, 10], s53: VR[4, int_oo]} */
static void read_range(const struct graph *graph, const char *symbol, int64_t *least, int64_t *most)
{
    const char *ranges = or_empty(
        METADATA(graph->file.model->graph, "pkg.torch.export.ExportedProgram.range_constraints"));
    struct text key = {0};
    text_add(&key, " %.100s: VR[", symbol);
    const char *at = strstr(ranges, key.chars);
    key.chars[0] = '{';
    at = at ? at : strstr(ranges, key.chars);
    if (!at)
        return;
    char *end;
    const int64_t low = strtoll(at + key.length, &end, 10);
    const int64_t high = *end == ',' ? strtoll(end + 1, NULL, 10) : 0;
    *least = low > 2 || low == high ? low : 0; /* tracing takes any size to be 2 or more */
    *most = high > 0 ? high : INT64_MAX;
}

void port_read_shape(const struct graph *graph, struct port *port, const Onnx__Shape *shape)
{
    port->shape.rank = (int)shape->n_sizes;
    for (int axis = 0; axis < port->shape.rank; axis++) {
        const Onnx__Size *size = shape->sizes[axis];
        int64_t least = 0, most = INT64_MAX;
        if (size->has_fixed && size->fixed >= 0)
            least = most = size->fixed;
        else if (size->symbol)
            read_range(graph, size->symbol, &least, &most);
        port->least[axis] = least;
        port->most[axis] = most;
        port->shape.dims[axis] = least == most ? least : -1;
    }
}

static bool has_declared_shape(const struct graph *graph, const struct port *input,
                               struct shape shape)
{
    const clamp_dims wanted = input->public.shape;
    bool fits = wanted.count < 0 || wanted.count == shape.rank;
    const bool has_rank = fits;
    for (int axis = 0; axis < wanted.count && fits; axis++)
        fits = wanted.values[axis] < 0 || wanted.values[axis] == shape.dims[axis];
    if (fits)
        return true;
    struct text text = {0};
    text_add_dims(&text, wanted);
    return fail(graph->ctx, CLAMP_ERROR_ARGUMENT,
                "the input \"%.200s\" is %s, but %s takes %s, where -1 is any size%s",
                input->public.name, SHAPE_TEXT(shape), graph->file.source.path, text.chars,
                has_rank ? ". An export fixes sizes unless told not to, and always those "
                           "that a loop unrolls. " TORCH_EXPORT_ADVICE
                         : "");
}

bool port_takes(const struct graph *graph, const struct port *input, struct shape shape)
{
    if (!has_declared_shape(graph, input, shape))
        return false;
    for (int axis = 0; axis < input->shape.rank; axis++) {
        const bool is_short = shape.dims[axis] < input->least[axis];
        if (is_short || shape.dims[axis] > input->most[axis])
            return fail(graph->ctx, CLAMP_ERROR_ARGUMENT,
                        "the input \"%.200s\" is %s, but %s was traced for at %s %lld along axis "
                        "%d. " EXPORT_AGAIN,
                        input->public.name, SHAPE_TEXT(shape), graph->file.source.path,
                        is_short ? "least" : "most",
                        (long long)(is_short ? input->least : input->most)[axis], axis);
    }
    return true;
}

/* ---- The conditions that clamp_torch.export writes, as [text, tree] ---- */

static double size_at(const struct graph *graph, json_int_t input, json_int_t axis)
{
    if (input < 0 || input >= graph->info.input_count)
        return NAN;
    const struct shape shape = graph->inputs[input].slot->value->shape;
    return axis >= 0 && axis < shape.rank ? (double)shape.dims[axis] : NAN;
}

static double combine(const char *operation, double a, double b)
{
    const struct {
        const char *operation;
        double result;
    } results[] = {
        {"+", a + b},         {"*", a * b},        {"/", a / b},
        {"//", floor(a / b)}, {"**", pow(a, b)},   {"%", a - b * floor(a / b)},
        {"max", fmax(a, b)},  {"min", fmin(a, b)}, {"==", a == b},
        {"!=", a != b},
    };
    for (size_t i = 0; i < COUNT_OF(results); i++)
        if (strcmp(operation, results[i].operation) == 0)
            return results[i].result;
    return NAN;
}

/* A tree is a number, ["size", input, axis], or [operation, trees...]. The parser bounds its depth.
 */
static double evaluate(const struct graph *graph, const json_t *tree)
{
    if (!json_is_array(tree))
        return json_number_value(tree);
    const char *operation = or_empty(json_string_value(json_array_get(tree, 0)));
    if (strcmp(operation, "size") == 0)
        return size_at(graph, json_integer_value(json_array_get(tree, 1)),
                       json_integer_value(json_array_get(tree, 2)));
    double value = evaluate(graph, json_array_get(tree, 1));
    for (size_t i = 2; i < json_array_size(tree); i++)
        value = combine(operation, value, evaluate(graph, json_array_get(tree, i)));
    return strcmp(operation, "floor") == 0  ? floor(value)
           : strcmp(operation, "ceil") == 0 ? ceil(value)
                                            : value;
}

bool graph_conditions_hold(const struct graph *graph)
{
    for (size_t i = 0; i < json_array_size(graph->conditions); i++) {
        const json_t *condition = json_array_get(graph->conditions, i);
        if (evaluate(graph, json_array_get(condition, 1)) == 1)
            continue;
        struct text shapes = {0};
        for (const struct port *in = graph->inputs; in < graph->inputs + graph->info.input_count;
             in++)
            text_add(&shapes, "%s%.200s is %s", shapes.length ? ", " : "", in->public.name,
                     SHAPE_TEXT(in->slot->value->shape));
        return fail(graph->ctx, CLAMP_ERROR_ARGUMENT,
                    "%s was traced for sizes where %.300s, but %s. " EXPORT_AGAIN,
                    graph->file.source.path,
                    or_empty(json_string_value(json_array_get(condition, 0))), shapes.chars);
    }
    return true;
}
