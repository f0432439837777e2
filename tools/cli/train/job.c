#include "job.h"

#include "image_checks.h"
#include "outputs.h"
#include "signals.h"
#include "world.h"

static bool load_data(struct job *job)
{
    const struct job_flags *flags = job->flags;
    if (flags->text)
        return dataset_load_text(&job->train, job->ctx, flags->text, &job->network);
    if (flags->tokens)
        return dataset_load_tokens(&job->train, job->ctx, flags->tokens, &job->network);
    if (!dataset_load_images(&job->train, job->ctx, flags->images, flags->labels, false))
        return false;
    if (flags->images && !flags->test_images)
        return true;
    if (!dataset_load_images(&job->test, job->ctx, flags->test_images, flags->test_labels, true))
        return false;
    compare_image_scales(&job->train, &job->test);
    return true;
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
    const struct model_spec spec = {flags->model, flags->resume ? flags->resume : flags->init};
    if (!clamp_ok(job->ctx) || !network_build(&job->network, job->ctx, spec) || !load_data(job))
        return false;
    if (flags->init && !flags->resume)
        clamp_model_load(job->network.model, flags->init, NULL);
    job->sampler = (struct sampler){
        .batch = flags->batch > 0 ? flags->batch : job->network.default_batch,
        .shuffle = !flags->no_shuffle,
        .seed = (uint64_t)flags->seed,
        .ranks = job->ranks,
    };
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

clamp_tensor *job_loss(void *user)
{
    const struct job *job = user;
    return network_loss(job->network.forward(&job->network, job->batch.inputs), job->batch.targets);
}
