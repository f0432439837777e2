/* train, audit, run and inspect on the graphs of fixtures/graphs/make.py. */
#include "support/program.h"

#define GRAPH(name) (TESTS_FOLDER "/fixtures/graphs/" name ".onnx")
#define WITH(command, graph, data, ...)                                                            \
    CLAMP(command, "--model", graph, "--data", data, "--precision", "fp32", "--json", __VA_ARGS__)
#define EVALUATE(graph, data, loss) evaluate(GRAPH(graph), data, loss)
#define DATA(...) ARRAYS("data", __VA_ARGS__)

/* `linear` doubles the second column. */
#define ROWS(dtype) VALUES(dtype, CLAMP_DIMS(5, 2), 1, 0, 0, 1, 3, 1, 1, 1, 0, 4)
#define X                                                                                          \
    {                                                                                              \
        "x", ROWS(CLAMP_F32)                                                                       \
    }
#define LABELS(...)                                                                                \
    {                                                                                              \
        "target", VECTOR(CLAMP_I32, __VA_ARGS__)                                                   \
    }
#define GAIN                                                                                       \
    {                                                                                              \
        "gain", VECTOR(CLAMP_F32, 10)                                                              \
    }

static struct outcome evaluate(const char *graph, const char *data, const char *loss)
{
    return WITH("train", graph, data, "--steps", "0", "--test-data", data, "--loss", loss,
                "--batch", "4");
}

static double loss_of(struct outcome run)
{
    CHECKF(run.status == 0, "%s", run.err);
    return json_field(run.json, "loss");
}

/* The cross-entropy of two logits, the label's being ahead by `lead`. */
static double two_class_loss(double lead)
{
    return log1p(exp(-lead));
}

TEST(run_joins_batches_on_the_axis_of_the_examples)
{
    const char *out = temp_path("out"), *graphs[] = {GRAPH("linear"), GRAPH("linear_of_4")};
    const char *data = DATA({"arr_0", ROWS(CLAMP_U8)});
    for (size_t i = 0; i < COUNT_OF(graphs); i++) {
        struct outcome run = CLAMP("run", "--model", graphs[i], "--data", data, "--output", out,
                                   "--batch", "2", "--json");
        CHECK_EXIT(run, 0, "in fp16", "not divided by 255", "last_row has no axis of examples");
        CHECK(clamp_tensor_dtype(stored_tensor(out, "y")) == CLAMP_F32);
        CHECK_VALUES(stored_tensor(out, "y"), 0, 1, 0, 0, 2, 3, 2, 1, 2, 0, 8);
        CHECK_VALUES(stored_tensor(out, "columns"), 0, 1, 0, 3, 1, 0, 0, 2, 2, 2, 8);
        CHECK_EQ(clamp_tensor_size(stored_tensor(out, "last_row"), 0), i ? 2 : 3);
    }
    const char *weights =
        ARRAYS("weights", {"weight", VALUES(CLAMP_F32, CLAMP_DIMS(2, 2), 0, 0, 7, 9)});
    CHECK_EQ(WITH("run", graphs[0], data, "--output", out, "--init", weights).status, 0);
    CHECK_VALUES(stored_tensor(out, "last_row"), 0, 7, 9);

    CHECK_EXIT(WITH("run", GRAPH("pairs"), data, "--output", out, "--batch", "4"), 1,
               "[4, 4] for 4 examples", "cannot be joined");
    CHECK_EXIT(WITH("run", GRAPH("pairs"), data, "--output", out), 0, "y [5, 5]");
    CHECK_EXIT(WITH("run", graphs[0], data, "--output", data), 2, "--output and --data both");
}

TEST(a_scalar_output_is_the_mean_over_the_examples_whatever_the_batches)
{
    const char *out = temp_path("out"), *data = DATA(X, GAIN);
    const char *graphs[] = {GRAPH("own_loss"), GRAPH("own_loss_of_4")};
    for (size_t i = 0; i < COUNT_OF(graphs); i++) {
        CHECK_EXIT(WITH("run", graphs[i], data, "--output", out, "--batch", "4"), 0, "weighted");
        CHECK_VALUES(stored_tensor(out, "loss"), 1e-5, 19);
        CHECK_NEAR(loss_of(WITH("train", graphs[i], data, "--steps", "0", "--batch", "4")), 19,
                   1e-5);
    }
    const char *few = DATA({"x", clamp_slice(ROWS(CLAMP_F32), 0, 0, 2, 1)}, GAIN);
    CHECK_NEAR(loss_of(WITH("train", graphs[1], few, "--steps", "0")), 7.5, 1e-5);
    CHECK_EXIT(WITH("train", graphs[1], few, "--steps", "1"), 1, "has 2 examples",
               "dynamic_shapes");
}

TEST(cross_entropy_finds_the_class_axis_and_leaves_ignored_labels_out)
{
    double expected = (two_class_loss(1) + two_class_loss(-1) + two_class_loss(8)) / 3;
    const char *data = DATA(X, LABELS(0, -100, 1, -100, 1));
    CHECK_NEAR(loss_of(EVALUATE("linear", data, "cross-entropy")), expected, 1e-6);
    struct outcome run = EVALUATE("linear_of_4", data, "cross-entropy");
    CHECK_NEAR(loss_of(run), expected, 1e-6);
    CHECK_NEAR(json_field(run.json, "accuracy"), 2.0 / 3, 1e-6);

    clamp_tensor *ids = VALUES(CLAMP_F32, CLAMP_DIMS(1, 2), 0, 2);
    expected = (log(2 + exp(1)) - 1 + log(2 + exp(3)) - 3) / 2;
    CHECK_NEAR(loss_of(EVALUATE("tagger", DATA({"ids", ids}, {"target", ids}), "cross-entropy")),
               expected, 1e-6);
    clamp_tensor *one_hot = VALUES(CLAMP_U8, CLAMP_DIMS(1, 2, 3), 1, 0, 0, 0, 0, 1);
    CHECK_NEAR(
        loss_of(EVALUATE("tagger", DATA({"ids", ids}, {"target", one_hot}), "cross-entropy")),
        expected, 1e-6);

    data = DATA({"x", VALUES(CLAMP_F32, CLAMP_DIMS(1, 2, 2, 2), 1, 1, 1, 1, 0, 1, 2, 3)},
                {"target", VALUES(CLAMP_U8, CLAMP_DIMS(1, 1, 2, 2), 0, 1, 1, 0)});
    run = EVALUATE("segmenter", data, "cross-entropy");
    CHECK_EXIT(run, 0, "Taking axis 1");
    CHECK_NEAR(loss_of(run), (2 * two_class_loss(1) + two_class_loss(3) + two_class_loss(-5)) / 4,
               1e-6);
    CHECK_EQ(json_field(run.json, "accuracy"), 0.75);
}

TEST(a_vector_serves_as_the_target_of_one_output)
{
    const char *data = DATA(X, LABELS(1, 1, 0, 1, 1));
    CHECK_NEAR(loss_of(EVALUATE("one_output", data, "mse")), (0 + 1 + 25 + 4 + 49) / 5.0, 1e-5);
    CHECK_NEAR(loss_of(EVALUATE("one_output", data, "bce")),
               (two_class_loss(1) + two_class_loss(2) + two_class_loss(-5) + two_class_loss(3) +
                two_class_loss(8)) /
                   5,
               1e-6);
    CHECK_EXIT(EVALUATE("one_output", data, "cross-entropy"), 1, "--loss bce");
    CHECK_EXIT(EVALUATE("one_output", DATA(X, LABELS(1, -1, 1, 1, 1)), "bce"), 1, "from 0 to 1");
}

#define EXPORT(name) (TESTS_FOLDER "/fixtures/onnx/" name ".onnx")

TEST(a_squeezed_output_serves_in_a_last_batch_of_one)
{
    const char *data =
        DATA({"x", clamp_full(ctx, CLAMP_F32, CLAMP_DIMS(5, 4), 1)}, LABELS(1, 1, 1, 1, 1));
    CHECK_NEAR(loss_of(evaluate(EXPORT("squeezed"), data, "bce")),
               loss_of(WITH("train", EXPORT("squeezed"), data, "--steps", "0", "--test-data", data,
                            "--loss", "bce")),
               1e-6);
}

TEST(run_says_when_batches_cut_a_sequence)
{
    const char *data = DATA({"x", clamp_full(ctx, CLAMP_F32, CLAMP_DIMS(5, 4), 1)});
    const char *out = temp_path("out");
    CHECK_EXIT(WITH("run", EXPORT("time_first"), data, "--output", out, "--batch", "4"), 0,
               "batch_first");
    struct outcome run = WITH("run", EXPORT("squeezed"), data, "--output", out, "--batch", "4");
    CHECK(run.status == 0 && !strstr(run.err, "batch_first"));
}

TEST(a_graph_trains_saves_and_resumes)
{
    const char *whole = temp_path("whole"), *parts = temp_path("parts");
#define SGD "--optimizer", "sgd", "--lr", "0.5"
    WITH("train", GRAPH("own_loss"), DATA(X, GAIN), SGD, "--save", whole);
    CHECK_VALUES(stored_tensor(whole, "weight"), 1e-5, -1.5, -2.5, -3.5, -1.5);

    const char *data = DATA(X, LABELS(0, 0, 1, 1, 0));
#define FIXED(...) WITH("train", GRAPH("linear_of_4"), data, "--loss", "cross-entropy", __VA_ARGS__)
    struct outcome run = FIXED("--epochs", "3", "--save", whole);
    CHECK_EXIT(run, 0, "leaves out the last 1 of its 5", "dynamic_shapes");
    CHECK_EQ(json_field(run.json, "applied"), 3);
    FIXED("--epochs", "1", "--save", parts);
    FIXED("--epochs", "3", "--save", parts, "--resume", parts);
    CHECK(same_files(whole, parts));
    CHECK_EXIT(FIXED("--batch", "2"), 1, "only batches of 4", "dynamic_shapes");
    CHECK_EXIT(FIXED("--freeze", "nonesuch"), 1, "nonesuch");
}

TEST(accumulated_batches_count_by_their_labels)
{
    const char *whole = temp_path("whole"), *parts = temp_path("parts");
    const char *data = DATA(X, LABELS(1, -100, 1, 0, 0));
#define STEP(...)                                                                                  \
    WITH("train", GRAPH("linear"), data, "--loss", "cross-entropy", SGD, "--no-shuffle",           \
         __VA_ARGS__)
    STEP("--save", whole);
    STEP("--save", parts, "--batch", "3", "--accumulate", "2");
    clamp_tensor *difference =
        clamp_sub(stored_tensor(whole, "weight"), stored_tensor(parts, "weight"));
    CHECK_VALUES(difference, 1e-6, 0, 0, 0, 0);
}

TEST(a_bad_last_row_is_named_and_does_not_cost_the_checkpoint)
{
    const char *data = DATA({"x", VALUES(CLAMP_F32, CLAMP_DIMS(2, 2), 1, 2, NAN, 0)}, LABELS(0, 1));
    CHECK_EXIT(STEP("--batch", "1", "--save", temp_path("saved")), 0, "x has NaN", "row 1",
               "saved step 2");
}

TEST(an_audit_takes_a_small_file_whole)
{
    const char *page = temp_path("audit.html");
    clamp_tensor *rows = clamp_full(ctx, CLAMP_F32, CLAMP_DIMS(40, 2), 1);
    clamp_tensor_assign(clamp_slice(rows, 0, 39, 40, 1), VECTOR(CLAMP_F32, 1, 60000));
    const char *data = DATA({"x", rows}, GAIN);
#define AUDIT(...)                                                                                 \
    CLAMP("audit", "--model", GRAPH("own_loss"), "--data", data, "--no-shuffle", __VA_ARGS__)
    struct outcome run = AUDIT("--report", page);
    CHECKF(run.status == 0 && strstr(run.out, "overflowed fp16"), "%s%s", run.out, run.err);
    CHECK(strstr(file_bytes(page).data, "own_loss.onnx"));
    CHECK_EXIT(AUDIT("--batch", "8"), 0, "8 of the 40 examples");
}

TEST(data_that_does_not_fit_is_explained)
{
#define TRAIN(graph, data, ...) WITH("train", GRAPH(graph), data, "--steps", "1", __VA_ARGS__)
#define MSE "--loss", "mse"
    CHECK_EXIT(TRAIN("own_loss", DATA(X, {"gian", VECTOR(CLAMP_F32, 1)}), "--seed", "0"), 1,
               "lacks gain", "gian", "takes x, gain");
    CHECK_EXIT(TRAIN("own_loss", DATA(X, {"gain", ROWS(CLAMP_F32)}), "--seed", "0"), 1, "[5, 2]",
               "no axis of examples");
    CHECK_EXIT(TRAIN("own_loss", DATA(X, GAIN, LABELS(1, 2, 3, 4, 5)), MSE), 1, "leave --loss out");
    CHECK_EXIT(TRAIN("linear", DATA(X), "--seed", "0"), 1, "not a scalar", "--loss mse");
    CHECK_EXIT(TRAIN("linear", DATA(X), MSE), 1, "lacks target");
    CHECK_EXIT(TRAIN("linear", DATA(X, LABELS(0, 1)), MSE), 1, "x has 5 examples", "target has 2");
    CHECK_EXIT(TRAIN("linear", DATA(X, LABELS(0, 1, 1, 1, 1)), MSE), 1, "the output's shape");
    CHECK_EXIT(TRAIN("linear", DATA({"x", VECTOR(CLAMP_F32, 1, 2)}, LABELS(0, 1)), MSE), 1,
               "shape [2]", "[?, 2]");
    CHECK_EXIT(
        TRAIN("tagger", DATA({"ids", VALUES(CLAMP_F32, CLAMP_DIMS(1, 1), 0.5)}, LABELS(0)), MSE), 1,
        "0.5 at position 0", "whole numbers");
    CHECK_EXIT(CLAMP("train", "--model", GRAPH("linear")), 2, "--data");
    CHECK_EXIT(CLAMP("train", "--model", "mlp", MSE), 2, "only --loss cross-entropy");
}

TEST(inspect_describes_a_graph_that_cannot_run)
{
    struct outcome run = CLAMP("inspect", GRAPH("unsupported"));
    test_has_parts(run.out, WORDS("weight", "make.py", "x: float [?, 2]", "Det 1", "cannot be run"),
                   __FILE__, __LINE__);
    run = CLAMP("inspect", GRAPH("linear"), "--json");
    const json_t *graph = json_object_get(run.json, "graph");
    const json_t *weight = json_array_get(json_object_get(run.json, "tensors"), 0);
    CHECK(json_field(graph, "opset") == 20 &&
          json_array_size(json_object_get(graph, "outputs")) == 3);
    CHECK(json_field(weight, "max") == 2 && json_is_false(json_object_get(weight, "frozen")));
}

TEST(a_graph_that_cannot_be_trained_is_still_evaluated)
{
    const char *folded = TESTS_FOLDER "/fixtures/onnx/default_folded.onnx";
    const char *data = DATA({"x", clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(2, 4))},
                            {"target", clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(2, 4))});
    CHECK_EXIT(WITH("train", folded, data, MSE), 1, "not trained", "optimize=False");
    CHECK(loss_of(WITH("train", folded, data, MSE, "--steps", "0")) >= 0);
    CHECK(strstr(CLAMP("inspect", folded).out, "cannot be trained"));
}
