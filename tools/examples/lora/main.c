/* Fine-tunes a Llama-family model with LoRA, saves adapters that PEFT loads, and generates with a
 * KV cache. Text goes in and out as token ids, and each line of output is JSON. The manual is
 * docs/fine-tuning.md. */
#include "llama.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char USAGE[] =
    "usage: lora MODEL_FOLDER [--precision fp16|bf16|fp32] [--rank 8] [--alpha 16]\n"
    "         [--load FOLDER] [--save FOLDER]\n"
    "         [--train IDS.npy] [--steps 100] [--batch 1] [--length 128] [--lr 1e-3]\n"
    "         [--prompt IDS.npy] [--generate 32] [--temperature 0] [--top-k 50] [--seed 0]\n";

struct settings {
    const char *folder, *load, *save, *train, *prompt;
    clamp_dtype precision;
    int64_t rank, steps, batch, length, generate, top_k, seed;
    double alpha, lr, temperature;
};

struct batch {
    const struct llama *llama;
    clamp_tensor *inputs, *labels;
};

static clamp_tensor *loss_of(void *user)
{
    const struct batch *batch = user;
    return clamp_cross_entropy(llama_logits(batch->llama, batch->inputs), batch->labels,
                               CLAMP_CROSS_ENTROPY_OPTS(.class_axis = -1));
}

static void print_step(void *user, const clamp_step_record *step)
{
    (void)user;
    if (step->applied)
        printf("{\"step\": %lld, \"loss\": %.6f}\n", (long long)step->step, step->loss);
    fflush(stdout);
}

/* Any shape, as one sequence. */
static clamp_tensor *load_ids(clamp_context *ctx, const char *path, int64_t least)
{
    clamp_tensor *ids = clamp_reshape(clamp_npy_load(ctx, path), CLAMP_DIMS(-1));
    if (clamp_tensor_count(ids) < least)
        refuse(ctx, "%s needs at least %lld tokens", path, (long long)least);
    return ids;
}

static void check_length(const struct llama *llama, int64_t length)
{
    if (length > llama->config.max_length)
        refuse(llama->ctx, "%lld tokens are more than the model's %d", (long long)length,
               llama->config.max_length);
}

/* With the optimizer, clipping and schedule of transformers' Trainer. Batches are taken in order,
 * and start again at the end. */
static void train(const struct llama *llama, const struct settings *s)
{
    clamp_context *ctx = llama->ctx;
    int64_t size = s->batch * s->length;
    clamp_tensor *ids = load_ids(ctx, s->train, size + 1);
    int64_t batches = (clamp_tensor_count(ids) - 1) / size;
    check_length(llama, s->length);

    clamp_optim *optim =
        clamp_adamw_new(llama->model, CLAMP_ADAMW_OPTS(.lr = s->lr, .weight_decay = 0));
    clamp_optim_set_schedule(
        optim, CLAMP_SCHEDULE_OPTS(.kind = CLAMP_SCHEDULE_LINEAR, .total_steps = (int)s->steps));
    clamp_trainer *trainer =
        clamp_trainer_new(optim, CLAMP_TRAINER_OPTS(.precision = s->precision, .clip_norm = 1,
                                                    .on_step = print_step));

    const clamp_dims shape = CLAMP_DIMS(s->batch, s->length);
    for (int64_t step = 0; step < s->steps && batches > 0 && clamp_ok(ctx); step++) {
        clamp_scope_begin(ctx, NULL);
        int64_t start = step % batches * size;
        struct batch batch = {llama};
        batch.inputs = clamp_reshape(clamp_slice(ids, 0, start, start + size, 1), shape);
        batch.labels = clamp_reshape(clamp_slice(ids, 0, start + 1, start + size + 1, 1), shape);
        clamp_trainer_step(trainer, loss_of, &batch);
        clamp_scope_end(ctx, NULL);
    }
    clamp_trainer_flush(trainer);
}

/* The likeliest token at a temperature of 0, or else a draw from the k likeliest. */
static clamp_tensor *choose(clamp_tensor *logits, const struct settings *s)
{
    if (s->temperature == 0)
        return clamp_argmax(logits, CLAMP_ALL_AXES, false);
    int64_t vocabulary = clamp_tensor_count(logits);
    clamp_tensor *tokens;
    logits = clamp_topk(logits, s->top_k < vocabulary ? s->top_k : vocabulary, 0, &tokens);
    logits = clamp_div_scalar(clamp_cast(logits, CLAMP_F32), s->temperature);
    return clamp_gather(tokens, 0, clamp_multinomial(clamp_softmax(logits, 0), 1, false));
}

static bool is_stop_token(const struct config *config, int token)
{
    for (int i = 0; i < config->stop_count; i++)
        if (config->stop_tokens[i] == token)
            return true;
    return false;
}

static void generate(struct llama *llama, clamp_tensor *prompt, const struct settings *s)
{
    clamp_context *ctx = llama->ctx;
    clamp_tensor *next = clamp_unsqueeze(prompt, 0);
    llama_start_cache(llama, s->precision, clamp_tensor_count(prompt) + s->generate);
    printf("{\"tokens\": [");
    for (int64_t made = 0, cached = 0; made < s->generate; made++) {
        clamp_eval_begin(llama->model);
        clamp_tensor *logits = llama_next_logits(llama, next, cached);
        cached += clamp_tensor_count(next);
        next = clamp_eval_end(llama->model, clamp_reshape(choose(logits, s), CLAMP_DIMS(1, 1)));

        double token = clamp_tensor_item(next);
        if (!clamp_ok(ctx))
            break;
        printf("%s%.0f", made ? ", " : "", token);
        fflush(stdout);
        if (is_stop_token(&llama->config, (int)token))
            break;
    }
    printf("]}\n");
}

static bool is_writable(const char *folder)
{
    return (mkdir(folder, 0777) == 0 || errno == EEXIST) && access(folder, W_OK | X_OK) == 0;
}

/* What can fail is tried before the training. */
static void run(clamp_context *ctx, const struct settings *s)
{
    struct llama *llama = llama_load(ctx, s->folder, s->precision,
                                     CLAMP_LORA_OPTS(.rank = s->rank, .alpha = s->alpha));
    if (!llama)
        return;
    clamp_model_set_precision(llama->model, s->precision, CLAMP_O1);
    clamp_tensor *prompt = s->prompt ? load_ids(ctx, s->prompt, 1) : NULL;
    if (prompt)
        check_length(llama, clamp_tensor_count(prompt) + s->generate);
    if (s->load)
        clamp_lora_load(llama->model, s->load);
    if (s->save && clamp_ok(ctx) && !is_writable(s->save))
        refuse(ctx, "%s: cannot be written: %s", s->save, strerror(errno));

    if (s->train)
        train(llama, s);
    if (s->save)
        clamp_lora_save(llama->model, s->save);
    if (prompt && clamp_ok(ctx))
        generate(llama, prompt, s);
    if (clamp_sync(ctx))
        printf("{\"peak_bytes\": %llu}\n",
               (unsigned long long)clamp_context_counters(ctx)->peak_bytes);
    free(llama);
}

static bool read_number(const char *text, double least, double *value)
{
    char *end;
    *value = strtod(text, &end);
    return end != text && !*end && *value >= least && *value <= 1e9;
}

static bool read_count(const char *text, double least, int64_t *count)
{
    double value;
    if (!read_number(text, least, &value) || value != floor(value))
        return false;
    *count = (int64_t)value;
    return true;
}

static bool read_precision(const char *text, clamp_dtype *precision)
{
    for (*precision = CLAMP_F32; *precision <= CLAMP_BF16; ++*precision)
        if (strcmp(text, clamp_dtype_name(*precision)) == 0)
            return true;
    return false;
}

static bool read_flag(struct settings *s, const char *flag, const char *value)
{
    /* clang-format off */
    const struct {
        const char *name, **path;
        int64_t *count;
        double *number, least;
    } flags[] = {
        {"--load",        .path = &s->load},
        {"--save",        .path = &s->save},
        {"--train",       .path = &s->train},
        {"--prompt",      .path = &s->prompt},
        {"--rank",        .count = &s->rank, .least = 1},
        {"--steps",       .count = &s->steps, .least = 1},
        {"--batch",       .count = &s->batch, .least = 1},
        {"--length",      .count = &s->length, .least = 1},
        {"--generate",    .count = &s->generate, .least = 1},
        {"--top-k",       .count = &s->top_k, .least = 1},
        {"--seed",        .count = &s->seed},
        {"--alpha",       .number = &s->alpha},
        {"--lr",          .number = &s->lr},
        {"--temperature", .number = &s->temperature},
    };
    /* clang-format on */
    for (size_t i = 0; i < sizeof flags / sizeof flags[0]; i++) {
        if (strcmp(flag, flags[i].name) != 0)
            continue;
        if (flags[i].count)
            return read_count(value, flags[i].least, flags[i].count);
        if (flags[i].number)
            return read_number(value, flags[i].least, flags[i].number);
        *flags[i].path = value;
        return true;
    }
    return strcmp(flag, "--precision") == 0 && read_precision(value, &s->precision);
}

int main(int argc, char **argv)
{
    struct settings s = {.folder = argv[1],
                         .precision = CLAMP_F16,
                         .rank = 8,
                         .alpha = 16,
                         .steps = 100,
                         .batch = 1,
                         .length = 128,
                         .lr = 1e-3,
                         .generate = 32,
                         .top_k = 50};
    if (argc < 2 || argv[1][0] == '-') {
        fputs(USAGE, stderr);
        return 2;
    }
    for (int i = 2; i < argc; i += 2) {
        if (i + 1 == argc || !read_flag(&s, argv[i], argv[i + 1])) {
            fprintf(stderr, "lora: %s is unknown, or needs another value\n%s", argv[i], USAGE);
            return 2;
        }
    }

    clamp_context *ctx = clamp_open(CLAMP_OPEN_OPTS(.seed = (uint64_t)s.seed));
    run(ctx, &s);
    bool ok = clamp_ok(ctx);
    if (!ok)
        fprintf(stderr, "lora: %s\n", clamp_error_message(ctx));
    clamp_close(&ctx);
    return ok ? 0 : 1;
}
