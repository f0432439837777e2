#include "job.h"

#include "commands.h"
#include "outputs.h"
#include "resume.h"
#include "world.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static const char *conflict_in(const struct job_flags *flags)
{
    if (flags->model < 0)
        return "--model is missing: " MODEL_NAMES;
    if (flags->epochs >= 0 && flags->steps >= 0)
        return "give --epochs or --steps, not both";
    if (flags->save_every && !flags->save)
        return "--save-every needs --save FILE";
    if (!flags->images != !flags->labels)
        return "--images and --labels go together";
    if (!flags->test_images != !flags->test_labels)
        return "--test-images and --test-labels go together";
    if (flags->model != MODEL_GPT)
        return flags->text || flags->tokens ? "--text and --tokens are for --model gpt" : NULL;
    if (flags->images || flags->test_images)
        return "--model gpt takes --text or --tokens, not images";
    if (!flags->text == !flags->tokens)
        return "--model gpt needs either --text FILE or --tokens FILE.npy";
    return NULL;
}

static bool is_same_file(const char *a, const char *b)
{
    struct stat first, second;
    if (!a || !b)
        return false;
    if (stat(a, &first) != 0 || stat(b, &second) != 0)
        return strcmp(a, b) == 0;
    return S_ISREG(first.st_mode) && first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

/* An output may replace only an input of its own kind. */
static bool check_files_differ(const char *command, const struct flag *table,
                               const struct job_flags *to, int *status)
{
    for (const struct flag *out = table; out->name; out++) {
        bool saves = out->text == &to->save, saves_policy = out->text == &to->save_policy;
        if (!saves && !saves_policy && out->text != &to->log && out->text != &to->report)
            continue;
        for (const struct flag *other = table; other->name; other++) {
            bool may_be_same =
                other == out || !other->text || other->text == &to->device ||
                (saves && (other->text == &to->init || other->text == &to->resume)) ||
                (saves_policy && other->text == &to->policy);
            if (may_be_same || !is_same_file(*out->text, *other->text))
                continue;
            *status = wrong_usage(command, "%s and %s both name %s, which would be overwritten",
                                  out->name, other->name, *out->text);
            return false;
        }
    }
    return true;
}

bool job_parse(const char *command, struct job_flags *to, int argc, char **argv, int *status)
{
    *to = (struct job_flags){.is_audit = strcmp(command, "audit") == 0,
                             .model = -1,
                             .precision = CLAMP_F16,
                             .level = CLAMP_O1,
                             .on_overflow = CLAMP_HEAL,
                             .epochs = -1,
                             .steps = -1,
                             .batch = -1,
                             .accumulate = 1,
                             .lr = 1e-3};
    /* clang-format off */
    const struct flag flags[] = {
        {"--model", MODEL_NAMES, "the reference model", .choice = &to->model},
        {"--precision", "fp32|fp16|bf16", "default fp16", .choice = &to->precision},
        {"--opt-level", "O0|O1|O2|O3", "default O1; fp32 is always O0", .choice = &to->level},
        {"--on-overflow", OVERFLOW_MODES, "what to do with a batch that is not finite (default heal)", .choice = &to->on_overflow},
        {"--epochs", "N", to->is_audit ? "passes over the data to train for first (default 0)" : "passes over the data (default 1)", .count = &to->epochs},
        {"--steps", "N", to->is_audit ? "or batches in all, resumed ones too" : "or batches in all, resumed ones too; 0 only evaluates", .count = &to->steps},
        {"--batch", "N", "examples per batch, over all ranks (default: the model's)", .count = &to->batch, .least = 1},
        {"--accumulate", "N", "batches per optimizer step (default 1)", .count = &to->accumulate, .least = 1},
        {"--lr", "X", "AdamW's learning rate (default 0.001)", .number = &to->lr},
        {"--clip", "X", "limit of the gradient's norm (default: none)", .number = &to->clip},
        {"--seed", "N", "of the weights and the data's order (default 0)", .count = &to->seed, .most = INT64_MAX},
        {"--no-shuffle", NULL, "take the examples in the file's order", .on = &to->no_shuffle},
        {"--images", "FILE", "IDX or .npy, gzipped or plain (default: Fashion-MNIST)", .text = &to->images},
        {"--labels", "FILE", "their classes, 0 to 9", .text = &to->labels},
        {"--test-images", "FILE", "to measure accuracy on", .text = &to->test_images},
        {"--test-labels", "FILE", "their classes", .text = &to->test_labels},
        {"--text", "FILE", "for gpt: each byte is a token", .text = &to->text},
        {"--tokens", "FILE", "or ids in a .npy file: one sequence, or a row for each", .text = &to->tokens},
        {"--init", "FILE", "start from these safetensors weights", .text = &to->init},
        {"--save", "FILE", "write a checkpoint at the end, or on Ctrl-C", .text = &to->save},
        {"--save-every", "N", "and after every N batches", .count = &to->save_every, .least = 1},
        {"--resume", "FILE", "go on from a checkpoint", .text = &to->resume},
        {"--log", "FILE", "write a line of JSON for each optimizer step", .text = &to->log},
        {"--report", "FILE", "write an HTML page with charts and an audit, even on an error", .text = &to->report},
        {"--policy", "FILE", "load rules for ops and sites, such as pins", .text = &to->policy},
        {"--save-policy", "FILE", to->is_audit ? "write the rules, with the pins that --precision needs" : "write the rules and pins at the end", .text = &to->save_policy},
        {"--wire", "fp32|bf16", "under mpirun: the type that gradients are sent in (default fp32)", .choice = &to->wire},
        {"--verbose", NULL, "report every cast and overflow", .on = &to->verbose},
        DEVICE_FLAG(&to->device),
        JSON_FLAG(&to->json),
        {0},
    };
    /* clang-format on */
    if (!parse_flags(command, flags, argc, argv, status))
        return false;
    if (to->precision == CLAMP_F32 || to->level == CLAMP_O0) {
        to->precision = CLAMP_F32;
        to->level = CLAMP_O0;
    }
    const char *conflict = conflict_in(to);
    if (to->is_audit && to->epochs < 0 && to->steps < 0)
        to->steps = 0;
    if (conflict)
        *status = wrong_usage(command, "%s", conflict);
    return !conflict && check_files_differ(command, flags, to, status);
}

static bool load_data(struct job *job)
{
    const struct job_flags *flags = job->flags;
    if (flags->text)
        return dataset_load_text(&job->train, job->ctx, flags->text, job->network.tokens);
    if (flags->tokens)
        return dataset_load_tokens(&job->train, job->ctx, flags->tokens, job->network.tokens);
    bool has_test_set = flags->test_images || !flags->images;
    return dataset_load_images(&job->train, job->ctx, flags->images, flags->labels, false) &&
           (!has_test_set || dataset_load_images(&job->test, job->ctx, flags->test_images,
                                                 flags->test_labels, true));
}

static bool check_outputs(const struct job_flags *flags)
{
    const char *const outputs[] = {flags->save, flags->report, flags->save_policy};
    for (size_t i = 0; i < COUNT_OF(outputs); i++) {
        if (outputs[i] && world_is_first() && !check_can_save(outputs[i]))
            return false;
        if (outputs[i])
            catch_stop_signals();
    }
    return true;
}

static bool check_same_data(const struct job *job)
{
    const struct sampler *sampler = &job->sampler;
    const uint64_t numbers[] = {(uint64_t)job->train.count, (uint64_t)job->test.count,
                                (uint64_t)sampler->batch, sampler->shuffle, sampler->seed};
    return world_check_same(job->ranks, numbers, COUNT_OF(numbers),
                            "the size of their data, their batch or its order");
}

bool job_open(struct job *job, const struct job_flags *flags)
{
    *job = (struct job){.flags = flags};
    job->ctx = world_open(flags->device, (uint64_t)flags->seed, flags->verbose, &job->ranks);
    if (!check_outputs(flags))
        return false;
    job->report = world_is_first() ? report_for(job) : NULL;
    const char *sizes_from = flags->resume ? flags->resume : flags->init;
    if (!clamp_ok(job->ctx) || !network_build(&job->network, job->ctx, flags->model, sizes_from) ||
        !load_data(job))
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

static clamp_tensor *loss_of(const struct job *job, clamp_tensor *logits)
{
    return clamp_cross_entropy(logits, job->batch.targets,
                               CLAMP_CROSS_ENTROPY_OPTS(.class_axis = -1));
}

clamp_tensor *job_loss(void *user)
{
    const struct job *job = user;
    return loss_of(job, job->network.forward(&job->network, job->batch.inputs));
}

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

enum { LOSS, RIGHT, WIDENED, NOT_FINITE, TOTALS };

static clamp_tensor *logits_in(const struct job *job, clamp_dtype precision)
{
    clamp_autocast_begin(job->ctx, precision, job->flags->level);
    clamp_tensor *logits = job->network.forward(&job->network, job->batch.inputs);
    clamp_autocast_end(job->ctx);
    return logits;
}

static void evaluate_batch(const struct job *job, const struct dataset *data, double totals[TOTALS])
{
    clamp_tensor *logits = logits_in(job, job->flags->precision);
    double loss = clamp_tensor_item(loss_of(job, logits));
    if (!isfinite(loss)) { /* pins cover only what training has met */
        logits = logits_in(job, CLAMP_F32);
        loss = clamp_tensor_item(loss_of(job, logits));
        totals[isfinite(loss) ? WIDENED : NOT_FINITE]++;
    }
    totals[LOSS] += (double)job->batch.size / (double)data->count * loss;
    if (data->images)
        totals[RIGHT] += (double)count_right(logits, data->integers + job->batch.first);
}

struct evaluation job_evaluate(struct job *job, struct dataset *data)
{
    clamp_context *ctx = job->ctx;
    struct sampler sampler = {.batch = job->sampler.batch, .ranks = job->ranks};
    double totals[TOTALS] = {0};
    clamp_no_grad_begin(ctx);
    for (bool ok = true; ok && sampler.position.epoch == 0;) {
        clamp_scope_begin(ctx, NULL);
        ok = dataset_next(data, &sampler, &job->batch);
        if (job->batch.size > 0)
            evaluate_batch(job, data, totals);
        clamp_scope_end(ctx, NULL);
    }
    clamp_no_grad_end(ctx);
    if (!clamp_ranks_sum(job->ranks, totals, TOTALS) || !clamp_ok(ctx))
        return (struct evaluation){NAN, NAN};
    if (totals[WIDENED] > 0)
        say("evaluation overflowed %s in %.0f of its batches, which were run again in fp32. "
            "`clamp audit` names the sites",
            clamp_dtype_name(job->flags->precision), totals[WIDENED]);
    if (totals[NOT_FINITE] > 0)
        say("the loss is not finite in %.0f of the batches evaluated, even in fp32. Look at the "
            "data and the weights with `clamp inspect`",
            totals[NOT_FINITE]);
    return (struct evaluation){totals[LOSS],
                               data->images ? totals[RIGHT] / (double)data->count : NAN};
}
