/* The config.json beside a GPT-2's weights. The losses are transformers' (fixtures/gpt2/make.py).
 */
#include "support/tiny_gpt.h"

#include <sys/stat.h>
#include <unistd.h>

#define FIXTURE TESTS_FOLDER "/fixtures/gpt2/model.safetensors"
#define GPT(...)                                                                                   \
    CLAMP("train", "--model", "gpt", "--json", "--precision", "fp32", "--text", write_alphabet(),  \
          __VA_ARGS__)
#define LOSS_OF(...) json_field(GPT("--steps", "0", __VA_ARGS__).json, "loss")

/* The weights, as a link with that config beside it. */
static const char *model_with(const char *config)
{
    static const char *weights, *config_path;
    if (!weights) {
        weights = temp_path("model/model.safetensors"),
        config_path = temp_path("model/config.json");
        CHECK(mkdir(temp_path("model"), 0700) == 0 && symlink(FIXTURE, weights) == 0);
    }
    write_file(config_path, config, strlen(config));
    return weights;
}

TEST(each_config_gives_the_loss_of_transformers_and_a_checkpoint_keeps_it)
{
    clamp_weights *file = clamp_weights_open(ctx, FIXTURE);
    json_t *cases = json_loads(clamp_weights_metadata(file, "cases"), 0, NULL), *pair;
    CHECK_EQ(json_array_size(cases), 10);
    const char *weights = NULL, *saved = temp_path("saved"), *again = temp_path("model/again");
    double loss = NAN;
    size_t i;
    json_array_foreach (cases, i, pair) {
        char *config = json_dumps(json_array_get(pair, 0), 0);
        weights = model_with(config);
        loss = json_number_value(json_array_get(pair, 1));
        CHECKF(is_close(LOSS_OF("--init", weights), loss, 3e-6), "%s", config);
        free(config);
    }
    json_decref(cases);
    CHECK_NEAR(LOSS_OF("--init", temp_path("model")), loss, 3e-6);

    /* The last config, away from its file, and then beside another one. */
    GPT("--init", weights, "--steps", "1", "--lr", "0", "--save", saved);
    CHECK_NEAR(LOSS_OF("--resume", saved, "--save", again), loss, 3e-6);
    model_with("{\"n_head\": 2}");
    struct outcome run = GPT("--init", again, "--steps", "0");
    CHECK_EXIT(run, 0, "another n_head", "keeps its own");
    CHECK_NEAR(json_field(run.json, "loss"), loss, 3e-6);
}

TEST(what_gpt_cannot_run_is_refused_by_its_key)
{
    const char *cases[][2] = {
        {"{\"n_head\": 5}", "n_head is 5"},
        {"{\"n_head\": \"4\"}", "n_head is \"4\""},
        {"{\"n_head\": 4, \"activation_function\": \"mish\"}", "activation_function is \"mish\""},
        {"{\"n_head\": 4, \"layer_norm_epsilon\": -1}", "layer_norm_epsilon is -1"},
        {"{\"num_hidden_layers\": 1}", "num_hidden_layers is 1, but the weights have 2"},
        {"{\"n_layer\": \"2\"}", "n_layer is \"2\", but it must be a number"},
        {"{\"model_type\": \"imagegpt\"}", "model_type"},
        {"{\"tie_word_embeddings\": false}", "tie_word_embeddings"},
        {"{\"pruned_heads\": {\"0\": [1]}}", "pruned_heads"},
        {"{\"n_head\": 4,\n}", "line 2"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        CHECK_EXIT(GPT("--init", model_with(cases[i][0])), 1, "config.json", cases[i][1]);
}
