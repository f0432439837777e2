/* What a program that has not chosen a log sees on stderr. */
#include "support/files.h"
#include "support/healed.h"
#include "support/program.h"

#include <fcntl.h>
#include <unistd.h>

/* Valid until the next call. */
static const char *stderr_of(void (*program)(clamp_context *context), const clamp_open_opts *opts)
{
    static char *text;
    const char *path = temp_path("stderr");
    int saved = dup(STDERR_FILENO), file = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    CHECK(dup2(file, STDERR_FILENO) >= 0);
    clamp_context *context = clamp_open(opts);
    program(context);
    clamp_close(&context);
    dup2(saved, STDERR_FILENO);
    close(saved);
    close(file);
    free(text);
    return text = read_text_file(path);
}

static clamp_overflow_mode mode;

static void train_on_mostly_nan(clamp_context *context)
{
    struct pair pair;
    pair_start(&pair, context, "", CLAMP_TRAINER_OPTS(.on_overflow = mode));
    for (int i = 0; i < 100; i++)
        CHECK(pair_step(&pair, i % 10 ? NAN : 1));
}

TEST(dropped_batches_are_told_in_a_few_lines)
{
    for (mode = CLAMP_SKIP; mode <= CLAMP_HEAL; mode++) {
        const char *text = stderr_of(train_on_mostly_nan, NULL);
        int lines = count_parts(text, "libclamp: step");
        CHECKF(lines >= 1 && lines <= 12 && strstr(text, mode == CLAMP_HEAL ? "NaN" : "not finite"),
               "%s", text);
    }
}

static void heal(clamp_context *context)
{
    struct pair pair;
    pair_start(&pair, context, "", NULL);
    CHECK(pair_step(&pair, 256));
}

TEST(a_pin_is_told_unless_the_program_chooses_silence)
{
    CHECK(strstr(stderr_of(heal, NULL), "up/linear#0"));
    CHECK_EQ(strlen(stderr_of(heal, CLAMP_OPEN_OPTS(.log = clamp_log_nothing))), 0);
}

static double lr, lr_scale, input;

static void train(clamp_context *context)
{
    struct pair pair;
    pair_start(&pair, context, "", CLAMP_TRAINER_OPTS(.on_overflow = mode));
    clamp_optim_set_lr(pair.optim, lr);
    clamp_optim_set_group(pair.optim, "*", CLAMP_GROUP_OPTS(.lr_scale = lr_scale));
    for (int i = 0; i < 20; i++)
        CHECK(pair_step(&pair, input));
}

TEST(a_healthy_run_prints_nothing_though_it_seeks_its_scale)
{
    lr = 1e-9, lr_scale = 1, input = 64;
    for (mode = CLAMP_SKIP; mode <= CLAMP_HEAL; mode++)
        CHECK_EQ(strlen(stderr_of(train, NULL)), 0);
}

TEST(steps_that_can_move_nothing_are_told_once)
{
    mode = CLAMP_HEAL;
    lr = 0, lr_scale = 1, input = 1;
    CHECK_EQ(count_parts(stderr_of(train, NULL), "the learning rate is 0"), 1);
    lr = 1e-9, lr_scale = 0;
    CHECK_EQ(count_parts(stderr_of(train, NULL), "lr_scale is 0"), 1);
}

static void make_a_mistake(clamp_context *context)
{
    clamp_autocast_end(context);
}

static void read_a_mistake(clamp_context *context)
{
    make_a_mistake(context);
    CHECK(strstr(clamp_error_message(context), "clamp_autocast_end"));
}

TEST(an_error_is_printed_only_if_the_program_never_read_it)
{
    CHECK(strstr(stderr_of(make_a_mistake, NULL), "libclamp: error: clamp_autocast_end"));
    CHECK_EQ(strlen(stderr_of(read_a_mistake, NULL)), 0);
}
