#include "support/network.h"

#include <jansson.h>

static const clamp_audit_site *site_named(const clamp_audit *audit, const char *name)
{
    static const clamp_audit_values nothing = {.flushed = NAN, .headroom = NAN};
    static const clamp_audit_site none = {"", "", &nothing, &nothing};
    for (int64_t i = 0; audit && i < audit->site_count; i++)
        if (strcmp(audit->sites[i]->name, name) == 0)
            return audit->sites[i];
    CHECKF(false, "there is no site %s", name);
    return &none;
}

#define CHECK_FINDING(audit, ...) CHECKF(has_finding(audit, __VA_ARGS__), "%s", (audit)->text)
static bool has_finding(const clamp_audit *audit, clamp_finding_kind kind, const char *where,
                        const char *part)
{
    for (int64_t i = 0; i < audit->finding_count; i++)
        if (audit->findings[i]->kind == kind && strcmp(audit->findings[i]->where, where) == 0 &&
            strstr(audit->findings[i]->message, part))
            return true;
    return false;
}

static void set_pins(const clamp_audit_plan *plan, clamp_rule rule)
{
    for (int64_t i = 0; i < plan->pin_count; i++)
        clamp_policy_set_site(ctx, plan->pins[i], rule);
}

/* One real step that leaves the weights alone. Gives the gradient's norm; NaN if it was skipped. */
static double try_step(clamp_model *model, clamp_loss_fn *loss_fn, void *user,
                       clamp_dtype precision, clamp_level level, double scale)
{
    clamp_optim *optim = clamp_sgd_new(model, CLAMP_SGD_OPTS(.lr = 0));
    clamp_trainer *trainer = clamp_trainer_new(
        optim, CLAMP_TRAINER_OPTS(.precision = precision, .level = level, .on_overflow = CLAMP_SKIP,
                                  .scaler = CLAMP_SCALER_OPTS(.init_scale = scale, .dynamic = 0)));
    clamp_trainer_step(trainer, loss_fn, user);
    double norm = clamp_trainer_stats(trainer)->applied ? clamp_optim_grad_norm(optim) : NAN;
    clamp_trainer_free(&trainer);
    clamp_optim_free(&optim);
    return norm;
}

/* With its pins and scale, a trainer's step has fp32's gradient, and an audit has no complaint. */
static void check_plan(const clamp_audit *audit, const clamp_audit_plan *plan, clamp_model *model,
                       clamp_loss_fn *loss_fn, void *user)
{
    if (!CHECKF(plan && plan->works, "%s", audit->text) || !plan)
        return;
    set_pins(plan, CLAMP_RULE_FLOAT);
    CHECK_NEAR(try_step(model, loss_fn, user, plan->precision, audit->level, plan->scale),
               audit->total->fp32_norm, 0.05 * audit->total->fp32_norm);
    const clamp_audit *again =
        clamp_audit_run(model, loss_fn, user,
                        CLAMP_AUDIT_OPTS(.precision = plan->precision, .level = audit->level));
    CHECKF(again->finding_count == 0, "%s", again->text);
    CHECK(again->plans[plan->precision]->pin_count == 0);
    set_pins(plan, CLAMP_RULE_DEFAULT);
}

static void check_plans(const clamp_audit *audit, clamp_model *model, clamp_loss_fn *loss_fn,
                        void *user)
{
    check_plan(audit, audit->plans[CLAMP_F16], model, loss_fn, user);
    check_plan(audit, audit->recommended, model, loss_fn, user);
}

/* ---- A healthy network with every kind of state ---- */

struct stateful {
    struct network net;
    clamp_layer *norm, *dropout;
};

static struct stateful stateful_new(void)
{
    clamp_seed(ctx, 3);
    struct stateful self = {network_new(ctx)};
    self.norm = clamp_batch_norm_new(self.net.model, "norm", 20, NULL);
    self.dropout = clamp_dropout_new(self.net.model, "dropout", 0.25);
    return self;
}

static clamp_tensor *stateful_loss(void *user)
{
    const struct stateful *self = user;
    clamp_tensor *h = clamp_apply(self->norm, clamp_apply(self->net.fc1, self->net.x));
    h = clamp_apply(self->net.fc2, clamp_apply(self->dropout, clamp_gelu(h)));
    return clamp_cross_entropy(h, self->net.labels, NULL);
}

TEST(a_healthy_network_gets_a_clean_bill)
{
    struct stateful self = stateful_new();
    for (clamp_dtype precision = CLAMP_F32; precision <= CLAMP_BF16; precision++) {
        for (clamp_level level = CLAMP_O1; level <= CLAMP_O3; level++) {
            const clamp_audit *audit =
                clamp_audit_run(self.net.model, stateful_loss, &self,
                                CLAMP_AUDIT_OPTS(.precision = precision, .level = level));
            CHECKF(audit->finding_count == 0 && strstr(audit->text, "No findings"), "%s",
                   audit->text);
            CHECK_EQ(audit->recommended->precision, precision == CLAMP_F32 ? CLAMP_F16 : precision);
            CHECK(audit->recommended->pin_count == 0 && audit->total->cosine > 0.999);
            CHECK((audit->total->relative_error == 0) == (precision == CLAMP_F32));
            CHECK_EQ(audit->gradient_count, 6);
            for (int i = 0; i < audit->gradient_count; i++) /* batch norm cancels that bias */
                CHECK_EQ(audit->gradients[i]->is_noise,
                         strcmp(audit->gradients[i]->name, "fc1.bias") == 0);
            clamp_audit_free(&audit);
            CHECK(!audit);
        }
    }
}

/* Three batches to a step, so audits fall both between steps and within them. */
static struct stateful train(clamp_level level, bool audited, clamp_train_stats *stats)
{
    struct stateful self = stateful_new();
    clamp_trainer *trainer =
        clamp_trainer_new(clamp_adamw_new(self.net.model, NULL),
                          CLAMP_TRAINER_OPTS(.level = level, .accumulate = 3,
                                             .scaler = CLAMP_SCALER_OPTS(.growth_interval = 1)));
    for (int step = 0; step < 9; step++) {
        clamp_trainer_step(trainer, stateful_loss, &self);
        if (audited && step % 2 == 0 && step < 6)
            CHECK(clamp_audit_run(self.net.model, stateful_loss, &self,
                                  CLAMP_AUDIT_OPTS(.precision = step ? CLAMP_BF16 : CLAMP_F16)));
    }
    *stats = *clamp_trainer_stats(trainer);
    return self;
}

TEST(training_has_the_same_bits_with_audits_in_the_middle)
{
    for (clamp_level level = CLAMP_O0; level <= CLAMP_O3; level++) {
        clamp_train_stats expected, stats;
        clamp_model *plain = train(level, false, &expected).net.model;
        clamp_tensor *next_draw = clamp_normal(ctx, CLAMP_F32, CLAMP_DIMS(4), 0, 1);
        clamp_model *audited = train(level, true, &stats).net.model;
        CHECK(same_bits(next_draw, clamp_normal(ctx, CLAMP_F32, CLAMP_DIMS(4), 0, 1)));
        CHECK(same_weights(plain, audited));
        CHECK(same_bits(clamp_model_get(plain, "norm.running_var"),
                        clamp_model_get(audited, "norm.running_var")));
        CHECK(stats.applied == 3 && stats.loss == expected.loss && stats.scale == expected.scale);
        CHECK(stats.replayed == expected.replayed && !clamp_policy_site_at(ctx, 0, NULL));
    }
}

TEST(it_can_interrupt_a_manual_forward_pass)
{
    struct network net = network_new(ctx);
    clamp_tensor *weight = clamp_model_parameter_at(net.model, 0), *grads[2];
    clamp_policy_set_site(ctx, "relu#1", CLAMP_RULE_FLOAT);
    for (int audited = 0; audited < 2; audited++) {
        clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O1);
        clamp_tensor *h = clamp_relu(clamp_apply(net.fc1, net.x));
        if (audited)
            CHECK(clamp_audit_run(net.model, network_loss, &net, NULL));
        h = clamp_relu(h);
        CHECK_EQ(clamp_tensor_dtype(h), CLAMP_F32);
        clamp_autocast_end(ctx);
        clamp_backward(clamp_mean(h, CLAMP_ALL_AXES, false));
        grads[audited] = clamp_grad(weight);
        clamp_zero_grad(weight);
    }
    CHECK(same_bits(grads[0], grads[1]));
    CHECK(strstr(test_log(), "the rule for \"relu#1\" matches no site"));
    clamp_policy_set_site(ctx, "relu#1", CLAMP_RULE_DEFAULT);
}

TEST(the_largest_safe_scale_works_and_twice_it_overflows)
{
    for (clamp_dtype precision = CLAMP_F16; precision <= CLAMP_BF16; precision++) {
        for (clamp_level level = CLAMP_O1; level <= CLAMP_O3; level++) {
            struct network net = network_new(ctx);
            net.x = clamp_mul_scalar(net.x, precision == CLAMP_F16 ? level : 1e6);
            const clamp_audit *audit =
                clamp_audit_run(net.model, network_loss, &net,
                                CLAMP_AUDIT_OPTS(.precision = precision, .level = level));
            double scale = audit->max_scale;
            CHECK(!isnan(try_step(net.model, network_loss, &net, precision, level, scale)));
            CHECK(isnan(try_step(net.model, network_loss, &net, precision, level, 2 * scale)));

            /* It had foreseen the model as a trainer stores it. */
            CHECK_NEAR(try_step(net.model, network_loss, &net, precision, level, audit->scale),
                       audit->total->norm, 1e-6 * audit->total->norm);
            audit = clamp_audit_run(
                net.model, network_loss, &net,
                CLAMP_AUDIT_OPTS(.precision = precision, .level = level, .scale = 2 * scale));
            CHECK(audit->finding_count == 1 &&
                  audit->findings[0]->cause == CLAMP_CAUSE_SCALE_TOO_HIGH);
        }
    }
}

/* ---- Planted faults, on one parameter ---- */

struct toy {
    clamp_model *model;
    clamp_tensor *w, *x;
};

static struct toy toy_new(clamp_tensor *w, clamp_tensor *x)
{
    clamp_model *model = model_of(w);
    return (struct toy){model, clamp_model_get(model, "w"), clamp_tensor_set_name(x, "x")};
}

static clamp_tensor *total(clamp_tensor *x)
{
    return clamp_sum(x, CLAMP_ALL_AXES, false);
}

static clamp_tensor *product_loss(void *user)
{
    const struct toy *toy = user;
    return total(clamp_mul(toy->w, toy->x));
}

#define AUDIT_AT_O2(toy, loss_fn, ...)                                                             \
    clamp_audit_run((toy).model, loss_fn, &(toy), CLAMP_AUDIT_OPTS(.level = CLAMP_O2, __VA_ARGS__))

TEST(the_figures_are_those_worked_out_by_hand)
{
    struct toy toy =
        toy_new(VECTOR(CLAMP_F32, 1, 1, 1, 1, 0), VECTOR(CLAMP_F32, 3, -4, 0, 0x1p-30, 0));
    const clamp_audit *audit = AUDIT_AT_O2(toy, product_loss);
    const clamp_audit_site *site = site_named(audit, "mul#0");
    CHECK(audit->site_count == 2 && audit->loss == -1 && strcmp(site->op, "mul") == 0);
    CHECK(site->result->dtype == CLAMP_F16 && site->result->count == 5);
    CHECK(site->result->largest == 4 && site->result->headroom == 65520.0 / 4);
    CHECK_NEAR(site->result->flushed, 1.0 / 3, 1e-12);
    for (int e = 0; e < CLAMP_EXPONENTS; e++)
        CHECK_EQ(site->result->exponents[e], e == 127 + 1 || e == 127 + 2 || e == 127 - 30);
    CHECK(audit->max_scale == 32768 && audit->scale == 8192);
    CHECK(site->gradient->largest == 1 && site->gradient->headroom == 65520.0 / 8192);
    CHECK(audit->gradients[0]->norm == 5 && audit->gradients[0]->largest == 4);

    json_t *json = json_loads(audit->json, 0, NULL);
    const char *name = "", *best = "";
    double max_scale = 0, norm = 0;
    int first = 0;
    CHECK(json_unpack(json, "{sF s[{sF}] s[{ss s{s{si}}}] s{ss}}", "max_scale", &max_scale,
                      "gradients", "norm", &norm, "sites", "name", &name, "result", "exponents",
                      "first", &first, "recommended", "precision", &best) == 0);
    CHECK(max_scale == 32768 && norm == 5 && first == -30);
    CHECK(strcmp(name, "mul#0") == 0 && strcmp(best, "fp16") == 0);
    json_decref(json);
}

/* The gradient is w itself, which bf16 rounds from [257, 1] to [256, 1]. */
static clamp_tensor *square_loss(void *user)
{
    const struct toy *toy = user;
    return clamp_mul_scalar(total(clamp_mul(toy->w, toy->w)), 0.5);
}

TEST(cosine_and_error_compare_with_fp32)
{
    struct toy toy = toy_new(VECTOR(CLAMP_F32, 257, 64), VECTOR(CLAMP_F32, 0));
    const clamp_audit_gradient *w = AUDIT_AT_O2(toy, square_loss, .precision = CLAMP_BF16)->total;
    CHECK_NEAR(w->relative_error, 1 / hypot(257, 64), 1e-12);
    CHECK_NEAR(w->cosine, (257 * 256 + 64 * 64) / hypot(257, 64) / hypot(256, 64), 1e-12);
    CHECK(!w->disagrees);
    CHECK(AUDIT_AT_O2(toy, square_loss, .precision = CLAMP_BF16, .tolerance = 1e-3)
              ->total->disagrees);

    const clamp_audit *audit = AUDIT_AT_O2(toy, square_loss);
    CHECK_FINDING(audit, CLAMP_FINDING_NOT_FINITE, "mul#0", "overflowed fp16");
    CHECK(audit->max_scale == 0 && site_named(audit, "mul#0")->result->infinities == 1);
    CHECK(site_named(audit, "mul#0")->result->headroom < 1);
    check_plans(audit, toy.model, square_loss, &toy);
}

/* x holds the epsilon. */
static clamp_tensor *guarded_loss(void *user)
{
    const struct toy *toy = user;
    clamp_tensor *guard = clamp_cast(toy->x, clamp_tensor_dtype(toy->w));
    return total(clamp_log(clamp_add(toy->w, guard)));
}

TEST(an_epsilon_that_is_lost_is_caught_before_it_is_needed)
{
    struct toy toy = toy_new(VECTOR(CLAMP_F32, 1, 2), VECTOR(CLAMP_F32, 1e-8, 1e-8));
    const clamp_audit *audit = AUDIT_AT_O2(toy, guarded_loss);
    CHECK(isfinite(audit->loss) && !audit->total->disagrees);
    CHECK_FINDING(audit, CLAMP_FINDING_FLUSHED, "cast#0", "100%");
    CHECK_EQ(audit->recommended->precision, CLAMP_BF16);
    check_plan(audit, audit->recommended, toy.model, guarded_loss, &toy);
}

/* Meant as a floor under w^2, with a clip that keeps the logarithm finite. */
static clamp_tensor *floored_loss(void *user)
{
    const struct toy *toy = user;
    clamp_tensor *floored = clamp_add(clamp_mul(toy->w, toy->w), toy->x);
    return total(clamp_log(clamp_clip(floored, 1e-30, INFINITY)));
}

TEST(a_lost_epsilon_that_leaves_the_step_finite_is_caught)
{
    struct toy toy = toy_new(VECTOR(CLAMP_F32, 1, 1e-4), VECTOR(CLAMP_F32, 1e-8));
    const clamp_audit *audit = AUDIT_AT_O2(toy, floored_loss);
    CHECK(isfinite(audit->loss) && audit->loss < audit->fp32_loss - 10);
    CHECK_EQ(site_named(audit, "add#0")->result->flushed, 0.5);
    CHECK_FINDING(audit, CLAMP_FINDING_FLUSHED, "mul#0", "50%");
    CHECK_FINDING(audit, CLAMP_FINDING_INACCURATE, "w", "far from fp32");
    CHECK(audit->recommended->precision == CLAMP_BF16 && audit->recommended->pin_count == 0);
    check_plan(audit, audit->recommended, toy.model, floored_loss, &toy);
}

static clamp_tensor *gated_loss(void *user)
{
    const struct toy *toy = user;
    clamp_tensor *logits = clamp_mul_scalar(clamp_mul(toy->w, toy->x), 1e-4);
    return total(clamp_mul(clamp_sigmoid(logits), toy->w));
}

TEST(an_infinity_that_a_sigmoid_hid_is_caught)
{
    struct toy toy = toy_new(VECTOR(CLAMP_F32, 300, 1), VECTOR(CLAMP_F32, 300, 1));
    const clamp_audit *audit = AUDIT_AT_O2(toy, gated_loss);
    CHECK(isfinite(audit->loss) && audit->max_scale >= 1);
    CHECK_FINDING(audit, CLAMP_FINDING_HIDDEN, "mul#0", "sigmoid#0 hides it");
    CHECK(audit->findings[0]->cause == CLAMP_CAUSE_FORWARD_OVERFLOW);
    CHECK(site_named(audit, "mul#0")->result->infinities == 1);
    CHECK(site_named(audit, "sigmoid#0")->result->infinities == 0);
    CHECK(audit->recommended->precision == CLAMP_BF16 && audit->plans[CLAMP_F16]->pin_count == 1);
    check_plans(audit, toy.model, gated_loss, &toy);
}

static clamp_tensor *saturated_loss(void *user)
{
    const struct toy *toy = user;
    return total(clamp_mul(clamp_sigmoid(clamp_exp(toy->x)), toy->w));
}

TEST(a_hidden_infinity_is_caught_in_fp32_too)
{
    struct toy toy = toy_new(VECTOR(CLAMP_F32, 1, 1), VECTOR(CLAMP_F32, 100, 1));
    const clamp_audit *audit = AUDIT_AT_O2(toy, saturated_loss, .precision = CLAMP_F32);
    CHECK_FINDING(audit, CLAMP_FINDING_HIDDEN, "exp#0", "sigmoid#0 hides it");
}

static double mask_value = -INFINITY;

static clamp_tensor *masked_loss(void *user)
{
    const struct toy *toy = user;
    clamp_tensor *mask = clamp_compare_scalar(toy->x, CLAMP_EQ, 0);
    return total(clamp_mul(clamp_softmax(clamp_masked_fill(toy->w, mask, mask_value), -1), toy->x));
}

TEST(a_mask_is_listed_but_is_no_finding)
{
    struct toy toy = toy_new(VECTOR(CLAMP_F32, 1, 2, 3), VECTOR(CLAMP_F32, 5, 1, 0));
    const clamp_audit *audit = AUDIT_AT_O2(toy, masked_loss);
    CHECKF(audit->finding_count == 0, "%s", audit->text);
    CHECK(audit->sites[0]->result->infinities == 1 &&
          audit->sites[0]->result->fp32_non_finite == 1);
    mask_value = -65504;
    audit = AUDIT_AT_O2(toy, masked_loss);
    CHECK(audit->finding_count == 0 && audit->sites[0]->result->headroom < 1.001);
}

/* 1 + x has no digits left for a small x, in either 16-bit type, though nothing is out of range. */
static clamp_tensor *cancelling_loss(void *user)
{
    const struct toy *toy = user;
    clamp_tensor *small = clamp_sub_scalar(clamp_add_scalar(clamp_relu(toy->x), 1), 1);
    return total(clamp_mul(clamp_tanh(toy->w), small));
}

TEST(lost_digits_are_pinned_where_they_are_lost)
{
    struct toy toy = toy_new(VECTOR(CLAMP_F32, 0.5, 1), VECTOR(CLAMP_F32, 2e-4, 3e-4));
    const clamp_audit *audit = AUDIT_AT_O2(toy, cancelling_loss);
    CHECK_FINDING(audit, CLAMP_FINDING_INACCURATE, "w", "norm 0 against");
    CHECK(audit->recommended->pin_count == 1 && strcmp(audit->recommended->pins[0], "add#0") == 0);
    check_plans(audit, toy.model, cancelling_loss, &toy);
}

static clamp_tensor *faint_loss(void *user)
{
    return clamp_mul_scalar(network_loss(user), 1e-7);
}

TEST(a_scale_that_is_too_low_flushes_gradients)
{
    struct network net = network_new(ctx);
    const clamp_audit *audit =
        clamp_audit_run(net.model, faint_loss, &net, CLAMP_AUDIT_OPTS(.scale = 1));
    CHECK_FINDING(audit, CLAMP_FINDING_FLUSHED, "fc2/linear#0", "gradient");
    CHECK(audit->total->norm == 0 && site_named(audit, "fc2/linear#0")->gradient->flushed == 1);
    CHECK(audit->recommended->precision == CLAMP_F16 && audit->recommended->scale == 0x1p24);
    check_plans(audit, net.model, faint_loss, &net);
}

TEST(large_inputs_get_pins_or_bf16)
{
    struct network net = network_new(ctx);
    clamp_tensor *x = net.x;
    net.x = clamp_mul_scalar(x, 1e5);
    const clamp_audit *audit = clamp_audit_run(net.model, network_loss, &net, NULL);
    CHECK_FINDING(audit, CLAMP_FINDING_NOT_FINITE, "fc1/linear#0", "No loss scale can cure this");
    CHECK(isnan(audit->total->norm) && strstr(audit->advice, "Use bf16"));
    check_plans(audit, net.model, network_loss, &net);

    net.x = clamp_mul_scalar(x, 1e4);
    audit = clamp_audit_run(net.model, network_loss, &net, NULL);
    CHECK_FINDING(audit, CLAMP_FINDING_LOW_HEADROOM, "fc1/linear#0", "of the largest fp16");
    CHECK(audit->plans[CLAMP_F16]->works && audit->recommended->precision == CLAMP_BF16);
}

TEST(a_batch_that_fails_in_fp32_gets_no_recommendation)
{
    struct toy toy = toy_new(VECTOR(CLAMP_F32, 1, 1), VECTOR(CLAMP_F32, 1, NAN));
    const clamp_audit *audit = AUDIT_AT_O2(toy, product_loss);
    CHECK_FINDING(audit, CLAMP_FINDING_NOT_FINITE, "mul#0", "holds NaN at [1]");
    CHECK(audit->finding_count == 1 && audit->findings[0]->cause == CLAMP_CAUSE_BAD_INPUT);
    CHECK(!audit->recommended && !audit->plans[CLAMP_F32]->works && audit->max_scale == 0);
}

/* ---- Errors ---- */

static clamp_tensor *auditing_loss(void *user)
{
    clamp_audit_run(((struct network *)user)->model, network_loss, user, NULL);
    return network_loss(user);
}

static int calls_left;

static clamp_tensor *failing_loss(void *user)
{
    return calls_left-- > 0 ? network_loss(user) : NULL;
}

TEST(errors_leave_the_model_as_it_was)
{
    struct network net = network_new(ctx);
    double loss = clamp_tensor_item(network_loss(&net));
    CHECK(!clamp_audit_run(NULL, network_loss, &net, NULL));
    CHECK(!clamp_audit_run(net.model, NULL, &net, NULL));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "callback is NULL");
    clamp_audit_run(net.model, network_loss, &net, CLAMP_AUDIT_OPTS(.scale = -1));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "scale (-1)");
    clamp_audit_run(net.model, network_loss, &net, CLAMP_AUDIT_OPTS(.precision = CLAMP_I32));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "not i32");
    clamp_audit_run(net.model, auditing_loss, &net, NULL);
    CHECK_ERROR(CLAMP_ERROR_ORDER, "from the loss callback");

    int calls = 0;
    for (; calls_left = calls,
           !clamp_audit_run(net.model, failing_loss, &net, CLAMP_AUDIT_OPTS(.level = CLAMP_O2));
         calls++) {
        if (!CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "loss callback is NULL"))
            break;
        CHECK_EQ(clamp_tensor_item(network_loss(&net)), loss);
    }
    CHECK(calls > 10 && calls <= 20);
}
