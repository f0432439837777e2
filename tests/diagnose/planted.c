/* Each cause, planted at a random site of a random network, must be found there. */
#include "support/diagnoses.h"

enum { ROWS = 6, MAX_BLOCKS = 5, CASES_PER_CAUSE = 30, MAX_PINS = 32 };

/* ---- Healthy blocks, each from [ROWS, width] to the same ---- */

enum block_kind {
    DENSE,
    RESIDUAL,
    GATED,
    HALVES,
    NORMED,
    DROPPED,
    MASKED,
    ATTENTION,
    CONV,
    RECOMPUTED,
    BLOCK_KINDS
};

struct block {
    enum block_kind kind;
    char name[8];
    clamp_layer *main, *side;
    clamp_tensor *(*activate)(clamp_tensor *x);
};

struct net {
    uint64_t random;
    int64_t width;
    clamp_dtype precision;
    clamp_level level;
    clamp_model *model;
    int block_count;
    struct block blocks[MAX_BLOCKS];
    clamp_layer *entry, *head;
    clamp_tensor *x, *labels;

    clamp_cause cause; /* CLAMP_CAUSE_UNKNOWN plants nothing */
    int place;         /* the block that the plant comes before */
    int variant, carriers;
    bool plant_recomputed;
    bool hides;          /* a forward overflow, from the loss and the gradients */
    clamp_tensor *extra; /* a tensor that the plant reads */

    /* What the diagnosis must say. A site may be only the start of one. */
    char site[64];
    const char *origin, *culprit;
    int64_t first_bad;
    bool backward;
};

static int pick(struct net *net, int count)
{
    return (int)random_between(&net->random, 0, count);
}

static void block_init(struct net *net, int index)
{
    static clamp_tensor *(*const activations[])(clamp_tensor *) = {clamp_relu, clamp_tanh,
                                                                   clamp_gelu, clamp_silu};
    struct block *block = &net->blocks[index];
    block->kind = (enum block_kind)pick(net, BLOCK_KINDS);
    block->activate = activations[pick(net, COUNT_OF(activations))];
    snprintf(block->name, sizeof block->name, "b%d", index % 10);
    char main[16], side[16];
    snprintf(main, sizeof main, "%s.main", block->name);
    snprintf(side, sizeof side, "%s.side", block->name);

    clamp_model *model = net->model;
    int64_t width = net->width, out = block->kind == HALVES ? width / 2 : width;
    if (block->kind == ATTENTION)
        block->main =
            clamp_attention_new(model, main, width, 2, CLAMP_ATTENTION_LAYER_OPTS(.causal = 1));
    else if (block->kind == CONV)
        block->main = clamp_conv1d_new(model, main, ROWS, ROWS, CLAMP_DIMS(3),
                                       CLAMP_CONV_LAYER_OPTS(.padding = CLAMP_DIMS(1)));
    else
        block->main = clamp_linear_new(model, main, width, out, NULL);
    if (block->kind == GATED || block->kind == HALVES)
        block->side = clamp_linear_new(model, side, width, out, NULL);
    else if (block->kind == NORMED)
        block->side = pick(net, 2) ? clamp_layer_norm_new(model, side, CLAMP_DIMS(width), NULL)
                                   : clamp_batch_norm_new(model, side, width, NULL);
}

static clamp_tensor *dense(void *user, clamp_tensor *const *inputs)
{
    const struct block *block = user;
    return block->activate(clamp_apply(block->main, inputs[0]));
}

/* Hides about a third of each row with -infinity. */
static clamp_tensor *masked_softmax(clamp_tensor *scores)
{
    clamp_tensor *draws = clamp_uniform(ctx, CLAMP_F32, clamp_tensor_shape(scores), 0, 3);
    return clamp_softmax(
        clamp_masked_fill(scores, clamp_compare_scalar(draws, CLAMP_LT, 1), -INFINITY), -1);
}

static clamp_tensor *block_apply(struct block *block, clamp_tensor *h)
{
    switch (block->kind) {
    case RESIDUAL:
    case ATTENTION:
        return clamp_add(h, dense(block, &h));
    case GATED: {
        clamp_tensor *gate = clamp_sigmoid(clamp_apply(block->side, h));
        return clamp_mul(dense(block, &h), gate);
    }
    case HALVES: {
        clamp_tensor *left = dense(block, &h);
        return clamp_concat((clamp_tensor *[]){left, clamp_apply(block->side, h)}, 2, 1);
    }
    case NORMED:
        return block->activate(clamp_apply(block->side, clamp_apply(block->main, h)));
    case DROPPED:
        return clamp_dropout(dense(block, &h), 0.25);
    case MASKED:
        return clamp_add(h, masked_softmax(clamp_apply(block->main, h)));
    case RECOMPUTED:
        return clamp_recompute(dense, block, &h, 1);
    default:
        return dense(block, &h);
    }
}

/* ---- Plants. Each gets values from 2 to 3 in 16 bits, and gives values of a sane size. ---- */

static void expect(struct net *net, const char *site, const char *origin, bool backward)
{
    snprintf(net->site, sizeof net->site, "%s", site);
    net->origin = origin;
    net->backward = backward;
}

/* Takes a value through some ops that leave its size alone. */
static clamp_tensor *carry(const struct net *net, clamp_tensor *t)
{
    if (net->carriers & 1)
        t = clamp_transpose(clamp_relu(clamp_transpose(t, 0, 1)), 0, 1);
    if (net->carriers & 2)
        t = clamp_matmul(clamp_full(ctx, CLAMP_F32, CLAMP_DIMS(ROWS, ROWS), 1.0 / ROWS), t);
    if (net->carriers & 4)
        t = clamp_add(t, clamp_abs(t));
    return t;
}

static clamp_tensor *plant_forward_overflow(struct net *net, clamp_tensor *t)
{
    static const char *const sites[] = {"plant/mul#0", "plant/linear#0", "plant/add#0",
                                        "plant/div#0"};
    expect(net, sites[net->variant], "", false);
    if (net->variant == 0)
        t = clamp_mul_scalar(t, 6e4);
    else if (net->variant == 1)
        t = clamp_linear(t, net->extra, NULL);
    else if (net->variant == 2)
        t = clamp_add_scalar(clamp_mul_scalar(t, 2e4), 5e4);
    else
        t = clamp_div_scalar(t, 1e-5);
    if (net->hides)
        return carry(net, clamp_clip(t, 0, 3));
    return clamp_mul_scalar(carry(net, t), 1e-5);
}

static clamp_tensor *plant_underflow(struct net *net, clamp_tensor *t)
{
    static const char *const sites[] = {"plant/log#0", "plant/div#0", "plant/rsqrt#0",
                                        "plant/sqrt#0"};
    expect(net, sites[net->variant], "plant/mul#1", net->variant == 3);
    t = clamp_mul_scalar(clamp_mul_scalar(t, 1e-4), 1e-5);
    if (net->variant == 3) /* with no ReLU before it, which would stop the infinite gradient */
        return carry(net, clamp_mul_scalar(clamp_sqrt(t), 1e4));
    t = carry(net, t);
    if (net->variant == 0)
        return clamp_mul_scalar(clamp_log(t), 0.1);
    if (net->variant == 1)
        return clamp_div(t, clamp_sum(t, CLAMP_DIMS(1), true));
    return clamp_mul_scalar(clamp_rsqrt(t), 1e-4);
}

/* A value of about 1e-6 is blown up again in two steps, so its gradient is about 1e6. */
static clamp_tensor *plant_backward_overflow(struct net *net, clamp_tensor *t)
{
    static const char *const sites[] = {"plant/mul#2", "plant/linear#0", "plant/div#0",
                                        "plant/log#0"};
    expect(net, sites[net->variant], "", true);
    t = carry(net, clamp_mul_scalar(clamp_mul_scalar(t, 1e-3), 5e-4));
    if (net->variant == 0)
        return clamp_mul_scalar(clamp_mul_scalar(t, 1e3), 1e3);
    if (net->variant == 1)
        return clamp_mul_scalar(clamp_linear(t, net->extra, NULL), 10);
    return net->variant == 2 ? clamp_mul_scalar(clamp_div_scalar(t, 1e-3), 1e3) : clamp_log(t);
}

/* Each takes away again what it has added, in fp32, so only one site rounds the large sum. */
static clamp_tensor *plant_rounding(struct net *net, clamp_tensor *t)
{
    static const char *const sites[] = {"plant/add#0", "plant/sub#0", "plant/linear#0",
                                        "plant/cast#0"};
    expect(net, sites[net->variant], sites[net->variant], false);
    const double large = 0x1p14;
    clamp_tensor *offset = clamp_full(ctx, CLAMP_F32, CLAMP_DIMS(net->width), large);
    if (net->variant == 0)
        t = clamp_add_scalar(t, large);
    else if (net->variant == 1)
        t = clamp_sub_scalar(t, -large);
    else if (net->variant == 2)
        t = clamp_linear(t, clamp_full(ctx, CLAMP_F32, CLAMP_DIMS(net->width, net->width), 0.125),
                         offset);
    clamp_autocast_begin_off(ctx);
    if (net->variant == 3)
        t = clamp_cast(clamp_add(t, offset), net->precision);
    t = clamp_sub(t, offset);
    clamp_autocast_end(ctx);
    return carry(net, t);
}

/* The gradient of the first product is about 5e-8, and all that its parameter gets. */
static clamp_tensor *plant_gradient_underflow(struct net *net, clamp_tensor *t)
{
    expect(net, "plant/linear#0", "", true);
    clamp_tensor *faint = clamp_linear(clamp_mul_scalar(clamp_detach(t), 2e4), net->extra, NULL);
    clamp_autocast_begin_off(ctx);
    t = clamp_add(t, clamp_mul(faint, clamp_full(ctx, CLAMP_F32, CLAMP_SCALAR, 5e-8)));
    clamp_autocast_end(ctx);
    return carry(net, t);
}

static clamp_tensor *plant_fp32_fault(struct net *net, clamp_tensor *t)
{
    static const char *const sites[] = {"plant/log#0", "plant/div#0", "plant/exp#0",
                                        "plant/sqrt#0"};
    static const char *const origins[] = {"", "plant/exp#0", "", "plant/sub#0"};
    expect(net, sites[net->variant], origins[net->variant], net->variant == 3);
    if (net->variant == 0)
        return carry(net, clamp_log(clamp_neg(t)));
    if (net->variant == 1)
        return clamp_div(t, carry(net, clamp_exp(clamp_mul_scalar(t, -100))));
    if (net->variant == 2)
        return carry(net, clamp_exp(clamp_mul_scalar(t, 100)));
    return carry(net, clamp_sqrt(clamp_sub(t, clamp_detach(t))));
}

static clamp_tensor *plant(void *user, clamp_tensor *const *inputs)
{
    struct net *net = user;
    clamp_tensor *t = inputs[0];
    switch (net->cause) {
    case CLAMP_CAUSE_FORWARD_OVERFLOW:
        return plant_forward_overflow(net, t);
    case CLAMP_CAUSE_UNDERFLOW:
        return plant_underflow(net, t);
    case CLAMP_CAUSE_BACKWARD_OVERFLOW:
        return plant_backward_overflow(net, t);
    case CLAMP_CAUSE_ROUNDING:
        return plant_rounding(net, t);
    case CLAMP_CAUSE_GRADIENT_UNDERFLOW:
        return plant_gradient_underflow(net, t);
    case CLAMP_CAUSE_FAILS_IN_FP32:
        return plant_fp32_fault(net, t);
    case CLAMP_CAUSE_BAD_INPUT:
        expect(net, net->variant % 2 ? "plant/mul#0" : "plant/sub#0", "", false);
        return net->variant % 2 ? clamp_mul(net->extra, t) : clamp_sub(t, net->extra);
    default:
        return carry(net, t);
    }
}

/* ---- Networks ---- */

/* The plant's sum is a term of the loss, so that nothing can hide it and its gradient is about 1.
 */
static clamp_tensor *net_loss(void *user)
{
    struct net *net = user;
    clamp_tensor *h = net->x, *planted = NULL;
    for (int i = 0; i <= net->block_count; i++) {
        if (i == net->place) {
            clamp_tensor *t = clamp_add_scalar(clamp_sigmoid(clamp_apply(net->entry, h)), 2);
            clamp_scope_begin(ctx, "plant");
            planted = net->plant_recomputed ? clamp_recompute(plant, net, &t, 1) : plant(net, &t);
            h = clamp_add(h, clamp_tanh(clamp_scope_end(ctx, planted)));
        }
        if (i < net->block_count) {
            clamp_scope_begin(ctx, net->blocks[i].name);
            h = clamp_scope_end(ctx, block_apply(&net->blocks[i], h));
        }
    }
    clamp_tensor *loss = clamp_cross_entropy(clamp_apply(net->head, h), net->labels, NULL);
    return clamp_add(loss, clamp_sum(planted, CLAMP_ALL_AXES, false));
}

static void spoil(struct net *net, clamp_tensor *tensor, double value)
{
    net->culprit = clamp_tensor_name(tensor);
    net->first_bad = pick(net, (int)clamp_tensor_count(tensor));
    clamp_tensor *flat = clamp_reshape(tensor, CLAMP_DIMS(-1));
    clamp_tensor_assign(clamp_slice(flat, 0, net->first_bad, net->first_bad + 1, 1),
                        VECTOR(CLAMP_F32, value));
}

static void spoil_a_parameter(struct net *net)
{
    int count = 0;
    while (clamp_model_parameter_at(net->model, count))
        count++;
    spoil(net, clamp_model_parameter_at(net->model, pick(net, count)), NAN);
    /* Its layer's name, or for attention the part that all of its sites share. */
    expect(net, net->culprit, "", false);
    net->site[net->site[0] == 'b' ? strlen("b0.main") : strcspn(net->site, ".")] = '\0';
}

static void net_init(struct net *net, clamp_cause cause, uint64_t seed)
{
    *net =
        (struct net){.random = seed, .cause = cause, .culprit = "", .model = clamp_model_new(ctx)};
    clamp_seed(ctx, seed);
    bool needs_fp16 = cause >= CLAMP_CAUSE_SCALE_TOO_HIGH && cause <= CLAMP_CAUSE_BACKWARD_OVERFLOW;
    needs_fp16 |= cause == CLAMP_CAUSE_GRADIENT_UNDERFLOW;
    net->precision = needs_fp16 ? CLAMP_F16 : (clamp_dtype)pick(net, CLAMP_BF16 + 1);
    if (cause == CLAMP_CAUSE_ROUNDING && net->precision == CLAMP_F32)
        net->precision = CLAMP_BF16;
    net->hides = seed / CLAMP_MAX_CAUSES % 2;
    net->level = (clamp_level)(CLAMP_O1 + pick(net, 3));
    net->width = 8 + 4 * (int64_t)pick(net, 3);
    net->block_count = 1 + pick(net, MAX_BLOCKS);
    net->place = pick(net, net->block_count + 1);
    net->variant = pick(net, 4);
    net->carriers = pick(net, 8);
    net->plant_recomputed = pick(net, 4) == 0;

    for (int i = 0; i < net->block_count; i++)
        block_init(net, i);
    net->entry = clamp_linear_new(net->model, "entry", net->width, net->width, NULL);
    net->head = clamp_linear_new(net->model, "head", net->width, 3, NULL);
    net->x = clamp_normal(ctx, CLAMP_F32, CLAMP_DIMS(ROWS, net->width), 0, 1);
    net->labels = clamp_cast(clamp_uniform(ctx, CLAMP_F32, CLAMP_DIMS(ROWS), 0, 2.9), CLAMP_I32);
    net->extra = clamp_full(ctx, CLAMP_F32, CLAMP_DIMS(net->width, net->width), 1e4);

    if (cause == CLAMP_CAUSE_GRADIENT_UNDERFLOW)
        net->extra =
            clamp_model_add_parameter(net->model, "faint", clamp_mul_scalar(net->extra, 1e-6));
    if (cause == CLAMP_CAUSE_BAD_PARAMETER)
        spoil_a_parameter(net);
    if (cause == CLAMP_CAUSE_BAD_INPUT) {
        net->extra = clamp_tensor_set_name(
            clamp_uniform(ctx, CLAMP_F32, CLAMP_DIMS(ROWS, net->width), 1, 2), "side");
        spoil(net, net->extra, (const double[]){NAN, INFINITY, -INFINITY}[pick(net, 3)]);
    }
    clamp_model_set_precision(net->model, net->precision, net->level);
    clamp_seed(ctx, seed);
}

/* ---- Checks ---- */

/* By the manual loop, with no loss scale: no op overflows and every gradient is finite. */
static bool runs_clean(struct net *net, uint64_t seed)
{
    struct heard heard = {0};
    clamp_scope_begin(ctx, NULL);
    clamp_seed(ctx, seed);
    clamp_autocast_begin(ctx, net->precision, net->level);
    clamp_anomaly_begin(ctx, CLAMP_ANOMALY_OPTS(.on_anomaly = hear, .user = &heard));
    clamp_tensor *loss = net_loss(net), *parameter;
    clamp_anomaly_end(ctx);
    clamp_autocast_end(ctx);
    bool clean = heard.count == 0 && clamp_backward(loss);
    for (int i = 0; (parameter = clamp_model_parameter_at(net->model, i)); i++) {
        clean = clean && is_finite(clamp_grad(parameter));
        clamp_zero_grad(parameter);
    }
    clamp_scope_end(ctx, NULL);
    return clean;
}

/* On the network as it was before the step. */
static void check_no_pin_is_spare(clamp_cause cause, uint64_t seed)
{
    struct net net;
    net_init(&net, cause, seed);
    const char *pins[MAX_PINS];
    int count = 0;
    while (count < MAX_PINS && (pins[count] = clamp_policy_site_at(ctx, count, NULL)))
        count++;
    for (int i = 0; i < count; i++) /* as the program's, each covers only its own site */
        clamp_policy_set_site(ctx, pins[i], CLAMP_RULE_FLOAT);
    CHECKF(count > 0 && runs_clean(&net, seed), "seed %d: the pins do not work", (int)seed);
    for (int i = 0; i < count; i++) {
        clamp_policy_set_site(ctx, pins[i], CLAMP_RULE_DEFAULT);
        CHECKF(!runs_clean(&net, seed), "seed %d: %s is spare", (int)seed, pins[i]);
        clamp_policy_set_site(ctx, pins[i], CLAMP_RULE_FLOAT);
    }
    clamp_model_free(&net.model);
}

static bool is_as_planted(const struct net *net, const struct heard *heard, clamp_action action)
{
    if (action == CLAMP_ACTION_NONE || action == CLAMP_ACTION_LOWERED_SCALE)
        return heard->count == 0 && (action == CLAMP_ACTION_NONE || heard->routine == 1);
    return heard->count == 1 && heard->cause == net->cause && heard->action == action &&
           strncmp(heard->site, net->site, strlen(net->site)) == 0 &&
           heard->backward == net->backward && strcmp(heard->origin, net->origin) == 0 &&
           strcmp(heard->culprit, net->culprit) == 0 &&
           (!*net->culprit || heard->first_bad == net->first_bad);
}

static void check_case(clamp_cause cause, clamp_action action, uint64_t seed)
{
    struct net net;
    struct heard heard = {0};
    net_init(&net, cause, seed);
    /* Pinned plants have gradients that need a low scale, and the way down is slow. */
    const clamp_scaler_opts *scaler =
        CLAMP_SCALER_OPTS(.init_scale = action == CLAMP_ACTION_PINNED         ? 4
                                        : action == CLAMP_ACTION_RAISED_SCALE ? 0x1p-4
                                                                              : 0x1p18,
                          .min_scale = action == CLAMP_ACTION_RAISED_SCALE ? 0x1p-4 : 1);
    bool own_scaler = action == CLAMP_ACTION_PINNED || action == CLAMP_ACTION_LOWERED_SCALE ||
                      action == CLAMP_ACTION_RAISED_SCALE;
    clamp_optim *adam = clamp_adam_new(net.model, NULL);
    clamp_trainer *trainer =
        clamp_trainer_new(adam, CLAMP_TRAINER_OPTS(.precision = net.precision, .level = net.level,
                                                   .on_diagnosis = hear, .user = &heard,
                                                   .scaler = own_scaler ? scaler : NULL));
    double scale = clamp_trainer_stats(trainer)->scale;
    clamp_trainer_step(trainer, net_loss, &net);
    if (action == CLAMP_ACTION_STOPPED)
        CHECK_ERROR(CLAMP_ERROR_NUMERIC, net.culprit);
    else
        CHECKF(has_finite_weights(net.model), "seed %d: %s", (int)seed, clamp_error_message(ctx));
    CHECKF(is_as_planted(&net, &heard, action), "seed %d: planted at %s, but heard %s: %s",
           (int)seed, net.site, clamp_cause_name(heard.cause), heard.message);

    const clamp_train_stats *stats = clamp_trainer_stats(trainer);
    bool trains = action != CLAMP_ACTION_SKIPPED && action != CLAMP_ACTION_STOPPED;
    CHECKF(stats->applied == trains && (trains || stats->scale == scale), "seed %d", (int)seed);
    if (cause == CLAMP_CAUSE_ROUNDING)
        CHECKF(!clamp_policy_site_at(ctx, 1, NULL), "seed %d has a second pin", (int)seed);
    else if (action == CLAMP_ACTION_PINNED)
        check_no_pin_is_spare(cause, seed);
    CHECKF((*take_pins() != '\0') == (action == CLAMP_ACTION_PINNED), "seed %d", (int)seed);
    clamp_trainer_free(&trainer);
    clamp_optim_free(&adam);
    clamp_model_free(&net.model);
}

/* CLAMP_TEST_CASES asks for a longer search. */
static void check_cause(clamp_cause cause, clamp_action action)
{
    const char *wanted = getenv("CLAMP_TEST_CASES");
    uint64_t cases = wanted ? strtoull(wanted, NULL, 10) : CASES_PER_CAUSE;
    for (uint64_t i = 0; i < cases && clamp_ok(ctx); i++) {
        clamp_scope_begin(ctx, NULL);
        check_case(cause, action, i * CLAMP_MAX_CAUSES + cause);
        clamp_scope_end(ctx, NULL);
    }
}

#define PLANTED(name, cause, action)                                                               \
    TEST(name)                                                                                     \
    {                                                                                              \
        check_cause(CLAMP_CAUSE_##cause, CLAMP_ACTION_##action);                                   \
    }
PLANTED(healthy_networks_get_no_pin, UNKNOWN, NONE)
PLANTED(a_scale_too_high_is_lowered, SCALE_TOO_HIGH, LOWERED_SCALE)
PLANTED(a_forward_overflow_is_pinned, FORWARD_OVERFLOW, PINNED)
PLANTED(an_underflow_is_pinned, UNDERFLOW, PINNED)
PLANTED(a_backward_overflow_is_pinned, BACKWARD_OVERFLOW, PINNED)
PLANTED(lost_digits_are_pinned, ROUNDING, PINNED)
PLANTED(faint_gradients_raise_the_scale, GRADIENT_UNDERFLOW, RAISED_SCALE)
PLANTED(a_bad_input_is_skipped, BAD_INPUT, SKIPPED)
PLANTED(a_fault_in_fp32_is_skipped, FAILS_IN_FP32, SKIPPED)
PLANTED(a_bad_parameter_stops_the_run, BAD_PARAMETER, STOPPED)
