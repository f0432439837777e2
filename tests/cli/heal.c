/* `clamp train` on float images that nobody normalised or cleaned. */
#include "support/program.h"

enum { IMAGES = 120, SIDE = 28, PIXELS = SIDE * SIDE, CLASSES = 10 };

static float pixels[IMAGES][PIXELS];

/* Each class is two bright rows of its own, on dim noise. */
static void draw_images(double brightest)
{
    uint64_t state = 1;
    for (int i = 0; i < IMAGES; i++) {
        for (int k = 0; k < PIXELS; k++) {
            bool bright = k / (2 * SIDE) == i % CLASSES;
            pixels[i][k] = (float)(brightest * (0.9 * bright + random_between(&state, 0, 0.1)));
        }
    }
}

static const char *write_images(const char *name)
{
    const char *path = temp_path(name);
    clamp_npy_save(clamp_from_host(ctx, CLAMP_F32, CLAMP_DIMS(IMAGES, SIDE, SIDE), pixels), path);
    return path;
}

static const char *write_labels(void)
{
    const char *path = temp_path("labels.npy");
    int32_t labels[IMAGES];
    for (int i = 0; i < IMAGES; i++)
        labels[i] = i % CLASSES;
    clamp_npy_save(clamp_from_host(ctx, CLAMP_I32, CLAMP_DIMS(IMAGES), labels), path);
    return path;
}

#define TRAIN(images, ...)                                                                         \
    CLAMP("train", "--model", "mlp", "--json", "--batch", "10", "--no-shuffle", "--images",        \
          images, "--labels", write_labels(), __VA_ARGS__)
#define TESTED_ON(images) "--test-images", images, "--test-labels", write_labels()

static size_t size_of(struct outcome run, const char *key)
{
    const json_t *value = json_object_get(run.json, key);
    return json_is_array(value) ? json_array_size(value) : json_object_size(value);
}

static double count_of_cause(struct outcome run, const char *cause)
{
    return json_field(json_object_get(run.json, "causes"), cause);
}

TEST(images_far_from_normalised_train_as_in_fp32)
{
    const struct {
        const char *model, *level;
        double brightest;
    } cases[] = {{"mlp", "O1", 255}, {"mlp", "O1", 60000}, {"mlp", "O2", 1e6}, {"cnn", "O1", 1e6}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        draw_images(cases[i].brightest);
        const char *images = write_images("bright.npy");
#define SETUP "--model", cases[i].model, "--steps", "36", TESTED_ON(images)
        CHECK_EQ(json_field(TRAIN(images, SETUP, "--precision", "fp32").json, "accuracy"), 1);
        struct outcome run = TRAIN(images, SETUP, "--opt-level", cases[i].level);
        CHECK_EQ(json_field(run.json, "accuracy"), 1);
        CHECK_EQ(json_field(run.json, "applied"), 36);
        if (cases[i].brightest == 255)
            CHECK_EQ(size_of(run, "pinned"), 0);
        if (cases[i].brightest > 65504)
            CHECK_EXIT(run, 0, "overflowed fp16", "Pinned", "normalising");
    }
}

TEST(skip_mode_stops_and_blames_the_forward_pass)
{
    draw_images(1e6);
    struct outcome run =
        TRAIN(write_images("bright.npy"), "--on-overflow", "skip", "--steps", "60");
    CHECK_EXIT(run, 1, "50 steps in a row", "forward pass");
    CHECK(json_field(run.json, "applied") == 0 && json_field(run.json, "scale") == 65536);
}

/* In batches 3, 3, 8 and 12. */
static const char *write_spoiled_images(void)
{
    draw_images(1);
    pixels[24][100] = pixels[29][0] = pixels[70][PIXELS - 1] = NAN;
    pixels[IMAGES - 1][5] = INFINITY;
    return write_images("spoiled.npy");
}

/* Bit n stands for step n. */
static unsigned skipped_in_log(const char *path)
{
    unsigned skipped = 0;
    char *text = read_text_file(path);
    for (char *line = strtok(text, "\n"); line; line = strtok(NULL, "\n")) {
        json_t *record = json_loads(line, 0, NULL);
        if (json_is_false(json_object_get(record, "applied")))
            skipped |= 1u << (int)json_field(record, "step");
        json_decref(record);
    }
    free(text);
    return skipped;
}

TEST(only_the_batches_with_a_nan_are_skipped)
{
    const char *images = write_spoiled_images(), *log = temp_path("log.jsonl");
    const char *setups[][2] = {{"mlp", "fp16"}, {"mlp", "bf16"}, {"mlp", "fp32"}, {"cnn", "fp16"}};
    for (size_t i = 0; i < COUNT_OF(setups); i++) {
        struct outcome run =
            TRAIN(images, "--model", setups[i][0], "--precision", setups[i][1], "--log", log);
        CHECK_EXIT(run, 0, "step 3: the input \"images\"", "NaN", "first at [4, ",
                   "spoiled.npy has NaN or infinity in 4 of its rows", "row 24, 29, 70, 119");
        CHECK_EQ(skipped_in_log(log), 1 << 3 | 1 << 8 | 1 << 12);
        CHECK(json_field(run.json, "applied") == 9 && count_of_cause(run, "bad_input") == 3);
        CHECK(size_of(run, "pinned") == 0 && size_of(run, "causes") == 1);
        CHECK_EQ(json_field(run.json, "scale"), strcmp(setups[i][1], "fp16") == 0 ? 65536 : 1);
    }
}

static bool is_null(const json_t *object, const char *key)
{
    return json_is_null(json_object_get(object, key));
}

/* Jansson takes no NaN or Infinity, so whatever it parses is strict JSON. */
TEST(json_stays_valid_when_the_loss_is_nan)
{
    const char *images = write_spoiled_images(), *log = temp_path("log.jsonl");
    const char *modes[] = {"skip", "replay", "heal"};
    for (size_t i = 0; i < COUNT_OF(modes); i++) {
        struct outcome run = TRAIN(images, "--steps", "3", "--on-overflow", modes[i], "--log", log,
                                   TESTED_ON(images));
        CHECK(run.status == 0 && is_null(run.json, "loss") && is_null(run.json, "test_loss"));
        char *text = read_text_file(log), *line = strstr(text, "{\"step\": 3");
        json_t *record = json_loads(line, 0, NULL);
        CHECK(is_null(record, "loss") && json_is_false(json_object_get(record, "applied")));
        CHECK(strcmp(modes[i], "heal") != 0 ||
              json_is_object(json_array_get(json_object_get(record, "diagnoses"), 0)));
        json_decref(record);
        free(text);
    }
    CHECK(is_null(TRAIN(images, "--steps", "3", "--accumulate", "2").json, "loss"));
    struct outcome audit =
        CLAMP("audit", "--model", "mlp", "--json", "--images", images, "--labels", write_labels());
    CHECKF(json_object_size(audit.json) > 1 && strstr(audit.out, "\"loss\": null"), "%s",
           audit.out);
}

TEST(accumulation_loses_only_those_batches_and_resumes_exactly)
{
    const char *images = write_spoiled_images(), *saved = temp_path("saved");
    struct outcome run = TRAIN(images, "--accumulate", "3", "--steps", "23");
    CHECK(json_field(run.json, "skipped") == 5 && json_field(run.json, "applied") == 6);
    double loss = json_field(run.json, "loss");

    TRAIN(images, "--accumulate", "3", "--steps", "3", "--save",
          saved); /* two batches accumulated */
    run = TRAIN(images, "--accumulate", "3", "--steps", "23", "--resume", saved);
    CHECK(json_field(run.json, "skipped") == 5 && count_of_cause(run, "bad_input") == 5);
    CHECK(json_field(run.json, "loss") == loss);
}

TEST(evaluation_that_overflows_is_done_in_fp32)
{
    draw_images(1);
    const char *dim = write_images("dim.npy");
    draw_images(1e6);
    struct outcome run = TRAIN(dim, "--steps", "36", TESTED_ON(write_images("bright.npy")));
    CHECK_EXIT(run, 0, "fc1/linear#0 overflowed fp16 in evaluation");
    CHECK(json_field(run.json, "accuracy") == 1 && json_field(run.json, "test_loss") >= 0);
    CHECK_EXIT(TRAIN(write_spoiled_images(), "--steps", "0"), 0, "not finite in 3", "even in fp32");
}

TEST(a_run_that_applies_nothing_says_so)
{
    CHECK_EXIT(TRAIN(write_spoiled_images(), "--steps", "2", "--accumulate", "4"), 0, "not moved");
}

TEST(a_rate_that_is_too_high_is_named_in_the_log_the_json_and_the_report)
{
    draw_images(1);
    const char *images = write_images("dim.npy"), *log = temp_path("log.jsonl"),
               *page = temp_path("page.html");
    const char *precisions[] = {"fp16", "bf16"};
    for (size_t i = 0; i < COUNT_OF(precisions); i++) {
        struct outcome run = TRAIN(images, "--lr", "10", "--steps", "6", "--precision",
                                   precisions[i], "--log", log, "--report", page);
        CHECK_EXIT(run, 0, "the run diverged", "learning rate of 10");
        CHECK(!strstr(run.err, "normalising") && count_of_cause(run, "diverged") >= 1);
        char *lines = read_text_file(log), *html = read_text_file(page);
        CHECK(strstr(lines, "\"cause\": \"diverged\"") && strstr(lines, "\"lr\": 10.0, \"loss\""));
        CHECK(strstr(html, "<h2>The run diverged</h2>") && !strstr(html, ">none<"));
        free(lines);
        free(html);
    }
}

TEST(the_pins_of_one_wild_image_go_again)
{
    draw_images(1);
    pixels[13][0] = 1e9f;
    const char *images = write_images("wild.npy");
    struct outcome run =
        TRAIN(images, "--steps", "2", "--clip", "1", "--report", temp_path("page.html"));
    CHECK_EXIT(run, 0, "Nothing is left in 16 bits");
    char *html = read_text_file(temp_path("page.html"));
    CHECK(size_of(run, "pinned") > 0 && !strstr(html, "Use fp16"));
    free(html);
    run = TRAIN(images, "--steps", "12", "--clip", "1");
    CHECK_EXIT(run, 0, "step 10: released the pins");
    CHECK_EQ(size_of(run, "pinned"), 0);
    CHECK(size_of(TRAIN(images, "--steps", "12", "--clip", "1", "--check-every", "0"), "pinned") >
          0);
}
