#include "job.h"

#include "models/graph.h"
#include "outputs.h"
#include "signals.h"
#include "world.h"

enum { MOST_AUDITED = 256 };

static bool open_gpt(struct job *job, struct model_spec spec)
{
    const struct job_flags *flags = job->flags;
    return network_build(&job->network, job->ctx, spec) &&
           (flags->text ? dataset_load_text(&job->train, job->ctx, flags->text, &job->network)
                        : dataset_load_tokens(&job->train, job->ctx, flags->tokens, &job->network));
}

static bool open_classifier(struct job *job, struct model_spec spec)
{
    const struct job_flags *flags = job->flags;
    const struct image_files train = {flags->data, flags->images, flags->labels},
                             test = {flags->test_data, flags->test_images, flags->test_labels};
    bool has_test = test.named || test.images || (!train.named && !train.images);
    return dataset_load_images(&job->train, job->ctx, train, false) &&
           (!has_test || dataset_load_images(&job->test, job->ctx, test, true)) &&
           size_model_for(&spec, &job->train, &job->test, train.named) && clamp_ok(job->ctx) &&
           dataset_fit_target(&job->train, flags->loss, CLAMP_DIMS(spec.classes)) &&
           (!has_test || dataset_fit_target(&job->test, flags->loss, CLAMP_DIMS(spec.classes))) &&
           network_build(&job->network, job->ctx, spec);
}

static bool open_model(struct job *job)
{
    const struct job_flags *flags = job->flags;
    if (flags->graph)
        return job_open_graph(job);
    const struct model_spec spec = {flags->model, flags->resume ? flags->resume : flags->init,
                                    .freeze = flags->freeze.values};
    return (spec.kind == MODEL_GPT ? open_gpt : open_classifier)(job, spec);
}

/* A small file that is only audited is one batch, to be taken as it is. */
static void choose_batch(struct job *job)
{
    const struct job_flags *flags = job->flags;
    struct sampler *sampler = &job->sampler;
    bool only_audits =
        flags->is_audit && flags->data && flags->steps == 0 && !flags->resume && !flags->save;
    if (sampler->batch <= 0)
        sampler->batch = only_audits && job->train.count <= MOST_AUDITED
                             ? job->train.count
                             : job->network.default_batch;
    int64_t audited = job->network.fixed_batch > 0 ? job->network.fixed_batch : sampler->batch;
    if (only_audits && audited >= job->train.count)
        sampler->shuffle = false;
    else if (only_audits)
        say("the audit takes %lld of the %lld examples in %s", (long long)audited,
            (long long)job->train.count, flags->data);
}

static bool check_outputs(const struct job_flags *flags)
{
    const char *const outputs[] = {flags->save, flags->report, flags->save_policy};
    for (size_t i = 0; i < COUNT_OF(outputs); i++)
        if (outputs[i] && world_is_root() && !check_can_save(outputs[i]))
            return false;
    return true;
}

static bool check_same_data(const struct job *job)
{
    const struct sampler *sampler = &job->sampler;
    const uint64_t numbers[] = {(uint64_t)job->train.count,
                                (uint64_t)job->test.count,
                                job->train.checksum,
                                job->test.checksum,
                                (uint64_t)sampler->batch,
                                sampler->shuffle,
                                sampler->seed};
    return world_check_same(job->ranks, numbers, COUNT_OF(numbers),
                            "their data, their batch or its order");
}

bool job_open(struct job *job, const struct job_flags *flags)
{
    *job = (struct job){.flags = flags};
    bool watching = watch_stop_signals();
    job->ctx = world_open(flags->device, (uint64_t)flags->seed, flags->verbose, &job->ranks);
    if (!watching || !check_outputs(flags))
        return false;
    job->report = world_is_root() ? report_for(job) : NULL;
    job->sampler = (struct sampler){
        .batch = flags->batch,
        .shuffle = !flags->no_shuffle,
        .seed = (uint64_t)flags->seed,
        .ranks = job->ranks,
    };
    if (!clamp_ok(job->ctx) || !open_model(job))
        return false;
    if (flags->init && !flags->resume)
        clamp_model_load(job->network.model, flags->init, NULL);
    choose_batch(job);
    return check_same_data(job) && clamp_ok(job->ctx);
}

int job_finish(struct job *job, json_t *result)
{
    network_free(&job->network);
    dataset_free(&job->train);
    dataset_free(&job->test);
    world_share_failure(job->ctx, job->ranks);
    return finish(&job->ctx, result, job->flags->json);
}

clamp_tensor *job_output(const struct job *job, const struct batch *batch)
{
    if (!job->flags->graph)
        return job->network.forward(&job->network, batch->inputs[0]);
    clamp_tensor *output = graph_run(&job->network, batch->inputs, NULL);
    bool has_padding = batch->rows > batch->size && job->flags->loss != LOSS_IS_OUTPUT;
    return has_padding ? clamp_slice(output, 0, 0, batch->size, 1) : output;
}

clamp_tensor *job_batch_loss(const struct job *job, const struct batch *batch)
{
    return target_loss(&job->train, job->flags->loss, job_output(job, batch), batch->targets);
}

clamp_tensor *job_loss(void *user)
{
    const struct job *job = user;
    return job_batch_loss(job, &job->batch);
}
