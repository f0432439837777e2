/* What is particular to exports from PyTorch. The models are in fixtures/onnx/exports.py. */
#include "support/diagnoses.h"
#include "support/files.h"

#define FIXTURE(name) (TESTS_FOLDER "/fixtures/onnx/" name ".onnx")

struct job {
    clamp_model *model;
    clamp_tensor *x;
};

static clamp_tensor *forward(void *user)
{
    const struct job *job = user;
    return clamp_onnx_run(job->model, &(clamp_named_tensor){NULL, job->x}, 1, NULL);
}

static struct job job_of(const char *path, int64_t batch, double x)
{
    return (struct job){clamp_onnx_load(ctx, path, NULL),
                        clamp_full(ctx, CLAMP_F32, CLAMP_DIMS(batch, 4), x)};
}

TEST(a_damaged_export_runs_but_is_not_trained)
{
    const char *const cases[][2] = {
        {FIXTURE("default_folded"), "merged or folded 2.weight"},
        {FIXTURE("default_merged"), "merged or folded 1.weight"},
        {FIXTURE("default_detached"), "detach()"},
        {FIXTURE("default_scaled"), "folded scale"},
        {FIXTURE("default_gated"), "left out gate"},
        {FIXTURE("legacy_weighted"), "whether to train class_weight"},
        {FIXTURE("legacy_folded"), "folded parameters into onnx::Conv"},
        {FIXTURE("legacy_merged"), "merged 1."},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct job job = job_of(cases[i][0], 2, 1);
        clamp_eval_begin(job.model);
        CHECK(is_finite(clamp_eval_end(job.model, forward(&job))));
        CHECK(!clamp_sgd_new(job.model, NULL));
        CHECK_ERROR(CLAMP_ERROR_FILE, cases[i][0], cases[i][1], "optimize=False");
    }
    CHECK(!clamp_sgd_new(clamp_onnx_load(ctx, FIXTURE("spectral"), NULL), NULL));
    CHECK_ERROR(CLAMP_ERROR_FILE, "changes the buffer fc.weight_");
    CHECK(!clamp_sgd_new(clamp_onnx_load(ctx, FIXTURE("tracking"), NULL), NULL));
    CHECK_ERROR(CLAMP_ERROR_FILE, "changes the buffer seen");
}

TEST(an_export_that_kept_its_parameters_is_trained)
{
    const char *const paths[] = {FIXTURE("default_intact"), FIXTURE("legacy_intact")};
    for (int i = 0; i < 2; i++) {
        struct job job = job_of(paths[i], 2, 3);
        CHECK(clamp_sgd_new(job.model, NULL));
        clamp_backward(clamp_sum(forward(&job), CLAMP_ALL_AXES, false));
        CHECK_VALUES(clamp_grad(clamp_model_get(job.model, "bias")), 0, 2, 2, 2, 2);
        CHECK_EQ(clamp_tensor_item(clamp_mean(clamp_grad(clamp_model_get(job.model, "weight")),
                                              CLAMP_ALL_AXES, false)),
                 6);
    }
}

TEST(a_fixed_batch_size_is_named_with_its_cure)
{
    struct job job = job_of(FIXTURE("default_intact"), 3, 1);
    forward(&job);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "is [3, 4]", "takes [2, 4]", "dynamic_shapes");
}

TEST(only_sizes_that_would_be_traced_alike_are_taken)
{
    const struct {
        const char *path;
        int64_t taken, refused;
        double sum;
        const char *message;
    } cases[] = {
        {FIXTURE("unrolled"), 4, 5, 12, "takes [-1, 4]"},
        {FIXTURE("clipped"), 6, 7, 18, "at most 6 along axis 1"},
        {FIXTURE("adaptive"), 4, 8, 6, "input.shape[1]"},
        {FIXTURE("padded"), 5, 6, 15, "Mod(x.shape[1], 3) != 0, but x is [3, 6]"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct job job = {clamp_onnx_load(ctx, cases[i].path, NULL),
                          clamp_full(ctx, CLAMP_F32, CLAMP_DIMS(3, cases[i].taken), 1)};
        CHECK_EQ(clamp_tensor_item(clamp_sum(forward(&job), CLAMP_ALL_AXES, false)), cases[i].sum);
        job.x = clamp_full(ctx, CLAMP_F32, CLAMP_DIMS(3, cases[i].refused), 1);
        forward(&job);
        CHECK_ERROR(CLAMP_ERROR_ARGUMENT, cases[i].message);
    }
}

TEST(a_batch_norm_that_was_left_in_eval_keeps_its_statistics)
{
    struct job job = job_of(FIXTURE("half_frozen"), 2, 10);
    forward(&job);
    CHECK_VALUES(clamp_model_get(job.model, "0.running_mean"), 0, 0, 0, 0, 0);
    CHECK_VALUES(clamp_model_get(job.model, "1.running_mean"), 1e-4, 1, 1, 1, 1);
    CHECK_VALUES(clamp_model_get(job.model, "2.running_var"), 0, 1, 1, 1, 1);
}

TEST(a_setting_that_the_exporter_drops_is_refused)
{
    CHECK(!clamp_onnx_load(ctx, FIXTURE("divided"), NULL));
    CHECK_ERROR(CLAMP_ERROR_FILE, "1/AveragePool", "divisor_override");
    CHECK(!clamp_onnx_load(ctx, FIXTURE("instance"), NULL));
    CHECK_ERROR(CLAMP_ERROR_FILE, "1/InstanceNormalization", "track_running_stats");
}

TEST(an_unsupported_op_is_named_with_its_module_and_line)
{
    CHECK(!clamp_onnx_load(ctx, FIXTURE("unsupported"), NULL));
    CHECK_ERROR(CLAMP_ERROR_FILE, "does not support: inner/Atan (exports.py:");

    struct job job = {
        clamp_onnx_load(ctx, FIXTURE("unsupported"), CLAMP_ONNX_OPTS(.allow_unsupported = 1)),
        clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(2, 4))};
    const clamp_onnx_op *op = clamp_onnx_op_at(job.model, 0);
    CHECK(op && strcmp(op->type, "Atan") == 0 && op->count == 1 && op->unsupported);
    forward(&job);
    CHECK_ERROR(CLAMP_ERROR_FILE, "inner/Atan");
}

TEST(a_tied_weight_is_saved_under_each_name_and_loads_from_any)
{
    clamp_model *model = clamp_onnx_load(ctx, FIXTURE("plain_tied"), NULL);
    CHECK(clamp_model_get(model, "0.weight") == clamp_model_get(model, "1.weight"));
    clamp_model_save(model, temp_path("tied"), NULL);
    clamp_weights *saved = clamp_weights_open(ctx, temp_path("tied"));
    CHECK(same_bits(clamp_weights_tensor(saved, "0.weight"),
                    clamp_weights_tensor(saved, "1.weight")));
    clamp_model_load(model, temp_path("tied"), CLAMP_LOAD_OPTS(.refuse_extra = 1));

    const char *const names[] = {"0.weight", "1.weight"};
    for (int i = 0; i < 2; i++) {
        clamp_tensor *weight = clamp_full(ctx, CLAMP_F32, CLAMP_DIMS(4, 4), i + 5);
        clamp_weights_save(ctx, temp_path("one"), &(clamp_named_tensor){names[i], weight}, 1, NULL);
        clamp_model_load(model, temp_path("one"), CLAMP_LOAD_OPTS(.only = "*.weight"));
        CHECK(same_bits(clamp_model_get(model, names[1 - i]), weight));
    }
}

TEST(freezing_goes_by_any_name_and_must_match)
{
    const char *const embedding[] = {"embed.*", NULL}, *const typo[] = {"lstm", NULL};
    clamp_model *model =
        clamp_onnx_load(ctx, FIXTURE("lstm"), CLAMP_ONNX_OPTS(.freeze = embedding));
    CHECK(!clamp_requires_grad(clamp_model_get(model, "head.weight")));
    CHECK(!clamp_requires_grad(clamp_model_get(model, "frozen.bias")));
    CHECK(clamp_requires_grad(clamp_model_get(model, "head.bias")));
    CHECK(!clamp_onnx_load(ctx, FIXTURE("lstm"), CLAMP_ONNX_OPTS(.freeze = typo)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "\"lstm\" matches no parameter");
}

TEST(each_kind_of_dropout_drops_in_training_alone)
{
    struct job job = job_of(FIXTURE("dropping"), 500, 1);
    for (int training = 0; training <= 1; training++) {
        clamp_tensor *outputs[3] = {0};
        clamp_model_set_training(job.model, training);
        clamp_onnx_run(job.model, &(clamp_named_tensor){"x", job.x}, 1, outputs);
        for (int i = 0; i < 3; i++) {
            /* In attention, query n averages n + 1 keys. */
            double variance = !training ? 0 : i < 2 ? 1 : (1 + 1 / 2.0 + 1 / 3.0 + 1 / 4.0) / 4;
            CHECK_NEAR(clamp_tensor_item(clamp_mean(outputs[i], CLAMP_ALL_AXES, false)), 1,
                       training ? 0.1 : 1e-6);
            CHECK_NEAR(clamp_tensor_item(clamp_var(outputs[i], 0, CLAMP_ALL_AXES, false)), variance,
                       training ? 0.1 : 1e-6);
        }
    }
}

TEST(an_overflow_is_healed_at_its_module_and_line)
{
    struct job job = job_of(FIXTURE("overflowing"), 2, 256);
    struct heard heard = {0};
    clamp_trainer *trainer =
        clamp_trainer_new(clamp_sgd_new(job.model, CLAMP_SGD_OPTS(.lr = 1e-9)),
                          CLAMP_TRAINER_OPTS(.on_diagnosis = hear, .user = &heard));
    clamp_trainer_step(trainer, forward, &job);
    CHECK_NEAR(clamp_trainer_stats(trainer)->loss, 2, 1e-3);
    CHECK_HEARD(&heard, CLAMP_CAUSE_FORWARD_OVERFLOW, "up/linear#0", "The op is at exports.py:");
    CHECK(strcmp(take_pins(), "up/linear#0 down/linear#0 ") == 0);
}

TEST(the_audit_finds_what_only_pytorch_fails_at_and_writes_its_fix)
{
    struct job job = job_of(FIXTURE("overflowing"), 2, 256);
    const clamp_audit *audit = clamp_audit_run(job.model, forward, &job, NULL);
    if (!CHECK(audit && audit->finding_count > 0))
        return;
    const clamp_audit_finding *last = audit->findings[audit->finding_count - 1];
    CHECK(last->kind == CLAMP_FINDING_NAN_IN_PYTORCH);
    CHECK(strstr(last->message, "attend/matmul#0 in fp16, which cannot hold its 2.62e"));
    CHECK(strstr(last->message, "exports.py:"));
    CHECK(strstr(audit->pytorch_fix, "keep_in_fp32(model.get_submodule(\"up\"))\n"
                                     "keep_in_fp32(model.get_submodule(\"down\"))\n"
                                     "keep_in_fp32(model.get_submodule(\"attend\"))\n"));
    CHECK(strstr(audit->text, audit->pytorch_fix));

    job.x = clamp_full(ctx, CLAMP_F32, CLAMP_DIMS(2, 4), 1);
    audit = clamp_audit_run(job.model, forward, &job, NULL);
    CHECK(audit && !*audit->pytorch_fix);
}

static int count_sites(const clamp_audit *audit, const char *op)
{
    int count = 0;
    for (int64_t i = 0; audit && i < audit->site_count; i++)
        count += strcmp(audit->sites[i]->op, op) == 0;
    return count;
}

static clamp_tensor *loss_of_tokens(void *user)
{
    const struct job *job = user;
    const clamp_named_tensor inputs[] = {
        {"labels", job->x}, {"attention_mask", job->x}, {"input_ids", job->x}};
    return clamp_onnx_run(job->model, inputs, 3, NULL);
}

TEST(spelled_out_ops_are_fused)
{
    struct job job = {clamp_onnx_load(ctx, FIXTURE("t5"), NULL),
                      clamp_full(ctx, CLAMP_I32, CLAMP_DIMS(2, 3), 1)};
    const clamp_audit *audit = clamp_audit_run(job.model, loss_of_tokens, &job, NULL);
    CHECK_EQ(count_sites(audit, "attention"), 3);
    CHECK_EQ(count_sites(audit, "rms_norm"), 7);
    CHECK_EQ(count_sites(audit, "gelu_tanh"), 2);
    CHECK_EQ(count_sites(audit, "linear"), 19);

    job.model = clamp_onnx_load(ctx, FIXTURE("sundry"), NULL);
    audit = clamp_audit_run(job.model, loss_of_tokens, &job, NULL);
    CHECK_EQ(count_sites(audit, "attention"), 2);
    CHECK_EQ(count_sites(audit, "layer_norm"), 1);
    CHECK_EQ(count_sites(audit, "gelu"), 1);
}

TEST(inputs_go_by_name_and_lose_no_value)
{
    clamp_model *model = clamp_onnx_load(ctx, FIXTURE("lstm"), NULL);
    clamp_tensor *ids = VALUES(CLAMP_I32, CLAMP_DIMS(2, 2), 1, 2, 3, 4);
    clamp_named_tensor inputs[] = {{"labels", ids}, {"input_ids", ids}};
    clamp_tensor *loss = clamp_onnx_run(model, inputs, 2, NULL);
    inputs[1].tensor = clamp_cast(ids, CLAMP_F32);
    CHECK(same_bits(clamp_onnx_run(model, inputs, 2, NULL), loss));

    inputs[1].tensor = clamp_div_scalar(ids, 2);
    clamp_onnx_run(model, inputs, 2, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "\"input_ids\" holds 0.5, but is int64");
    inputs[1] = (clamp_named_tensor){"ids", ids};
    clamp_onnx_run(model, inputs, 2, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "has no input \"ids\"", "input_ids, labels");
    inputs[1].name = "labels";
    clamp_onnx_run(model, inputs, 2, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "given twice");
    clamp_onnx_run(model, inputs, 1, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "got 1 inputs");

    /* What was worked out for one shape is not taken for another's. */
    inputs[0].tensor = clamp_reshape(ids, CLAMP_DIMS(1, 4));
    inputs[1] = (clamp_named_tensor){"input_ids", inputs[0].tensor};
    CHECK(!same_bits(clamp_onnx_run(model, inputs, 2, NULL), loss));
    inputs[0].tensor = inputs[1].tensor = ids;
    CHECK(same_bits(clamp_onnx_run(model, inputs, 2, NULL), loss));
}
