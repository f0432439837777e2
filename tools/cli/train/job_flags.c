#include "job_flags.h"

#include "data/target.h"

#include <string.h>
#include <unistd.h>

#define MODELS TRAINABLE_MODELS "|FILE.onnx"

static const char *conflict_in_graph(const struct job_flags *flags)
{
    if (!strpbrk(flags->graph, "./") && access(flags->graph, F_OK) != 0)
        return "--model must be one of " TRAINABLE_MODELS ", or an ONNX file";
    if (!flags->data || flags->images || flags->labels || flags->test_images ||
        flags->test_labels || flags->text || flags->tokens)
        return "a graph takes its examples from --data FILE, and any test set from --test-data";
    return NULL;
}

static const char *conflict_in(const struct job_flags *flags)
{
    if (flags->model < 0 && !flags->graph)
        return "--model is missing: " MODELS;
    if (flags->epochs >= 0 && flags->steps >= 0)
        return "give --epochs or --steps, not both";
    if (flags->save_every && !flags->save)
        return "--save-every needs --save FILE";
    if (flags->momentum >= 0 && flags->optimizer != OPTIMIZER_SGD)
        return "--momentum is for --optimizer sgd";
    if (flags->graph)
        return conflict_in_graph(flags);
    if (flags->loss != LOSS_CROSS_ENTROPY)
        return "the reference models take only --loss cross-entropy";
    if ((flags->data && flags->images) || (flags->test_data && flags->test_images))
        return "give --data or --images, and --test-data or --test-images, not both";
    if (!flags->images != !flags->labels)
        return "--images and --labels go together";
    if (!flags->test_images != !flags->test_labels)
        return "--test-images and --test-labels go together";
    if (flags->model != MODEL_GPT)
        return flags->text || flags->tokens ? "--text and --tokens are for --model gpt" : NULL;
    if (flags->images || flags->test_images || flags->data || flags->test_data)
        return "--model gpt takes --text or --tokens, not images or --data";
    if (!flags->text == !flags->tokens)
        return "--model gpt needs either --text FILE or --tokens FILE.npy";
    return NULL;
}

/* An output may replace only an input of its own kind. */
static bool check_outputs_differ(const char *command, const struct flag *table,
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
            if (!may_be_same && !check_files_differ(command, out, other, status))
                return false;
        }
    }
    return true;
}

bool job_parse(const char *command, struct job_flags *to, int argc, char **argv, int *status)
{
    *to = (struct job_flags){.is_audit = strcmp(command, "audit") == 0,
                             .precision = CLAMP_F16,
                             .level = CLAMP_O1,
                             .on_overflow = CLAMP_HEAL,
                             .epochs = -1,
                             .steps = -1,
                             .batch = -1,
                             .seed = -1,
                             .check_every = -1,
                             .accumulate = 1,
                             .optimizer = OPTIMIZER_ADAMW,
                             .loss = LOSS_IS_OUTPUT,
                             .momentum = -1,
                             .weight_decay = -1,
                             .lr = 1e-3};
    /* clang-format off */
    const struct flag flags[] = {
        {"--model", MODELS, "a reference model, or a graph", .text = &to->graph},
        {"--loss", LOSSES, "of a graph's first output and the target; bce takes logits (default: that output itself)", .choice = &to->loss},
        {"--precision", PRECISIONS, "default fp16", .choice = &to->precision},
        {"--opt-level", "O0|O1|O2|O3", "default O1; fp32 is always O0", .choice = &to->level},
        {"--on-overflow", OVERFLOW_MODES, "what to do with a batch that is not finite (default heal)", .choice = &to->on_overflow},
        {"--check-every", "N", "heal: compare every Nth batch with fp32; 0 is never (default: ever more rarely)", .count = &to->check_every},
        {"--epochs", "N", to->is_audit ? "passes over the data to train for first (default 0)" : "passes over the data (default 1)", .count = &to->epochs},
        {"--steps", "N", to->is_audit ? "or batches in all, resumed ones too" : "or batches in all, resumed ones too; 0 only evaluates", .count = &to->steps},
        {"--batch", "N", "examples per batch, over all ranks (default: the model's, or 32 for a graph)", .count = &to->batch, .least = 1},
        {"--accumulate", "N", "batches per optimizer step (default 1)", .count = &to->accumulate, .least = 1},
        {"--optimizer", OPTIMIZERS, "default adamw", .choice = &to->optimizer},
        {"--lr", "X", "the learning rate (default 0.001)", .number = &to->lr},
        {"--momentum", "X", "sgd's (default 0)", .number = &to->momentum},
        {"--weight-decay", "X", "default 0.01 for adamw, and 0 for the others", .number = &to->weight_decay},
        {"--freeze", "PATTERN", "do not train parameters such as 'encoder.*'; may be repeated", .repeats = &to->freeze},
        {"--clip", "X", "limit of the gradient's norm (default: none)", .number = &to->clip},
        {"--seed", "N", "of the weights and the data's order (default 0)", .count = &to->seed, .most = INT64_MAX},
        {"--no-shuffle", NULL, "take the examples in the file's order", .on = &to->no_shuffle},
        {"--data", "FILE", ".npz or safetensors: an array for each input, and one named target", .text = &to->data},
        {"--test-data", "FILE", "the same, to measure loss and accuracy on", .text = &to->test_data},
        {"--images", "FILE", "or for mlp and cnn: IDX or .npy, gzipped or plain (default: Fashion-MNIST)", .text = &to->images},
        {"--labels", "FILE", "their classes, from 0 or one-hot", .text = &to->labels},
        {"--test-images", "FILE", "to measure accuracy on", .text = &to->test_images},
        {"--test-labels", "FILE", "their classes", .text = &to->test_labels},
        {"--text", "FILE", "for gpt: each byte is a token", .text = &to->text},
        {"--tokens", "FILE", "or ids in a .npy file: one sequence, or a row for each", .text = &to->tokens},
        {"--init", "FILE", "start from these weights: safetensors or .npz", .text = &to->init},
        {"--save", "FILE", "write a checkpoint when the run ends, also by a signal or an error", .text = &to->save},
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
    to->model = to->graph ? choice_position(TRAINABLE_MODELS, to->graph) : -1;
    if (to->model >= 0) {
        to->graph = NULL;
        to->loss = to->loss == LOSS_IS_OUTPUT ? LOSS_CROSS_ENTROPY : to->loss;
    }
    to->has_seed = to->seed >= 0;
    to->seed = to->has_seed ? to->seed : 0;
    const char *conflict = conflict_in(to);
    if (to->is_audit && to->epochs < 0 && to->steps < 0)
        to->steps = 0;
    if (conflict)
        *status = wrong_usage(command, "%s", conflict);
    return !conflict && check_outputs_differ(command, flags, to, status);
}
