/* The public calls: a graph as a model, and its inputs and outputs. */
#include "nn/model.h"
#include "onnx/graph.h"

#include "core/listing.h"
#include "io/stored.h"

#include <clamp/ops/elementwise.h>
#include <clamp/ops/shape.h>

#include <math.h>
#include <string.h>

static bool check_supported(const struct graph *graph)
{
    return !graph->unsupported ||
           refuse(&graph->file.source, "has ops that libclamp does not support: %s",
                  graph->unsupported);
}

static void prepare(struct graph *graph, const clamp_onnx_opts *opts)
{
    graph_assign_roles(graph);
    graph_assign_stages(graph);
    graph_fold_constants(graph);
    if (!clamp_ok(graph->ctx))
        return;
    graph_fuse(graph);
    graph_check_support(graph);
    graph_plan_lifetimes(graph);
    if (clamp_ok(graph->ctx) && (opts->allow_unsupported || check_supported(graph)))
        graph_fill_model(graph, opts->freeze);
}

clamp_model *clamp_onnx_load(clamp_context *ctx, const char *path, const clamp_onnx_opts *given)
{
    clamp_onnx_opts opts = {CLAMP_ONNX_DEFAULTS};
    if (!options_read(ctx, "clamp_onnx_load", &opts, given) || !autograd_state(ctx))
        return NULL;
    clamp_model *model = clamp_model_new(ctx);
    struct graph *graph = model ? graph_read(ctx, path) : NULL;
    if (graph) {
        graph->model = model;
        model->graph = graph;
        prepare(graph, &opts);
        model->untrainable = graph->info.untrainable;
    }
    if (!clamp_ok(ctx))
        clamp_model_free(&model);
    return model;
}

/* ---- Inputs ---- */

static struct value *convert_exactly(const struct port *input, struct value *given)
{
    const int type = input->slot->type;
    given = value_on_host(given);
    struct value *converted = value_cast(given, type);
    for (struct cursor c = cursor_over(given, converted); c.left > 0; cursor_next(&c))
        if (host_get_double(given, c.at[0]) != host_get_double(converted, c.at[1]))
            fail(given->ctx, CLAMP_ERROR_ARGUMENT, "the input \"%.200s\" holds %.10g, but is %s",
                 input->public.name, host_get_double(given, c.at[0]), input->public.stored_type);
    return value_of_tensor(type, value_tensor(converted));
}

static struct value *input_value(const struct port *input, clamp_tensor *tensor)
{
    const int type = input->slot->type;
    const bool is_float = dtype_is_float(tensor->dtype);
    if (onnx_is_float(type))
        return value_of_tensor(type, is_float ? tensor : clamp_cast(tensor, CLAMP_F32));
    if (!is_float && (type == ONNX_INT64 || type == ONNX_INT32))
        return value_of_tensor(type,
                               tensor->dtype == CLAMP_I32 ? tensor : tensor_as(tensor, CLAMP_I32));
    if (tensor->dtype == CLAMP_U8 && type == ONNX_BOOL)
        return value_of_tensor(type, clamp_compare_scalar(tensor, CLAMP_NE, 0));
    return convert_exactly(
        input, value_of_tensor(is_float ? ONNX_FLOAT : ONNX_INT64, tensor_alias(tensor)));
}

static const char *input_names(const struct graph *graph, struct listing *names)
{
    for (int i = 0; i < graph->info.input_count; i++)
        listing_add(names, "%.200s", graph->inputs[i].public.name);
    return names->count > 0 ? listing_finish(names) : "none";
}

static bool bind_inputs(struct graph *graph, const clamp_named_tensor *inputs, int count)
{
    clamp_context *ctx = graph->ctx;
    struct listing names = {0};
    if (count != graph->info.input_count || (count > 0 && !inputs))
        return fail(ctx, CLAMP_ERROR_ARGUMENT, "%s got %d inputs, but takes these: %s",
                    graph->file.source.path, inputs ? count : 0, input_names(graph, &names));
    for (int i = 0; i < count && clamp_ok(ctx); i++) {
        int at = inputs[i].name ? 0 : i;
        while (inputs[i].name && at < count &&
               strcmp(graph->inputs[at].public.name, inputs[i].name) != 0)
            at++;
        if (at == count)
            return fail(ctx, CLAMP_ERROR_ARGUMENT, "%s has no input \"%.200s\". It takes these: %s",
                        graph->file.source.path, inputs[i].name, input_names(graph, &names));
        const struct port *input = &graph->inputs[at];
        if (input->slot->value)
            return fail(ctx, CLAMP_ERROR_ARGUMENT, "the input \"%.200s\" is given twice",
                        input->public.name);
        if (tensor_check(ctx, inputs[i].tensor, input->public.name) &&
            port_takes(graph, input, inputs[i].tensor->shape))
            slot_set(input->slot, input_value(input, (clamp_tensor *)inputs[i].tensor));
    }
    return clamp_ok(ctx) && graph_conditions_hold(graph);
}

/* A handle of the caller's own. What the graph keeps for later runs must not be written to. */
static clamp_tensor *output_tensor(const struct slot *slot)
{
    clamp_tensor *tensor = value_tensor(slot->value);
    if (slot->stage < PER_RUN || value_is_on_host(slot->value))
        return tensor_clone(tensor, tensor->dtype);
    return clamp_reshape(tensor, shape_dims(&tensor->shape));
}

clamp_tensor *clamp_onnx_run(clamp_model *model, const clamp_named_tensor *inputs, int input_count,
                             clamp_tensor **outputs)
{
    clamp_context *ctx = model                       ? model->ctx
                         : inputs && input_count > 0 ? clamp_tensor_context(inputs[0].tensor)
                                                     : NULL;
    struct graph *graph = model ? model->graph : NULL;
    if (!graph) {
        fail(ctx, CLAMP_ERROR_ARGUMENT, "clamp_onnx_run needs a model from clamp_onnx_load");
        return tensor_placeholder(ctx);
    }
    struct scope_mark mark = scope_mark(ctx);
    if (clamp_ok(ctx) && check_supported(graph) && bind_inputs(graph, inputs, input_count))
        graph_run(graph);
    scope_unwind(ctx, mark);

    clamp_tensor *first;
    clamp_tensor **results = outputs ? outputs : &first;
    for (int i = 0; i == 0 || (outputs && i < graph->info.output_count); i++)
        results[i] =
            clamp_ok(ctx) ? output_tensor(graph->outputs[i].slot) : tensor_placeholder(ctx);
    graph_end_run(graph);
    return results[0];
}

/* ---- Describing ---- */

const clamp_onnx_info *clamp_onnx_describe(const clamp_model *model)
{
    return model && model->graph ? &model->graph->info : NULL;
}

const clamp_onnx_value *clamp_onnx_input_at(const clamp_model *model, int index)
{
    const clamp_onnx_info *info = clamp_onnx_describe(model);
    return info && index >= 0 && index < info->input_count ? &model->graph->inputs[index].public
                                                           : NULL;
}

const clamp_onnx_value *clamp_onnx_output_at(const clamp_model *model, int index)
{
    const clamp_onnx_info *info = clamp_onnx_describe(model);
    return info && index >= 0 && index < info->output_count ? &model->graph->outputs[index].public
                                                            : NULL;
}

const clamp_onnx_op *clamp_onnx_op_at(const clamp_model *model, int index)
{
    return clamp_onnx_describe(model) && index >= 0 && index < model->graph->op_type_count
               ? &model->graph->op_counts[index]
               : NULL;
}
