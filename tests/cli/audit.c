#include "support/program.h"

enum { IMAGES = 16 };

static const char *images, *labels;

/* Floats from 0 to `largest`. */
static void write_data(const char *name, double largest)
{
    images = temp_path(name);
    labels = temp_path("labels.npy");
    clamp_npy_save(clamp_uniform(ctx, CLAMP_F32, CLAMP_DIMS(IMAGES, 28, 28), 0, largest), images);
    clamp_npy_save(clamp_cast(clamp_uniform(ctx, CLAMP_F32, CLAMP_DIMS(IMAGES), 0, 9), CLAMP_I32),
                   labels);
}

#define MLP(command, ...)                                                                          \
    CLAMP(command, "--model", "mlp", "--images", images, "--labels", labels, __VA_ARGS__)

static size_t length_of(const json_t *object, const char *key)
{
    return json_array_size(json_object_get(object, key));
}

#define CHECK_FILE(path, ...) check_file(path, WORDS(__VA_ARGS__))
static void check_file(const char *path, const char *const *parts)
{
    char *text = read_text_file(path);
    for (; *parts; parts++)
        CHECKF(strstr(text, *parts), "%s lacks %s", path, *parts);
    free(text);
}

TEST(a_healthy_model_has_no_findings_as_text_and_as_json)
{
    write_data("<img src=x>.npy", 1);
    const char *report = temp_path("audit.html");
    struct outcome run = MLP("audit", "--report", report);
    CHECK_EXIT(run, 0, "auditing in fp16", "wrote the report");
    CHECK(!run.json && strstr(run.out, "fc3/linear#0\n") && strstr(run.out, "fc1.bias\n"));
    CHECK(strstr(run.out, "No findings.\nUse fp16 with a loss scale"));
    CHECK_FILE(report, "Audit of mlp", "&lt;img src=x&gt;.npy", "<code>fc2/linear#0", "Use fp16");

    run = MLP("audit", "--json");
    CHECK(run.out[0] == '{' && length_of(run.json, "findings") == 0);
    CHECK(length_of(run.json, "sites") == 6 && length_of(run.json, "gradients") == 6);
    double loss = json_field(run.json, "loss");
    CHECK_EQ(json_field(MLP("train", "--steps", "1", "--json").json, "loss"), loss);
    CHECK(json_field(MLP("audit", "--steps", "3", "--json").json, "loss") < loss);
}

TEST(the_audits_pins_let_skip_mode_train)
{
    write_data("large.npy", 1e5);
    const char *policy = temp_path("pins.policy");
    struct outcome run = MLP("audit", "--save-policy", policy);
    CHECK_EXIT(run, 0, "wrote the policy");
    CHECK(strstr(run.out, "* not_finite: fc1/linear#0") && strstr(run.out, "Use bf16"));
    CHECK_FILE(policy, "\nsite fc1/linear#0 float\n");

    run = MLP("train", "--steps", "1", "--on-overflow", "skip", "--json");
    CHECK_EQ(json_field(run.json, "applied"), 0);
    run = MLP("train", "--steps", "20", "--lr", "0", "--on-overflow", "skip", "--json", "--policy",
              policy);
    CHECK(json_field(run.json, "applied") > 0 && length_of(run.json, "pinned") > 0);
}

TEST(training_writes_its_pins_and_its_report)
{
    write_data("large.npy", 1e5);
    const char *policy = temp_path("healed.policy"), *report = temp_path("healed.html");
    struct outcome run =
        MLP("train", "--steps", "3", "--json", "--save-policy", policy, "--report", report);
    CHECK(run.status == 0 && json_field(run.json, "applied") == 3);
    CHECK_FILE(policy, "\nsite fc1/linear#0 float\n");
    CHECK_FILE(report, "Training mlp", "step 1: pinned for fc1/linear#0", "Ranges");
}

TEST(a_run_that_fails_has_a_report_that_names_the_site)
{
    write_data("large.npy", 1e5);
    const char *report = temp_path("failed.html");
    struct outcome run =
        MLP("train", "--steps", "70", "--on-overflow", "skip", "--json", "--report", report);
    CHECK_EXIT(run, 1, "50 steps in a row", "wrote the report");
    CHECK(json_field(run.json, "skipped") >= 50 && json_object_get(run.json, "error"));
    CHECK_FILE(report, "Stopped with an error", "50 steps in a row", "fc1/linear#0 overflowed");

    CHECK_EXIT(MLP("audit", "--images", "<missing>", "--report", report), 1, "No such file");
    CHECK_FILE(report, "Stopped with an error", "&lt;missing&gt;: cannot be opened");
}

TEST(mistakes_show_before_any_training)
{
    write_data("small.npy", 1);
    static const char text[] = "clamp-policy 1\nsite fc9/* float\nop linaer float\n";
    const char *policy = write_temp_file("typo.policy", text, strlen(text), "", 0);
    CHECK_EXIT(MLP("train", "--policy", policy, "--save-policy", policy), 1, "line 3", "linaer");
    CHECK_FILE(policy, "linaer");
    policy = write_temp_file("idle.policy", text, (size_t)(strstr(text, "op l") - text), "", 0);
    CHECK_EXIT(MLP("audit", "--policy", policy), 0, "\"fc9/*\" matches no site");
    CHECK_EXIT(MLP("train", "--report", temp_path("no/folder")), 1, "cannot save to");
    CHECK_EXIT(CLAMP("audit"), 2, "--model is missing", "clamp audit --help");
}
