#include "support/tiny_gpt.h"

#define GPT(...) CLAMP("train", "--model", "gpt", "--json", __VA_ARGS__)
#define TINY(...) GPT("--init", write_tiny_gpt("tiny", "", 64, NULL), __VA_ARGS__)

static const char *write_tokens(clamp_dims shape, int stride, int first)
{
    int32_t ids[1024];
    clamp_tensor *tokens = clamp_zeros(ctx, CLAMP_I32, shape);
    int64_t length = shape.values[shape.count - 1], count = clamp_tensor_count(tokens);
    for (int64_t i = 0; i < count; i++)
        ids[i] = (int32_t)(first + (i / length * stride + i % length) % 26);
    clamp_tensor_write(tokens, CLAMP_I32, ids, count);
    const char *path = temp_path("ids.npy");
    CHECK(clamp_npy_save(tokens, path));
    return path;
}

TEST(the_default_gpt_starts_from_chance)
{
    struct outcome run = GPT("--text", write_alphabet(), "--steps", "0");
    CHECK_NEAR(json_field(run.json, "loss"), log(256), 0.3);
    CHECK(json_field(run.json, "steps") == 0 &&
          json_is_null(json_object_get(run.json, "accuracy")));
}

TEST(it_learns_the_alphabet)
{
    struct outcome run = TINY("--text", write_alphabet(), "--epochs", "15", "--lr", "0.01");
    CHECK(json_field(run.json, "steps") == 15 * 4 && json_field(run.json, "loss") < 0.1);
}

TEST(text_and_all_forms_of_tokens_give_the_same_examples)
{
    double loss = json_field(TINY("--text", write_alphabet(), "--steps", "0").json, "loss");
    const char *flat = write_tokens(CLAMP_DIMS(26 * TINY_POSITIONS + 1), 0, 'a');
    CHECK(json_field(TINY("--tokens", flat, "--steps", "0").json, "loss") == loss);
    const char *one_row = write_tokens(CLAMP_DIMS(1, 26 * TINY_POSITIONS + 1), 0, 'a');
    CHECK(json_field(TINY("--tokens", one_row, "--steps", "0").json, "loss") == loss);
    const char *rows = write_tokens(CLAMP_DIMS(26, TINY_POSITIONS + 1), TINY_POSITIONS, 'a');
    CHECK(json_field(TINY("--tokens", rows, "--steps", "0").json, "loss") == loss);
}

TEST(tokens_that_are_left_out_and_utf16_are_named)
{
    CHECK_EXIT(TINY("--tokens", write_tokens(CLAMP_DIMS(30), 0, 0), "--steps", "0"), 0,
               "the last 13 of the 30 tokens");
    CHECK_EXIT(TINY("--text", write_temp_file("wide", "\xff\xfe", 2, "a\0b\0", 4), "--steps", "0"),
               0, "UTF-16");
    struct outcome run = TINY("--text", write_alphabet(), "--steps", "0");
    CHECK(run.status == 0 && !strstr(run.err, "left out") && !strstr(run.err, "UTF-16"));
}

TEST(a_checkpoint_keeps_the_names_of_the_first_weights)
{
    const char *prefixes[] = {"", "transformer."}, *saved = temp_path("saved");
    double losses[2];
    for (int i = 0; i < 2; i++) {
        struct outcome run = GPT("--init", write_tiny_gpt("named", prefixes[i], 64, NULL), "--text",
                                 write_alphabet(), "--steps", "2", "--save", saved);
        losses[i] = json_field(run.json, "loss");
        clamp_weights *file = clamp_weights_open(ctx, saved);
        CHECK(clamp_weights_find(file, i ? "transformer.ln_f.bias" : "ln_f.bias"));
        clamp_weights_close(&file);
    }
    CHECK(losses[0] == losses[1]);
}

TEST(bad_tokens_are_named)
{
    CHECK_EXIT(TINY("--tokens", write_tokens(CLAMP_DIMS(40), 0, 240)), 1,
               "token 256 at position 16");
    CHECK_EXIT(TINY("--tokens", write_tokens(CLAMP_DIMS(2, 18), 0, 0)), 1, "rows of 2 to 17");
    CHECK_EXIT(TINY("--tokens", write_tokens(CLAMP_DIMS(2, 2, 2), 0, 0)), 1, "3 axes");
    CHECK_EXIT(TINY("--text", write_temp_file("one", "", 0, "a", 1)), 1, "takes two");
    CHECK_EXIT(TINY("--text", write_tokens(CLAMP_DIMS(40), 0, 0)), 1, "with --tokens");
    CHECK_EXIT(TINY("--text", write_temp_file("gz", "", 0, "\x1f\x8b\x08.", 4)), 1, "gunzip");
    CHECK_EXIT(TINY("--text", "/"), 1, "cannot read /", "directory");
    CHECK_EXIT(GPT("--steps", "1"), 2, "needs either --text");
    CHECK_EXIT(CLAMP("train", "--model", "cnn", "--text", "x"), 2, "for --model gpt");
}

TEST(weights_of_another_architecture_are_refused)
{
    const char *text = write_alphabet(), *other = temp_path("other");
    const clamp_named_tensor head = {"lm_head.weight",
                                     clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(256, 64))};
    CHECK_EXIT(GPT("--text", text, "--init", write_tiny_gpt("untied", "", 64, &head)), 1,
               "lm_head.weight differs");
    CHECK_EXIT(GPT("--text", text, "--init", write_tiny_gpt("narrow", "", 48, NULL)), 1,
               "width of 48");
    CHECK(clamp_weights_save(ctx, other, &head, 1, NULL));
    CHECK_EXIT(GPT("--text", text, "--init", other), 1, "not a GPT-2", "wte.weight");
}
