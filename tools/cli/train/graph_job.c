/* Fitting a graph, its data, its loss and its batch size together. */
#include "job.h"
#include "models/graph.h"

/* In a batch of one, an output for each example has a single element too. */
static bool is_scalar(clamp_dims shape, int64_t rows)
{
    return shape.count == 0 || (rows != 1 && same_when_squeezed(shape, CLAMP_DIMS(1)));
}

static bool fit_output(const struct job *job, struct dataset *data, clamp_dims shape, int64_t rows)
{
    const struct job_flags *flags = job->flags;
    const char *name = clamp_onnx_output_at(job->network.model, 0)->name;
    if (flags->loss == LOSS_IS_OUTPUT)
        return is_scalar(shape, rows) ||
               complain("the first output of %s, %s, is %s for a batch of %lld: not a scalar, and "
                        "so no loss. Give --loss " LOSSES " and an array named " TARGET_NAME
                        ", or export a model that returns its loss first",
                        flags->graph, name, SHAPE_TEXT(shape), (long long)rows);
    if (shape.count == 0 || shape.values[0] != rows)
        return complain("the first output of %s, %s, is %s for a batch of %lld, but --loss needs "
                        "the examples on its first axis.%s",
                        flags->graph, name, SHAPE_TEXT(shape), (long long)rows,
                        shape_product(shape) == 1 ? " If it is the loss, leave --loss out" : "");
    return dataset_fit_target(data, flags->loss, example_shape(shape));
}

/* A file need not declare its output's shape, so a small batch is run to see it. An export from a
 * batch of one may claim to take any size and fail at 2. */
static bool load_data(struct job *job, struct dataset *data, const char *path)
{
    const struct network *network = &job->network;
    if (!dataset_load_for_graph(data, job->ctx, path, network, job->flags->loss != LOSS_IS_OUTPUT))
        return false;
    if (data == &job->test)
        data->class_axis = job->train.class_axis;
    struct batch batch;
    clamp_eval_begin(network->model);
    const int64_t rows = job->flags->batch == 1 || data->count == 1 ? 1 : 2;
    bool ok =
        dataset_copies(data, 0, network->fixed_batch > 0 ? network->fixed_batch : rows, &batch);
    const clamp_tensor *output = ok ? graph_run(network, batch.inputs, NULL) : NULL;
    ok = ok && clamp_ok(job->ctx) && fit_output(job, data, clamp_tensor_shape(output), batch.rows);
    clamp_eval_end(network->model, NULL);
    return ok;
}

/* Padding would enter batch norm's statistics and the gradient, so training takes whole batches. */
static bool fix_batch(struct job *job)
{
    const struct job_flags *flags = job->flags;
    long long each = job->network.fixed_batch, count = job->train.count;
    long long batch = each * clamp_ranks_count(job->ranks);
    bool takes_all = flags->batch > count && count == batch;
    if (flags->batch > 0 && flags->batch != batch && !takes_all)
        return complain(
            "%s takes only batches of %lld%s, not --batch %lld. For any size, " DYNAMIC_EXPORT,
            flags->graph, each, job->ranks ? " on each rank" : "", (long long)flags->batch);
    if (count < batch && (flags->steps != 0 || flags->is_audit || flags->report))
        return complain("%s takes only batches of %lld%s, and %s has %lld examples. For any "
                        "size, " DYNAMIC_EXPORT,
                        flags->graph, each, job->ranks ? " on each rank" : "", flags->data, count);
    if (count % batch != 0 && flags->steps != 0)
        say("%s takes only batches of %lld, so each epoch leaves out the last %lld of its %lld "
            "examples. To use them all, " DYNAMIC_EXPORT,
            flags->graph, each, count % batch, count);
    job->sampler.batch = batch;
    job->sampler.drop_last = count >= batch;
    return true;
}

bool job_open_graph(struct job *job)
{
    const struct job_flags *flags = job->flags;
    return graph_load(&job->network, job->ctx, flags->graph, flags->freeze.values) &&
           load_data(job, &job->train, flags->data) &&
           (!flags->test_data || load_data(job, &job->test, flags->test_data)) &&
           (job->network.fixed_batch == 0 || fix_batch(job));
}
