/* That the benchmarks run, and that their figures agree with each other. Nothing here is timed. */
#include "support/program.h"

#define BENCH(...) CLAMP("bench", __VA_ARGS__, "--seconds", "0", "--json")

static json_t *only_row(struct outcome run)
{
    json_t *rows = json_object_get(run.json, "results");
    CHECKF(run.status == 0 && json_array_size(rows) == 1, "%s", run.err);
    return json_array_get(rows, 0);
}

TEST(the_benchmark_reports_each_type_beside_stock_clblast)
{
    struct outcome run = BENCH("matmul", "--size", "33", "--layout", "tn");
    json_t *results = json_object_get(run.json, "results");
    CHECKF(run.status == 0 && json_array_size(results) == 4, "%s", run.err);
    CHECK(json_field(run.json, "ceiling") > 0);
    double stock_ms = json_field(json_array_get(results, 0), "ms");
    for (size_t i = 0; i < json_array_size(results); i++) {
        json_t *row = json_array_get(results, i);
        CHECK_NEAR(json_field(row, "gflops") * json_field(row, "ms") * 1e6, 2 * 33 * 33 * 33, 1);
        CHECK_NEAR(json_field(row, "times_stock") * json_field(row, "ms") / stock_ms, 1, 1e-6);
    }
}

TEST(a_step_counts_the_products_of_its_batch)
{
    json_t *row = only_row(BENCH("step", "--model", "mlp", "--batch", "3", "--precision", "bf16"));
    double flops = 3 * (4 * 784 * 512 + 6 * 512 * 522.0);
    CHECK_NEAR(json_field(row, "gflops") * json_field(row, "ms") * 1e6 / flops, 1, 1e-6);
    CHECK(json_field(row, "peak_bytes") > 669706 * 18 && json_field(row, "first_step_seconds") > 0);
}

/* The counts are those of timm's resnet18 and transformers' GPT2LMHeadModel, and the operations
 * those of torch.utils.flop_counter, less attention's masked half. Eight steps on one batch take
 * the loss far below chance. */
TEST(resnet18_and_gpt2_are_the_published_models)
{
#define ONE "--batch", "1", "--precision", "fp16", "--alone"
    json_t *row = only_row(BENCH("step", "--model", "resnet18", ONE));
    CHECK(json_field(row, "parameters") == 11689512 && json_field(row, "loss") < log(1000) / 2);
    CHECK_NEAR(json_field(row, "gflops") * json_field(row, "ms") * 1e6 / 10648412160, 1, 1e-6);

    row = only_row(BENCH("step", "--model", "gpt2", "--context", "2", ONE));
    CHECK(json_field(row, "parameters") == 124439808 && json_field(row, "loss") < log(50257) / 2);
    CHECK_NEAR(json_field(row, "gflops") * json_field(row, "ms") * 1e6 / 1482605568, 1, 1e-6);
    CHECK_EXIT(BENCH("step", "--model", "cnn", "--context", "2"), 2, "--context is for");
}

TEST(an_update_counts_the_bytes_that_it_moves)
{
    json_t *row =
        only_row(BENCH("update", "--tensors", "5", "--values", "100", "--precision", "fp16"));
    CHECK_NEAR(json_field(row, "gb_per_s") * json_field(row, "ms") * 1e6, 34 * 500, 0.01);
}

TEST(ops_are_chosen_by_a_part_of_their_name)
{
    json_t *row = only_row(BENCH("ops", "rms", "--precision", "bf16"));
    char *inputs = json_dumps(json_object_get(row, "inputs"), JSON_COMPACT);
    CHECK(inputs && strcmp(inputs, "[[1024,768],[768]]") == 0);
    free(inputs);
    CHECK(json_field(row, "forward_ms") > 0 && json_field(row, "backward_ms") > 0);
    CHECK_EXIT(BENCH("ops", "gleu"), 2, "\"gleu\"", "gelu, ");
    CHECK_EXIT(BENCH("step", "gelu"), 2, "unexpected word");
}

TEST(sizes_past_the_limits_are_refused)
{
    CHECK_EXIT(BENCH("matmul", "--rows", "2000000000", "--alone"), 2, "elements");
    CHECK_EXIT(BENCH("step", "--batch", "2000000000", "--alone"), 1, "elements");
}

TEST(the_cost_of_checks_is_given_as_ratios)
{
    json_t *row =
        only_row(BENCH("checks", "--model", "mlp", "--steps", "3", "--precision", "fp16"));
    CHECK(json_field(row, "time") > 0 && json_field(row, "evaluation") > 0);
    /* It can be under 1, since a check releases the pool's idle buffers. */
    CHECK(json_field(row, "memory") >= 0.98 && json_field(row, "memory") <= 1.1);
}
