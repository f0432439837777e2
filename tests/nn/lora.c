/* tests/train/llama.c compares whole runs and files with PEFT's. */
#include "support/files.h"

static clamp_layer *adapted(clamp_model *model, const char *name, const clamp_lora_opts *opts)
{
    return clamp_lora_new(clamp_linear_new(model, name, 2, 1, NULL), opts);
}

TEST(an_adapter_starts_as_its_base_and_is_all_that_trains)
{
    clamp_model *model = clamp_model_new(ctx);
    clamp_layer *base = clamp_linear_new(model, "fc", 2, 1, NULL);
    clamp_layer *lora = clamp_lora_new(base, CLAMP_LORA_OPTS(.rank = 2, .alpha = 6, .dropout = 1));
    clamp_tensor *x = VECTOR(CLAMP_F32, 1, 2), *y = clamp_apply(base, x);
    clamp_model_set_training(model, false);
    CHECK(same_bits(clamp_apply(lora, x), y) && !clamp_requires_grad(y));

    clamp_tensor *b = clamp_model_get(model, "fc.lora_B.weight");
    clamp_tensor_assign(clamp_model_get(model, "fc.lora_A.weight"),
                        VALUES(CLAMP_F32, CLAMP_DIMS(2, 2), 1, 0, 1, 1));
    clamp_tensor_assign(b, VECTOR(CLAMP_F32, 1, 10));
    clamp_tensor *change = clamp_sub(clamp_apply(lora, x), y);
    CHECK_VALUES(change, 1e-4, 3 * (1 + 10 * 3));
    CHECK(clamp_backward(change));
    CHECK_VALUES(clamp_grad(b), 0, 3, 9);
    clamp_model_set_training(model, true);
    CHECK(same_bits(clamp_apply(lora, x), y));
}

static clamp_model *two_adapters(double alpha)
{
    clamp_model *model = clamp_model_new(ctx);
    adapted(model, "block.q", CLAMP_LORA_OPTS(.rank = 4, .alpha = alpha));
    adapted(model, "block.v", NULL);
    return model;
}

static void load_with(clamp_model *model, const char *settings)
{
    char config[512];
    snprintf(config, sizeof config, "{\"r\": 8, \"lora_alpha\": 8, %s}", settings);
    write_file(temp_path("adapters/adapter_config.json"), config, strlen(config));
    clamp_lora_load(model, temp_path("adapters"));
}

TEST(adapters_load_only_with_the_scale_that_they_were_trained_with)
{
    const char *folder = temp_path("adapters"), *name = "block.q.lora_A.weight";
    clamp_model *saved = two_adapters(0.5), *loaded = two_adapters(0.5);
    CHECK(clamp_lora_save(saved, folder) && clamp_lora_load(loaded, folder));
    CHECK(same_bits(clamp_model_get(saved, name), clamp_model_get(loaded, name)));
    CHECK(!strstr(test_log(), "trained too"));
    clamp_lora_load(two_adapters(1), folder);
    CHECK_ERROR(CLAMP_ERROR_FILE, "needs rank 4 and alpha 0.5 for block.q, which has 4 and 1");

    clamp_model *fewer = clamp_model_new(ctx);
    adapted(fewer, "block.v", NULL);
    clamp_lora_load(fewer, folder);
    CHECK_ERROR(CLAMP_ERROR_FILE, "tensors that the model lacks", "block.q.lora_A");
    load_with(loaded, "\"peft_type\": \"LORA\", \"rank_pattern\": {\"q\": 4}, "
                      "\"alpha_pattern\": {\"q\": 0.5}, \"use_dora\": false");
    CHECK(clamp_ok(ctx));
    load_with(loaded, "\"peft_type\": \"LORA\", \"use_rslora\": true");
    CHECK_ERROR(CLAMP_ERROR_FILE, "alpha 22.627417 for block.v");
    load_with(loaded, "\"peft_type\": \"LORA\", \"use_dora\": true");
    CHECK_ERROR(CLAMP_ERROR_FILE, "has use_dora");
    load_with(loaded, "\"peft_type\": \"IA3\"");
    CHECK_ERROR(CLAMP_ERROR_FILE, "peft_type");
    load_with(loaded, "");
    CHECK_ERROR(CLAMP_ERROR_FILE, "is not JSON");
}

TEST(mistakes_are_named)
{
    clamp_model *model = clamp_model_new(ctx);
    clamp_lora_save(model, temp_path("none"));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "no adapters");
    CHECK(!clamp_lora_new(clamp_embedding_new(model, "table", 2, 2, NULL), NULL));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "table is not a linear layer");
    CHECK(!adapted(model, "zero", CLAMP_LORA_OPTS(.rank = 0)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "rank (0)");

    adapted(model, "fc", NULL);
    clamp_lora_save(model, temp_path("no/parent"));
    CHECK_ERROR(CLAMP_ERROR_FILE, "cannot be made");
    CHECK(clamp_lora_save(model, temp_path("partial")));
    CHECKF(strstr(test_log(), "trained too") && strstr(test_log(), "table.weight"), "%s",
           test_log());
}
