/* tools/examples/lora against transformers and PEFT: see tests/fixtures/llama/make.py. */
#include "support/program.h"

#include <sys/stat.h>

#define LLAMA(name) TESTS_FOLDER "/fixtures/llama/" name
#define LORA(...) program_wait(program_start("examples/lora", WORDS(__VA_ARGS__)))

static const char MODEL[] = LLAMA("llama"), IDS[] = LLAMA("ids.npy"),
                  PROMPT[] = LLAMA("prompt.npy");

#define ADAPTERS(folder) "--rank", "2", "--alpha", "4", "--load", folder
#define GENERATE "--prompt", PROMPT, "--generate", "12"

/* The value of each line that has this key. */
static json_t *values_in(const char *output, const char *key)
{
    json_t *values = json_array();
    for (const char *line = output; (line = strchr(line, '{')); line++) {
        json_t *object = json_loads(line, JSON_DISABLE_EOF_CHECK, NULL);
        json_array_append(values, json_object_get(object, key));
        json_decref(object);
    }
    return values;
}

static bool has_tokens(const char *output, const json_t *expected)
{
    json_t *made = values_in(output, "tokens");
    bool same = json_equal(json_array_get(made, 0), json_object_get(expected, "tokens"));
    json_decref(made);
    return same;
}

static json_t *check_run(const char *model, const char *precision, double tolerance)
{
    char adapters[4096], path[4096];
    snprintf(adapters, sizeof adapters, "%s/adapters", model);
    snprintf(path, sizeof path, "%s/expected.json", model);
    json_t *expected = json_load_file(path, 0, NULL);
    struct outcome run = LORA(model, ADAPTERS(adapters), "--precision", precision, "--train", IDS,
                              "--steps", "6", "--batch", "2", "--length", "12", "--lr", "1e-2",
                              "--save", temp_path("tuned"), GENERATE);
    CHECKF(run.status == 0, "%s", run.err);
    json_t *losses = values_in(run.out, "loss");
    CHECK_EQ(json_array_size(losses), 6);
    for (size_t i = 0; i < json_array_size(losses); i++)
        CHECK_NEAR(json_number_value(json_array_get(losses, i)),
                   json_number_value(json_array_get(json_object_get(expected, "losses"), i)),
                   tolerance);
    CHECKF(has_tokens(run.out, expected), "%s", run.out);
    json_decref(losses);
    return expected;
}

TEST(training_and_generating_follow_peft)
{
    json_decref(check_run(LLAMA("qwen2"), "fp32", 2e-5));
    json_decref(check_run(MODEL, "fp32", 2e-5));
    json_t *expected = check_run(MODEL, "fp16", 1e-2);

    const char *tuned = temp_path("tuned");
    CHECK(
        has_tokens(LORA(MODEL, ADAPTERS(tuned), GENERATE, "--temperature", "2", "--top-k", "1").out,
                   expected));
    struct outcome sampled = LORA(MODEL, ADAPTERS(tuned), GENERATE, "--temperature", "2");
    CHECK(sampled.status == 0 && !has_tokens(sampled.out, expected));
    json_decref(expected);
}

TEST(mistakes_are_named_before_training)
{
    CHECK_EXIT(LORA(MODEL, "--steps", "1.5"), 2, "--steps", "usage");
    CHECK_EXIT(LORA(MODEL, "--train", IDS), 1, "at least 129 tokens");
    CHECK_EXIT(LORA(MODEL, "--prompt", PROMPT, "--generate", "60"), 1, "than the model's 64");
    CHECK_EXIT(LORA(MODEL, "--save", temp_path("no/parent")), 1, "cannot be written");

    const char config[] = "{\"model_type\": \"gemma\"}";
    CHECK(mkdir(temp_path("gemma"), 0700) == 0);
    write_file(temp_path("gemma/config.json"), config, strlen(config));
    CHECK_EXIT(LORA(temp_path("gemma")), 1, "model_type gemma");
}
