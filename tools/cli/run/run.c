/* `clamp run`: a graph's outputs for a data set. */
#include "commands.h"
#include "models/graph.h"
#include "results.h"
#include "train/outputs.h"

#include <stdio.h>
#include <stdlib.h>

struct inference {
    const char *model, *path, *output, *init, *policy;
    int precision;
    clamp_context *ctx;
    struct network network;
    struct dataset data;
    struct sampler sampler;
    struct results results;
    clamp_tensor **outputs, **others; /* of a batch, and of one to compare it with */
};

static bool prepare(struct inference *run)
{
    struct network *network = &run->network;
    if (!check_can_save(run->output) || !graph_load(network, run->ctx, run->model, NULL) ||
        !dataset_load_for_graph(&run->data, run->ctx, run->path, network, false) ||
        (run->init && !clamp_model_load(network->model, run->init, NULL)) ||
        (run->policy && !clamp_policy_load(run->ctx, run->policy)) ||
        !clamp_model_set_precision(network->model, run->precision, CLAMP_O1))
        return false;

    struct sampler *sampler = &run->sampler;
    sampler->pad_to = network->fixed_batch;
    if (sampler->batch > 0 && sampler->pad_to > 0 && sampler->batch != sampler->pad_to)
        say("%s takes only batches of %lld, so --batch is not used", run->model,
            (long long)sampler->pad_to);
    if (sampler->batch == 0 || sampler->pad_to > 0)
        sampler->batch = network->default_batch;
    run->results = (struct results){.examples = run->data.count,
                                    .batches = batches_until(&run->data, sampler, 1)};
    int count = clamp_onnx_describe(network->model)->output_count;
    run->outputs = allocate(count, sizeof(clamp_tensor *));
    run->others = allocate(count, sizeof(clamp_tensor *));
    return run->outputs && run->others;
}

static bool run_graph(struct inference *run, const struct batch *batch, clamp_tensor **outputs)
{
    graph_run(&run->network, batch->inputs, outputs);
    return clamp_ok(run->ctx);
}

/* A batch of another size shows which axis of each output is that of the examples. */
static bool start_results(struct inference *run, const struct batch *first)
{
    struct batch other = {0};
    bool compares = run->network.fixed_batch == 0 && run->results.batches > 1;
    return (!compares || (dataset_copies(&run->data, 0, first->rows == 2 ? 3 : 2, &other) &&
                          run_graph(run, &other, run->others))) &&
           results_start(&run->results, run->network.model, first, run->outputs,
                         compares ? run->others : NULL, other.rows);
}

static bool run_next_batch(struct inference *run)
{
    struct batch batch, padding;
    if (!dataset_next(&run->data, &run->sampler, &batch) || !run_graph(run, &batch, run->outputs) ||
        (batch.first == 0 && !start_results(run, &batch)))
        return false;
    bool needs_padding = batch.rows > batch.size && results_have_means(&run->results);
    return (!needs_padding || (dataset_padding_of(&run->data, &batch, &padding) &&
                               run_graph(run, &padding, run->others))) &&
           results_add(&run->results, &batch, run->outputs, needs_padding ? run->others : NULL);
}

/* Gives the result for --json. */
static json_t *run_all(struct inference *run)
{
    const char *device = clamp_context_device(run->ctx)->name;
    const struct results *results = &run->results;
    say("running in %s on %s", clamp_dtype_name(run->precision), device);
    while (results->done < results->batches) {
        clamp_eval_begin(run->network.model);
        bool ok = run_next_batch(run);
        clamp_eval_end(run->network.model, NULL);
        if (!ok)
            return NULL;
        char line[64];
        snprintf(line, sizeof line, "batch %lld/%lld", (long long)results->done,
                 (long long)results->batches);
        if (is_terminal())
            show_status(line);
    }
    json_t *outputs = results_save(results, run->ctx, run->output);
    return json_pack("{so ss sI sI so sI}", "device", json_text(device), "precision",
                     clamp_dtype_name(run->precision), "examples", (json_int_t)results->examples,
                     "batches", (json_int_t)results->batches, "outputs", outputs, "peak_bytes",
                     (json_int_t)clamp_context_counters(run->ctx)->peak_bytes);
}

int command_run(int argc, char **argv)
{
    enum { OUTPUT, FILES = 5 }; /* the flags that name files come first */
    struct inference run = {.precision = CLAMP_F16};
    const char *device = NULL;
    bool json = false;
    /* clang-format off */
    const struct flag flags[] = {
        {"--output", "FILE", "write each of the graph's outputs here, as safetensors", .text = &run.output},
        {"--model", "FILE.onnx", "the graph", .text = &run.model},
        {"--data", "FILE", ".npz or safetensors: an array for each input", .text = &run.path},
        {"--init", "FILE", "use these weights, such as a checkpoint's", .text = &run.init},
        {"--policy", "FILE", "load rules for ops and sites, such as pins", .text = &run.policy},
        {"--precision", PRECISIONS, "default fp16", .choice = &run.precision},
        {"--batch", "N", "examples at a time (default 32)", .count = &run.sampler.batch, .least = 1},
        DEVICE_FLAG(&device),
        JSON_FLAG(&json),
        {0},
    };
    /* clang-format on */
    int status;
    if (!parse_flags("run", flags, argc, argv, &status))
        return status;
    if (!run.model || !run.path || !run.output)
        return wrong_usage("run", "%s is missing",
                           !run.model  ? "--model"
                           : !run.path ? "--data"
                                       : "--output");
    if (choice_position(ALL_MODELS, run.model) >= 0)
        return wrong_usage("run", "--model must be an ONNX file. To evaluate a reference model, "
                                  "use `clamp train --steps 0`");
    for (int i = OUTPUT + 1; i < FILES; i++)
        if (!check_files_differ("run", &flags[OUTPUT], &flags[i], &status))
            return status;

    run.ctx = open_context(device, 0, false);
    json_t *result = clamp_ok(run.ctx) && prepare(&run) ? run_all(&run) : NULL;
    results_free(&run.results);
    dataset_free(&run.data);
    network_free(&run.network);
    free(run.outputs);
    free(run.others);
    return finish(&run.ctx, result, json);
}
