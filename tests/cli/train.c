#include "support/files.h"
#include "support/program.h"

#include <sys/stat.h>

enum { IMAGES = 50, PIXELS = 28 * 28 };

static const char *images, *labels;

static const char *write_labels(const char *name, uint8_t count, int bad_at)
{
    uint8_t values[IMAGES];
    for (int i = 0; i < IMAGES; i++)
        values[i] = (uint8_t)(i == bad_at ? 200 : i % 10);
    return write_temp_file(name, (uint8_t[]){0, 0, 8, 1, 0, 0, 0, count}, 8, values, count);
}

/* Each class is a bright row of its own. */
static const char *write_images(const char *name, size_t cut)
{
    static uint8_t pixels[IMAGES][28][28];
    for (int i = 0; i < IMAGES; i++)
        memset(pixels[i][i % 10], 200 + i, 28);
    return write_temp_file(name, (uint8_t[]){0, 0, 8, 3, 0, 0, 0, IMAGES, 0, 0, 0, 28, 0, 0, 0, 28},
                           16, pixels, sizeof pixels - cut);
}

#define TRAIN(...)                                                                                 \
    (images = write_images("my imägés", 0), labels = write_labels("labels", IMAGES, -1),           \
     CLAMP("train", "--model", "mlp", "--json", "--images", images, "--labels", labels,            \
           __VA_ARGS__))

TEST(fashion_mnist_trains_by_default)
{
    struct outcome run = CLAMP("train", "--model", "mlp", "--steps", "60", "--json");
    CHECK_EXIT(run, 0, "preparing CLBlast", "step 60/60", "loss ", "scale ", "ms/step", "left");
    CHECK(!strstr(run.err, "scales"));
    CHECK(json_field(run.json, "accuracy") > 0.72 && json_field(run.json, "loss") < 0.8);
    CHECK(json_field(run.json, "steps") == 60 && json_field(run.json, "applied") == 60);
    CHECK(json_field(run.json, "skipped") == 0 && json_field(run.json, "replayed") == 0);
    CHECK(json_field(run.json, "scale") == 65536 && json_field(run.json, "step_ms") > 0);
    CHECK(json_field(run.json, "peak_bytes") > 669706 * 18);
    CHECK(json_is_string(json_object_get(run.json, "device")));
    CHECK(json_is_array(json_object_get(run.json, "pinned")));
    CHECK(json_is_object(json_object_get(run.json, "causes")));
}

TEST(epochs_cover_the_data_and_the_log_has_each_step)
{
    const char *log = temp_path("log.jsonl");
    struct outcome run = TRAIN("--epochs", "4", "--batch", "16", "--log", log, "--precision",
                               "bf16", "--test-images", images, "--test-labels", labels);
    CHECK(json_field(run.json, "steps") == 16 && json_field(run.json, "accuracy") == 1);

    char *text = read_text_file(log);
    int count = 0;
    double loss = NAN;
    for (char *line = strtok(text, "\n"); line; line = strtok(NULL, "\n")) {
        json_t *record = json_loads(line, 0, NULL);
        CHECK(json_field(record, "step") == ++count && json_field(record, "grad_norm") > 0);
        loss = json_field(record, "loss");
        json_decref(record);
    }
    CHECK(count == 16 && loss == json_field(run.json, "loss"));
    free(text);
}

/* With a rate of 0, a batch has the same loss whenever the optimizer steps. */
TEST(the_loss_is_the_last_batchs_also_when_accumulating)
{
    const char *steps[] = {"2", "3", "4"};
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
#define STILL "--lr", "0", "--batch", "16", "--steps", steps[i]
        double alone = json_field(TRAIN(STILL).json, "loss");
        CHECK(alone > 2 && json_field(TRAIN(STILL, "--accumulate", "3").json, "loss") == alone);
    }
}

TEST(every_path_may_have_spaces_and_accents)
{
    const char *saved = temp_path("état 1/réseau à moi"), *log = temp_path("état 1/jour nal é");
    const char *page = temp_path("état 1/résumé 日本.html"), *rules = temp_path("état 1/règle s");
    CHECK(mkdir(temp_path("état 1"), 0700) == 0);
    CHECK_EXIT(TRAIN("--steps", "1", "--save", saved, "--save-policy", rules), 0, saved, rules);
    struct outcome run =
        TRAIN("--steps", "2", "--resume", saved, "--policy", rules, "--log", log, "--report", page);
    CHECK(run.status == 0 && json_field(run.json, "applied") == 2);
    struct bytes html = file_bytes(page), lines = file_bytes(log);
    CHECK(strstr(html.data, saved) && strstr(html.data, images));
    CHECK(strncmp(lines.data, "{\"step\": 2,", 11) == 0);
    run = TRAIN("--init", log);
    CHECK(run.json && strstr(json_string_value(json_object_get(run.json, "error")), log));
}

TEST(the_seed_fixes_the_run)
{
    double loss = json_field(TRAIN("--steps", "6", "--batch", "16", "--seed", "7").json, "loss");
    CHECK(json_field(TRAIN("--steps", "6", "--batch", "16", "--seed", "7").json, "loss") == loss);
    CHECK(fabs(json_field(TRAIN("--steps", "6", "--batch", "16").json, "loss") - loss) > 0);
}

TEST(bad_files_are_named)
{
    CHECK_EXIT(TRAIN("--images", "missing.idx"), 1, "missing.idx", "No such file");
    CHECK_EXIT(TRAIN("--images", write_images("short", 1)), 1, "short", "cut off");
    CHECK_EXIT(TRAIN("--images", labels), 1, "labels' file");
    CHECK_EXIT(TRAIN("--labels", write_labels("fewer", 49, -1)), 1, "50 images", "49 values");
    CHECK_EXIT(TRAIN("--steps", "0", "--labels", write_labels("stray", IMAGES, 17)), 0,
               "201 classes", "only 11");
    CHECK_EXIT(TRAIN("--log", temp_path("no/folder")), 1, "cannot write the log");
    CHECK_EXIT(TRAIN("--log", "/dev/full"), 1, "cannot write the log", "No space");
}

TEST(images_of_bits_get_a_warning)
{
    const char *bits = temp_path("bits.npy");
    clamp_npy_save(clamp_full(ctx, CLAMP_U8, CLAMP_DIMS(IMAGES, PIXELS), 1), bits);
    CHECK_EXIT(TRAIN("--images", bits, "--steps", "0"), 0, "only 0 and 1", "as floats");
    CHECK(!strstr(TRAIN("--steps", "0").err, "only 0 and 1"));
}

static const char *save_npy(const char *name, clamp_tensor *tensor)
{
    CHECK(clamp_npy_save(tensor, temp_path(name)));
    return temp_path(name);
}

TEST(training_and_test_images_on_different_scales_are_named)
{
    clamp_tensor *bytes = clamp_cast(clamp_npy_load(ctx, write_images("bytes", 0)), CLAMP_F32);
#define AGAINST_BYTES(tensor)                                                                      \
    "--steps", "0", "--test-images", images, "--test-labels", labels, "--images",                  \
        save_npy("floats", tensor)
    CHECK_EXIT(TRAIN(AGAINST_BYTES(bytes)), 0, "different scales", "0 to 225 (floats",
               "0 to 0.882 (uint8");
    CHECK_EXIT(TRAIN(AGAINST_BYTES(clamp_sub_scalar(clamp_div_scalar(bytes, 127.5), 1))), 0,
               "different scales");
    clamp_tensor *same = clamp_div_scalar(bytes, 255);
    clamp_tensor_assign(clamp_slice(same, 0, 0, 1, 1),
                        clamp_full(ctx, CLAMP_F32, CLAMP_DIMS(1, 28, 28), 1e4));
    struct outcome run = TRAIN(AGAINST_BYTES(same));
    CHECK(run.status == 0 && !strstr(run.err, "scales"));
}

TEST(an_output_cannot_overwrite_another_file_of_the_run)
{
    const char *out = temp_path("out");
    CHECK_EXIT(TRAIN("--log", images), 2, "--log and --images both name");
    CHECK_EXIT(TRAIN("--save", out, "--report", out), 2, "--save and --report both name");
}

TEST(the_cnn_learns)
{
    struct outcome run = TRAIN("--model", "cnn", "--epochs", "6", "--batch", "10", "--test-images",
                               images, "--test-labels", labels);
    CHECK(json_field(run.json, "applied") == 30 && json_field(run.json, "accuracy") == 1);
}
