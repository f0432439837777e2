/* The loss and accuracy over a whole data set. */
#include "job.h"

#include <math.h>
#include <stdlib.h>

static bool is_highest(const float *logits, int label)
{
    for (int other = 0; other < IMAGE_CLASSES; other++)
        if (!(other < label ? logits[label] > logits[other] : logits[label] >= logits[other]))
            return false;
    return true;
}

/* How many images have their label as the first of their highest logits, and no NaN. */
static int64_t count_right(const clamp_tensor *logits, const int32_t *labels)
{
    int64_t count = clamp_tensor_count(logits), right = 0;
    float *values = allocate(count, sizeof *values);
    if (values && clamp_tensor_read(logits, CLAMP_F32, values, count))
        for (int64_t row = 0; row < count / IMAGE_CLASSES; row++)
            right += is_highest(values + row * IMAGE_CLASSES, labels[row]);
    free(values);
    return right;
}

enum { LOSS, RIGHT, NOT_FINITE, TOTALS };

static void evaluate_batch(const struct job *job, const struct dataset *data, double totals[TOTALS])
{
    clamp_tensor *logits = job->network.forward(&job->network, job->batch.inputs);
    double loss = clamp_tensor_item(network_loss(logits, job->batch.targets));
    totals[NOT_FINITE] += !isfinite(loss);
    totals[LOSS] += (double)job->batch.size / (double)data->count * loss;
    if (data->images)
        totals[RIGHT] += (double)count_right(logits, data->integers + job->batch.first);
}

struct evaluation job_evaluate(struct job *job, struct dataset *data)
{
    clamp_context *ctx = job->ctx;
    struct sampler sampler = {.batch = job->sampler.batch, .ranks = job->ranks};
    double totals[TOTALS] = {0};
    for (bool ok = true; ok && sampler.position.epoch == 0;) {
        clamp_eval_begin(job->network.model);
        ok = dataset_next(data, &sampler, &job->batch);
        if (job->batch.size > 0)
            evaluate_batch(job, data, totals);
        clamp_eval_end(job->network.model, NULL);
    }
    if (!clamp_ranks_sum(job->ranks, totals, TOTALS) || !clamp_ok(ctx))
        return (struct evaluation){NAN, NAN};
    if (totals[NOT_FINITE] > 0)
        say("the loss is not finite in %.0f of the batches evaluated, even in fp32. Look at the "
            "data and the weights with `clamp inspect`",
            totals[NOT_FINITE]);
    return (struct evaluation){totals[LOSS],
                               data->images ? totals[RIGHT] / (double)data->count : NAN};
}
