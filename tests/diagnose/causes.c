/* What a diagnosis says, as a message, a struct and JSON. */
#include "support/diagnoses.h"
#include "support/network.h"
#include "support/program.h"

/* loss = sum(body(x @ w)), with w the identity. */
struct job {
    clamp_tensor *(*body)(clamp_tensor *h);
    clamp_tensor *x, *w;
    struct heard heard;
    clamp_trainer *trainer;
};

static clamp_tensor *job_loss(void *user)
{
    const struct job *job = user;
    return clamp_sum(job->body(clamp_matmul(job->x, job->w)), CLAMP_ALL_AXES, false);
}

static const clamp_diagnosis *diagnose(struct job *job, clamp_tensor *x,
                                       clamp_tensor *(*body)(clamp_tensor *h))
{
    clamp_model *model = model_of(VALUES(CLAMP_F32, CLAMP_DIMS(2, 2), 1, 0, 0, 1));
    *job = (struct job){body, x, clamp_model_get(model, "w")};
    job->trainer =
        clamp_trainer_new(clamp_adam_new(model, NULL),
                          CLAMP_TRAINER_OPTS(.on_diagnosis = hear, .user = &job->heard,
                                             .scaler = CLAMP_SCALER_OPTS(.max_skips = 0)));
    CHECK(!clamp_trainer_diagnosis(job->trainer));
    clamp_trainer_step(job->trainer, job_loss, job);
    return clamp_trainer_diagnosis(job->trainer);
}

#define ROW(a, b) VALUES(CLAMP_F32, CLAMP_DIMS(1, 2), a, b)
#define BODY(name, expression)                                                                     \
    static clamp_tensor *name(clamp_tensor *h)                                                     \
    {                                                                                              \
        return expression;                                                                         \
    }
BODY(thousandfold, clamp_mul_scalar(h, 1000))
BODY(squared, clamp_pow_scalar(clamp_mul_scalar(h, 1), 2))
BODY(log_of_square, clamp_log(clamp_mul(h, h)))
BODY(norm_of_square, clamp_rms_norm(clamp_mul(h, h), CLAMP_DIMS(2), NULL, 0))
BODY(steep, clamp_mul_scalar(clamp_mul_scalar(h, 1000), 1000))
BODY(unused_nan, (clamp_sqrt(clamp_neg(h)), clamp_log(clamp_neg(h))))
BODY(root_of_difference, clamp_sqrt(clamp_sub(clamp_relu(h), clamp_detach(clamp_relu(h)))))
BODY(over_outer_product,
     clamp_scalar_div(1, clamp_matmul(clamp_transpose(clamp_exp(h), 0, 1),
                                      VALUES(CLAMP_F32, CLAMP_DIMS(1, 2), 1, 2))))
BODY(hidden_then_plain, clamp_add(clamp_sigmoid(thousandfold(h)), clamp_mul(h, h)))
BODY(masked,
     clamp_mul(clamp_masked_fill(h, VECTOR(CLAMP_U8, 0, 1), -INFINITY), VECTOR(CLAMP_F16, 1, 0)))

TEST(a_forward_overflow_has_all_its_facts)
{
    struct job job;
    const clamp_diagnosis *d = diagnose(&job, ROW(1, 130), thousandfold);
    if (!CHECK(d && d->operand_count == 1 && d->pin_count == 1))
        return;
    CHECKF(strcmp(d->message, "step 1: mul#0 overflowed fp16 in the forward pass (largest value "
                              "1.3e5, limit 65504). No loss "
                              "scale can cure this. Pinned it to fp32 and replayed the batch. Its "
                              "input reaches 130: consider "
                              "normalising.") == 0,
           "%s", d->message);
    CHECK(d->step == 1 && d->cause == CLAMP_CAUSE_FORWARD_OVERFLOW &&
          d->action == CLAMP_ACTION_PINNED);
    CHECK(!strcmp(d->op, "mul") && !strcmp(d->pins[0], "mul#0") && !d->backward && !*d->origin);
    CHECK(d->largest_in_fp32 == 130000 && d->scale == 65536 && d->next_scale == 65536);
    const clamp_operand *a = d->operands[0], *result = d->culprit;
    CHECK(!strcmp(a->role, "a") && a->dtype == CLAMP_F16 && a->min == 1 && a->max == 130);
    CHECK(a->shape.count == 2 && a->shape.values[1] == 2 && a->first_bad == -1);
    CHECK(result->infinities == 1 && result->nans == 0 && result->first_bad == 1);

    json_t *json = json_loads(d->json, 0, NULL);
    CHECK_EQ(json_field(json, "largest_in_fp32"), 130000);
    CHECK_EQ(json_field(json_object_get(json, "culprit"), "first_bad"), 1);
    CHECK_EQ(json_field(json_array_get(json_object_get(json, "operands"), 0), "max"), 130);
    json_decref(json);
    CHECK(job.heard.routine == 1 && strstr(test_log(), d->message));
    CHECK(strcmp(take_pins(), "mul#0 ") == 0);
}

TEST(a_scale_too_high_is_not_blamed_on_zeros)
{
    struct job job;
    const clamp_diagnosis *d = diagnose(&job, ROW(0, 3), squared);
    CHECK(d && d->cause == CLAMP_CAUSE_SCALE_TOO_HIGH && d->next_scale == 8192 && !d->culprit);
    CHECK(d && strstr(d->message, "65536, which is routine. Lowered it to 8192") && !*take_pins());
}

TEST(an_input_too_large_to_round_is_the_products_overflow)
{
    struct job job;
    diagnose(&job, ROW(1, 1e6), clamp_tanh);
    CHECK_HEARD(&job.heard, CLAMP_CAUSE_FORWARD_OVERFLOW, "matmul#0", "largest value 1.0e6");
    CHECK(strcmp(take_pins(), "matmul#0 ") == 0);
}

TEST(an_overflow_that_a_sigmoid_hides_is_pinned_with_the_one_that_shows)
{
    struct job job;
    diagnose(&job, ROW(1, 300), hidden_then_plain);
    CHECK(strcmp(take_pins(), "mul#0 mul#1 ") == 0);
}

TEST(an_underflow_names_the_op_that_lost_the_values)
{
    struct job job;
    diagnose(&job, ROW(1, 1e-4), log_of_square);
    CHECK_HEARD(&job.heard, CLAMP_CAUSE_UNDERFLOW, "log#0", "mul#0 underflowed fp16",
                "1 of its 2 values", "Pinned mul#0");
    CHECK(strcmp(take_pins(), "mul#0 ") == 0);

    diagnose(&job, ROW(1e-4, 1.5e-4), norm_of_square);
    CHECK_HEARD(&job.heard, CLAMP_CAUSE_UNDERFLOW, "rms_norm#0", "mul#0 underflowed fp16");
    CHECK(strcmp(take_pins(), "mul#0 ") == 0);
}

TEST(a_backward_overflow_pins_the_site_that_holds_the_gradient)
{
    struct job job;
    const clamp_diagnosis *d = diagnose(&job, ROW(1e-3, 2e-3), steep);
    CHECK_HEARD(&job.heard, CLAMP_CAUSE_BACKWARD_OVERFLOW, "mul#0", "backward pass",
                "lowest loss scale (1)", "Pinned matmul#0");
    CHECK(d && d->operand_count == 2 && !strcmp(d->operands[1]->role, "gradient") &&
          d->operands[1]->max == 1000);
    CHECK(strcmp(take_pins(), "matmul#0 ") == 0);
}

TEST(a_nan_that_never_reaches_the_loss_is_not_the_cause)
{
    struct job job;
    diagnose(&job, ROW(1, 2), unused_nan);
    CHECK_HEARD(&job.heard, CLAMP_CAUSE_FAILS_IN_FP32, "log#0", "negative values",
                "precision is not the cause");
}

TEST(zeros_begin_at_the_op_that_made_most_of_them)
{
    struct job job;
    diagnose(&job, ROW(-1, 2), root_of_difference);
    CHECK_HEARD(&job.heard, CLAMP_CAUSE_FAILS_IN_FP32, "sqrt#0", "The zeros begin at sub#0.");
    diagnose(&job, ROW(-200, 2), over_outer_product);
    CHECK_HEARD(&job.heard, CLAMP_CAUSE_FAILS_IN_FP32, "div#0", "by zero",
                "exp#0, which underflowed");
}

TEST(a_mask_is_not_the_cause_of_what_is_done_with_it)
{
    struct job job;
    diagnose(&job, ROW(1, 2), masked);
    CHECK_HEARD(&job.heard, CLAMP_CAUSE_FAILS_IN_FP32, "mul#0", "except for -infinity");
}

TEST(an_infinite_input_is_found_even_if_the_loss_is_finite)
{
    struct job job;
    diagnose(&job, ROW(1, 2), clamp_tanh);
    clamp_tensor_assign(job.w, VECTOR(CLAMP_F32, 1));
    double scale = clamp_trainer_stats(job.trainer)->scale;
    job.x = ROW(1, INFINITY);
    clamp_trainer_step(job.trainer, job_loss, &job);
    CHECK_HEARD(&job.heard, CLAMP_CAUSE_BAD_INPUT, "matmul#0", "an input with no name",
                "infinity at [0, 1]", "clamp_tensor_set_name");
    const clamp_train_stats *stats = clamp_trainer_stats(job.trainer);
    CHECK(stats->loss == 2 && stats->skipped == 1 && stats->scale == scale);
}

TEST(the_json_is_valid_whatever_the_names_and_values)
{
    char long_name[6000] = "";
    for (size_t i = 0; i + 3 < sizeof long_name; i += 3)
        snprintf(long_name + i, 4, "\xe2\x82\xac");
    const char *names[] = {"q\"\\\n\t\x01%s%n</script>", "\xff\xfe", long_name};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct job job;
        const clamp_diagnosis *d =
            diagnose(&job, clamp_tensor_set_name(ROW(NAN, NAN), names[i]), clamp_tanh);
        if (!CHECK(d && d->culprit))
            return;
        CHECK(i < 2 || !strstr(d->json, "???")); /* a long name is cut between characters */
        CHECK(!strchr(d->json, '\n') && !strchr(d->message, '\n') &&
              strstr(d->message, "Skipped the batch") && !strcmp(d->culprit->name, names[i]));
        json_t *json = json_loads(d->json, 0, NULL), *culprit = json_object_get(json, "culprit");
        const char *name = json_string_value(json_object_get(culprit, "name"));
        CHECK(name && strcmp(name, i == 1 ? "??" : names[i]) == 0);
        CHECK(json_is_null(json_object_get(culprit, "min")) && json_field(culprit, "nans") == 2);
        json_decref(json);
    }
}

static void keep_warnings(void *lines, clamp_log_level level, const char *message)
{
    if (level == CLAMP_LOG_WARNING)
        json_array_append_new(lines, json_string(message));
}

TEST(repeats_are_summed_up_and_routine_overflows_are_quiet)
{
    json_t *lines = json_array();
    clamp_context *other = clamp_open(CLAMP_OPEN_OPTS(.log = keep_warnings, .log_user = lines));
    struct network net = network_new(other);
    clamp_trainer *trainer = clamp_trainer_new(
        clamp_adam_new(net.model, NULL),
        CLAMP_TRAINER_OPTS(.scaler = CLAMP_SCALER_OPTS(.init_scale = 0x1p24, .max_skips = 0)));
    clamp_trainer_step(trainer, network_loss, &net);
    net.x = clamp_mul_scalar(net.x, NAN);
    for (int i = 0; i < 120; i++)
        clamp_trainer_step(trainer, network_loss, &net);

    const int64_t *causes = clamp_trainer_stats(trainer)->causes;
    CHECK(causes[CLAMP_CAUSE_SCALE_TOO_HIGH] == 1 && causes[CLAMP_CAUSE_BAD_INPUT] == 120);
    if (CHECK_EQ(json_array_size(lines), 3))
        CHECK(strcmp(json_string_value(json_array_get(lines, 2)),
                     "step 101: the same fault at fc1/linear#0 (bad_input) has now cost 100 "
                     "batches. The next notice is at 1000.") == 0);
    clamp_close(&other);
    json_decref(lines);
}

TEST(every_cause_has_a_name)
{
    CHECK(strcmp(clamp_cause_name(CLAMP_CAUSE_BAD_PARAMETER), "bad_parameter") == 0);
    CHECK(!clamp_cause_name((clamp_cause)(CLAMP_CAUSE_DIVERGED + 1)) &&
          !clamp_cause_name((clamp_cause)-1));
}
