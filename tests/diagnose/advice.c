/* What a diagnosis or an audit tells the user to do fits the op. */
#include "support/diagnoses.h"
#include "support/network.h"

static clamp_tensor *w;
static int variant;

static clamp_tensor *total(clamp_tensor *x)
{
    return clamp_sum(x, CLAMP_ALL_AXES, false);
}

static clamp_model *model_with(clamp_tensor *weights)
{
    clamp_model *model = model_of(weights);
    w = clamp_model_get(model, "w");
    return model;
}

static struct heard diagnose(clamp_tensor *weights, clamp_loss_fn *loss_fn)
{
    struct heard heard = {0};
    clamp_trainer *trainer =
        clamp_trainer_new(clamp_sgd_new(model_with(weights), NULL),
                          CLAMP_TRAINER_OPTS(.on_diagnosis = hear, .user = &heard));
    CHECK(clamp_trainer_step(trainer, loss_fn, NULL));
    clamp_trainer_free(&trainer);
    return heard;
}

/* The weights are 200 and 200. */
static clamp_tensor *outside_a_domain(void *unused)
{
    (void)unused;
    clamp_tensor *row = clamp_reshape(w, CLAMP_DIMS(1, 2)), *none = clamp_slice(w, 0, 0, 0, 1);
    switch (variant) {
    case 0:
        return clamp_cross_entropy(row, VECTOR(CLAMP_I32, -100), NULL);
    case 1:
        return clamp_nll_loss(row, VECTOR(CLAMP_I32, -100), NULL);
    case 2:
        return clamp_cross_entropy(clamp_masked_fill(row, VECTOR(CLAMP_U8, 1, 0), -INFINITY),
                                   VECTOR(CLAMP_I32, 0), NULL);
    case 3:
        return total(clamp_log1p(clamp_neg(w)));
    case 4:
        return clamp_binary_cross_entropy(w, VECTOR(CLAMP_F32, 0, 1), NULL);
    case 5:
        return total(clamp_var(row, 1, CLAMP_DIMS(0), false));
    case 6:
        return clamp_mse_loss(none, none, NULL);
    case 7:
        return clamp_mean(none, CLAMP_ALL_AXES, false);
    case 8:
        return total(clamp_exp(w));
    default:
        return total(clamp_normalize(clamp_sub(w, w), 0, 0));
    }
}

TEST(each_op_says_what_it_could_not_take)
{
    const char *const cases[][2] = {
        {"cross_entropy#0", "every label is ignored"},
        {"nll_loss#0", "every label is ignored"},
        {"cross_entropy#0", "leave that class unmasked"},
        {"log1p#0", "-1 or less"},
        {"binary_cross_entropy#0", "outside [0, 1]"},
        {"var#0", "more elements than its correction"},
        {"mse_loss#0", "mean of no elements"},
        {"mean#0", "mean of no elements"},
        {"exp#0", "above 88.7"},
        {"normalize#0", "positive eps"},
    };
    for (variant = 0; variant < (int)COUNT_OF(cases); variant++) {
        const struct heard heard = diagnose(VECTOR(CLAMP_F32, 200, 200), outside_a_domain);
        CHECK_HEARD(&heard, CLAMP_CAUSE_FAILS_IN_FP32, cases[variant][0], cases[variant][1]);
        CHECK(!strstr(heard.message, "normalising"));
    }
}

static clamp_tensor *elu(void *unused)
{
    (void)unused;
    clamp_tensor *taken = clamp_compare_scalar(w, CLAMP_LE, 0);
    clamp_tensor *input = variant ? clamp_where(taken, w, VECTOR(CLAMP_F32, 0)) : w;
    return total(clamp_where(taken, clamp_exp(input), clamp_add_scalar(w, 1)));
}

TEST(the_branch_that_was_not_taken_is_named_and_the_advice_works)
{
    variant = 0;
    const struct heard heard = diagnose(VECTOR(CLAMP_F32, 100), elu);
    CHECK_HEARD(&heard, CLAMP_CAUSE_FAILS_IN_FP32, "exp#0", "the branch that where#0 did not take",
                "second clamp_where");
    variant = 1;
    CHECK(diagnose(VECTOR(CLAMP_F32, 100), elu).count == 0);
}

/* Two residual branches overflow, the later one by more. A norm only receives the first's infinity.
 */
static clamp_tensor *two_overflows(void *unused)
{
    (void)unused;
    clamp_tensor *stream = VALUES(CLAMP_F32, CLAMP_DIMS(1, 2), 1, 2);
    for (int block = 1; block <= 2; block++) {
        clamp_tensor *h = clamp_normalize(stream, 1, 1e-6);
        stream = clamp_add(stream, clamp_linear(clamp_mul_scalar(h, -300.0 * block), w, NULL));
    }
    return total(clamp_normalize(stream, 1, 1e-6));
}

TEST(an_audit_lists_each_origin_worst_first)
{
    clamp_model *model = model_with(VALUES(CLAMP_F32, CLAMP_DIMS(2, 2), 400, 0, 0, 400));
    const clamp_audit *audit = clamp_audit_run(model, two_overflows, NULL, NULL);
    int faults = 0;
    for (int64_t i = 0; i < audit->finding_count; i++)
        faults += audit->findings[i]->kind == CLAMP_FINDING_NOT_FINITE;
    if (CHECKF(faults == 2, "%s", audit->text)) {
        CHECK(strcmp(audit->findings[0]->where, "linear#1") == 0 &&
              strcmp(audit->findings[1]->where, "linear#0") == 0);
        CHECK(strstr(audit->findings[0]->message, "for pretrained weights use bf16"));
    }
}

static clamp_tensor *masked(void *unused)
{
    (void)unused;
    clamp_tensor *scores = clamp_matmul(w, w),
                 *hidden = VALUES(CLAMP_U8, CLAMP_DIMS(2, 2), 0, 1, variant < 3, 1);
    if (variant == 2) {
        clamp_tensor *heads = clamp_reshape(scores, CLAMP_DIMS(1, 1, 2, 2));
        return total(clamp_attention(
            heads, heads, heads,
            CLAMP_ATTENTION_OPTS(.mask = clamp_compare_scalar(hidden, CLAMP_EQ, 0))));
    }
    return total(clamp_mul(
        clamp_softmax(clamp_masked_fill(scores, hidden, variant == 1 ? -1e9 : -INFINITY), -1),
        scores));
}

TEST(an_audit_says_where_pytorch_would_give_nan)
{
    for (variant = 0; variant <= 3; variant++) {
        clamp_model *model = model_with(VALUES(CLAMP_F32, CLAMP_DIMS(2, 2), 1, 0.5, 0.25, 1));
        const clamp_audit *audit = clamp_audit_run(model, masked, NULL, NULL);
        if (CHECKF(audit->finding_count == (variant < 3), "%s", audit->text) && variant < 3)
            CHECK(audit->findings[0]->kind == CLAMP_FINDING_NAN_IN_PYTORCH &&
                  strstr(audit->findings[0]->message, "would give NaN there"));
    }
}
