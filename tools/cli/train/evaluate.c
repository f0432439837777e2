/* The loss and accuracy over a whole data set. */
#include "job.h"

#include <math.h>

enum { LOSS, WEIGHT, RIGHT, LABELS, NOT_FINITE, TOTALS };

static void evaluate_batch(const struct job *job, struct dataset *data, const struct batch *batch,
                           double totals[TOTALS])
{
    clamp_tensor *output = job_output(job, batch);
    double loss = clamp_tensor_item(target_loss(data, job->flags->loss, output, batch->targets));
    struct batch padding;
    if (job->flags->loss == LOSS_IS_OUTPUT && batch->rows > batch->size &&
        dataset_padding_of(data, batch, &padding))
        loss = mean_without_padding(batch, loss, clamp_tensor_item(job_output(job, &padding)));
    totals[NOT_FINITE] += !isfinite(loss);
    totals[LOSS] += batch->weight * loss;
    totals[WEIGHT] += batch->weight;
    if (data->has_accuracy) {
        struct score score = score_logits(data, batch->first, output);
        totals[RIGHT] += score.right;
        totals[LABELS] += score.labels;
    }
}

struct evaluation job_evaluate(struct job *job, struct dataset *data)
{
    clamp_context *ctx = job->ctx;
    struct sampler sampler = {
        .batch = job->sampler.batch, .ranks = job->ranks, .pad_to = job->network.fixed_batch};
    double totals[TOTALS] = {0};
    for (bool ok = true; ok && sampler.position.epoch == 0;) {
        clamp_eval_begin(job->network.model);
        struct batch batch;
        ok = dataset_next(data, &sampler, &batch);
        if (ok && batch.weight > 0)
            evaluate_batch(job, data, &batch, totals);
        clamp_eval_end(job->network.model, NULL);
    }
    if (!clamp_ranks_sum(job->ranks, totals, TOTALS) || !clamp_ok(ctx))
        return (struct evaluation){NAN, NAN};
    if (totals[NOT_FINITE] > 0)
        say("the loss is not finite in %.0f of the batches evaluated, even in fp32. Look at the "
            "data and the weights with `clamp inspect`",
            totals[NOT_FINITE]);
    return (struct evaluation){totals[LOSS] / totals[WEIGHT],
                               data->has_accuracy ? totals[RIGHT] / totals[LABELS] : NAN};
}
