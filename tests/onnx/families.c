/* Exported models against PyTorch, at other sizes than the export's: the outputs, and then every
 * parameter and running statistic after three steps. fixtures/onnx/make.py writes the files, and
 * CLAMP_ONNX_MODELS names a folder of them to take instead of the fixtures. */
#include "support/test.h"

#include <glob.h>

#define ENDING ".expected.safetensors"
#define TOLERANCE 1e-4

enum { MAX_PORTS = 8, STEPS = 3 };

struct family {
    const char *path;
    clamp_model *model;
    clamp_weights *expected;
    clamp_named_tensor inputs[MAX_PORTS];
    int input_count;
};

static clamp_tensor *expected_tensor(const struct family *family, const char *prefix,
                                     const char *name)
{
    char key[256];
    snprintf(key, sizeof key, "%s.%s", prefix, name);
    return clamp_weights_find(family->expected, key) ? clamp_weights_tensor(family->expected, key)
                                                     : NULL;
}

static void check_near(const struct family *family, const char *name, clamp_tensor *actual,
                       clamp_tensor *expected)
{
    if (!CHECKF(clamp_tensor_count(actual) == clamp_tensor_count(expected),
                "%s: %s has another shape", family->path, name))
        return;
    double error = clamp_tensor_item(
        clamp_norm(clamp_sub(clamp_detach(actual), expected), INFINITY, CLAMP_ALL_AXES, false));
    CHECKF(error <= TOLERANCE, "%s: %s is off by %g", family->path, name, error);
}

static clamp_tensor *loss_of(void *user)
{
    struct family *family = user;
    return clamp_onnx_run(family->model, family->inputs, family->input_count, NULL);
}

static void check_outputs(struct family *family)
{
    clamp_tensor *outputs[MAX_PORTS];
    clamp_eval_begin(family->model);
    clamp_onnx_run(family->model, family->inputs, family->input_count, outputs);
    const clamp_onnx_value *output;
    int compared = 0;
    for (int i = 0; (output = clamp_onnx_output_at(family->model, i)) && clamp_ok(ctx); i++) {
        clamp_tensor *expected = expected_tensor(family, "output", output->name);
        if (expected)
            check_near(family, output->name, outputs[i], expected);
        compared += expected != NULL;
    }
    clamp_eval_end(family->model, NULL);
    CHECKF(compared == 2, "%s: the loss and the logits were not both compared", family->path);
}

/* Through a saved file, which must have all of the state_dict's names. */
static void check_training(struct family *family)
{
    clamp_optim *sgd = clamp_sgd_new(family->model, CLAMP_SGD_OPTS(.lr = 0.1));
    clamp_trainer *trainer =
        clamp_trainer_new(sgd, CLAMP_TRAINER_OPTS(.precision = CLAMP_F32, .level = CLAMP_O0));
    for (int step = 0; step < STEPS; step++)
        clamp_trainer_step(trainer, loss_of, family);
    clamp_model_save(family->model, temp_path("trained"), CLAMP_SAVE_OPTS(.prefix = "trained."));
    clamp_weights *saved = clamp_weights_open(ctx, temp_path("trained"));
    const clamp_weights_entry *entry;
    for (int i = 0; (entry = clamp_weights_at(family->expected, i)) && clamp_ok(ctx); i++)
        if (strncmp(entry->name, "trained.", 8) == 0)
            check_near(family, entry->name, clamp_weights_tensor(saved, entry->name),
                       clamp_weights_tensor(family->expected, entry->name));
    for (int i = 0; (entry = clamp_weights_at(saved, i)); i++)
        CHECKF(clamp_weights_find(family->expected, entry->name), "%s: PyTorch has no %s",
               family->path, entry->name);
    clamp_weights_close(&saved);
    clamp_trainer_free(&trainer);
    clamp_optim_free(&sgd);
}

static void check_family(const char *expected_path)
{
    char path[1024];
    snprintf(path, sizeof path, "%.*s.onnx", (int)(strlen(expected_path) - strlen(ENDING)),
             expected_path);
    clamp_scope_begin(ctx, NULL);
    struct family family = {path, clamp_onnx_load(ctx, path, NULL),
                            clamp_weights_open(ctx, expected_path)};
    const clamp_onnx_value *input;
    while ((input = clamp_onnx_input_at(family.model, family.input_count)))
        family.inputs[family.input_count++] =
            (clamp_named_tensor){input->name, expected_tensor(&family, "input", input->name)};
    if (clamp_ok(ctx))
        check_outputs(&family);
    if (clamp_ok(ctx))
        check_training(&family);
    CHECKF(clamp_ok(ctx), "%s: %s", path, clamp_error_message(ctx));
    clamp_clear_error(ctx);
    clamp_weights_close(&family.expected);
    clamp_model_free(&family.model);
    clamp_scope_end(ctx, NULL);
}

TEST(exports_compute_and_train_as_in_pytorch)
{
    const char *folder = getenv("CLAMP_ONNX_MODELS");
    char pattern[1024];
    snprintf(pattern, sizeof pattern, "%s/*" ENDING,
             folder ? folder : TESTS_FOLDER "/fixtures/onnx");
    glob_t found;
    if (!CHECK(glob(pattern, 0, NULL, &found) == 0))
        return;
    for (size_t i = 0; i < found.gl_pathc; i++)
        check_family(found.gl_pathv[i]);
    printf("%zu families\n", found.gl_pathc);
    globfree(&found);
}
