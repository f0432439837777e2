/* The sizes that mlp and cnn take from their data. */
#include "support/program.h"

enum { COUNT = 6 };

#define NOISE(...) clamp_uniform(ctx, CLAMP_F32, CLAMP_DIMS(COUNT, __VA_ARGS__), 0, 1)
#define LABELS VECTOR(CLAMP_I32, 0, 1, 2, 2, 1, 0)
#define ONE_HOT(dtype, hot, cold)                                                                  \
    VALUES(dtype, CLAMP_DIMS(COUNT, 3), hot, cold, cold, cold, hot, cold, cold, cold, hot, cold,   \
           cold, hot, cold, hot, cold, hot, cold, cold)
#define DATA(inputs, target) ARRAYS("data", {"arr_0", inputs}, {"target", target})
#define RUN(model, ...)                                                                            \
    CLAMP("train", "--model", model, "--json", "--precision", "fp32", "--steps", "0", __VA_ARGS__)

static bool has_size(const char *path, const char *name, int axis, int64_t size)
{
    return clamp_tensor_size(stored_tensor(path, name), axis) == size;
}

TEST(the_mlp_takes_rows_of_any_length_and_labels_in_any_form)
{
    const char *saved = temp_path("rows");
    clamp_tensor *rows = NOISE(5);
    const char *data = DATA(rows, LABELS);
    struct outcome run = RUN("mlp", "--data", data, "--test-data", data, "--steps", "40", "--lr",
                             "0.003", "--save", saved);
    CHECK(json_field(run.json, "accuracy") == 1);
    CHECK(has_size(saved, "fc1.weight", 1, 5) && has_size(saved, "fc3.weight", 0, 3));

    double loss = json_field(run.json, "test_loss");
#define TESTED_ON(target)                                                                          \
    (data = DATA(rows, target), RUN("mlp", "--init", saved, "--data", data, "--test-data", data))
    CHECK_EQ(json_field(TESTED_ON(ONE_HOT(CLAMP_U8, 1, 0)).json, "test_loss"), loss);
    run = TESTED_ON(ONE_HOT(CLAMP_F32, 0.8, 0.1));
    CHECK(json_field(run.json, "accuracy") == 1 && json_field(run.json, "test_loss") > 0.639);
    CHECK_EXIT(TESTED_ON(ONE_HOT(CLAMP_F32, 1, -1)), 1, "-1 at position 1", "from 0 to 1");
    CHECK_EXIT(TESTED_ON(VECTOR(CLAMP_I32, 0, 1, 3, 0, 0, 0)), 1, "label 3 at position 2",
               "0 to 2");
    CHECK_EXIT(TESTED_ON(VECTOR(CLAMP_F32, 0, 0.5, 1, 0, 0, 0)), 1, "label 0.5", "whole numbers");
}

TEST(the_cnn_takes_channels_first_or_last)
{
    const char *saved = temp_path("colour");
    clamp_tensor *first = NOISE(3, 9, 6), *last = clamp_permute(first, CLAMP_DIMS(0, 2, 3, 1));
    struct outcome run = RUN("cnn", "--data", DATA(first, LABELS), "--save", saved);
    CHECK_EXIT(run, 0, "height 9 and width 6, in 3 channels");
    CHECK(has_size(saved, "conv1.weight", 1, 3) && has_size(saved, "fc1.weight", 1, 128));
    double loss = json_field(run.json, "loss");
    CHECK_EQ(json_field(RUN("cnn", "--data", DATA(last, LABELS)).json, "loss"), loss);

    CHECK_EXIT(RUN("cnn", "--data", DATA(NOISE(1, 3), LABELS)), 0, "height 1 and width 3");
    CHECK_EXIT(RUN("cnn", "--data", DATA(NOISE(12), LABELS)), 1, "[6, 12]", "--model mlp");
    CHECK_EXIT(RUN("cnn", "--data", DATA(first, LABELS), "--test-data",
                   ARRAYS("test", {"x", last}, {"target", LABELS})),
               1, "differ in shape", "[6, 3, 9, 6]", "[6, 9, 6, 3]");
}

TEST(a_part_of_mnist_keeps_ten_classes_and_weights_keep_theirs)
{
    const char *images = temp_path("images"), *labels = temp_path("labels");
    const char *saved = temp_path("ten");
    clamp_tensor *pixels = NOISE(28, 28, 1);
    CHECK(clamp_npy_save(pixels, images) && clamp_npy_save(LABELS, labels));
    double loss = json_field(
        RUN("mlp", "--images", images, "--labels", labels, "--save", saved).json, "loss");
    CHECK(has_size(saved, "fc3.bias", 0, 10));
    CHECK_EQ(json_field(RUN("mlp", "--data", DATA(pixels, LABELS), "--init", saved).json, "loss"),
             loss);
}

TEST(arrays_that_cannot_be_told_apart_are_listed)
{
    CHECK_EXIT(RUN("mlp", "--data", ARRAYS("data", {"x", NOISE(5)}, {"y", LABELS})), 1,
               "lacks images, target", "It has x, y");
    CHECK_EXIT(RUN("gpt", "--data", "x"), 2, "--text or --tokens");
    CHECK_EXIT(RUN("mlp", "--data", "x", "--images", "x"), 2, "not both");
}
