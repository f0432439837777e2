#include "support/diagnoses.h"
#include "support/network.h"

static struct heard heard;

static void watch(void)
{
    heard = (struct heard){0};
    clamp_anomaly_begin(ctx, CLAMP_ANOMALY_OPTS(.on_anomaly = hear, .user = &heard));
    clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O1);
}

/* Returns the number of alarms. */
static int unwatch(void)
{
    clamp_autocast_end(ctx);
    clamp_anomaly_end(ctx);
    return heard.count;
}

static clamp_tensor *leaf(clamp_tensor *x)
{
    return clamp_set_requires_grad(x, true);
}

static clamp_tensor *total(clamp_tensor *x)
{
    return clamp_sum(x, CLAMP_ALL_AXES, false);
}

TEST(only_the_op_that_made_the_infinity_raises_an_alarm)
{
    watch();
    clamp_tensor *x = leaf(VALUES(CLAMP_F16, CLAMP_DIMS(2, 2), 1, 2, 300, 4));
    clamp_scope_begin(ctx, "block");
    clamp_tensor *square = clamp_scope_end(ctx, clamp_mul(clamp_relu(x), x));
    clamp_backward(total(clamp_sub(clamp_transpose(square, 0, 1), square)));
    CHECK_EQ(unwatch(), 1);
    CHECK_HEARD(&heard, CLAMP_CAUSE_UNKNOWN, "block/mul#0",
                "gave infinity in the forward pass, at [1, 0]", "a: fp16 [2, 2] from 1 to 300",
                "fp16 ends at 65504");
    CHECK(heard.action == CLAMP_ACTION_NONE && !heard.backward &&
          strstr(test_log(), heard.message));
}

/* On a CPU it takes Winograd's method, where an infinity in the input spreads as NaN. */
TEST(an_overflow_among_convolutions_is_found_at_its_site)
{
    watch();
    clamp_tensor *x = clamp_full(ctx, CLAMP_F16, CLAMP_DIMS(16, 16, 16), 1);
    clamp_tensor *weight = clamp_full(ctx, CLAMP_F16, CLAMP_DIMS(16, 16, 3, 3), 3);
    for (int i = 0; i < 3; i++)
        x = clamp_conv2d(x, weight, NULL, CLAMP_CONV_OPTS(.padding = CLAMP_DIMS(1)));
    CHECK_EQ(unwatch(), 1);
    CHECK_HEARD(&heard, CLAMP_CAUSE_UNKNOWN, "conv2d#1", "gave infinity in the forward pass");
}

TEST(a_backward_fault_names_its_forward_op)
{
    watch();
    clamp_tensor *root = clamp_sqrt(clamp_abs(leaf(VECTOR(CLAMP_F32, 4, 0))));
    clamp_tensor *loss = total(clamp_sqrt(clamp_add_scalar(root, 1)));
    CHECK_EQ(heard.count, 0);
    clamp_backward(loss);
    CHECK_EQ(unwatch(), 1);
    CHECK_HEARD(&heard, CLAMP_CAUSE_UNKNOWN, "sqrt#0",
                "backward pass, in the gradient of its input, at [1]", "The zeros begin at abs#0",
                "add an epsilon");
    CHECK(heard.backward);
}

TEST(negative_values_are_not_blamed_on_zeros)
{
    watch();
    clamp_log(VECTOR(CLAMP_F32, 0, -1, 2));
    CHECK_EQ(unwatch(), 1);
    CHECK_HEARD(&heard, CLAMP_CAUSE_UNKNOWN, "log#0", "the negative values in its input");
    CHECK_EQ(heard.first_bad, 1);
}

TEST(deliberate_masks_raise_no_alarm)
{
    watch();
    clamp_tensor *x = leaf(clamp_normal(ctx, CLAMP_F16, CLAMP_DIMS(2, 2), 0, 1));
    clamp_tensor *hidden = VALUES(CLAMP_U8, CLAMP_DIMS(2, 2), 0, 1, 1, 1);
    clamp_tensor *additive = VALUES(CLAMP_F32, CLAMP_DIMS(2, 2), 0, -INFINITY, 0, 0);
    clamp_tensor *filled = clamp_div_scalar(clamp_masked_fill(x, hidden, -INFINITY), 0.5);
    clamp_tensor *y =
        clamp_add(clamp_softmax(filled, -1), clamp_softmax(clamp_add(x, additive), -1));
    y = clamp_add(y, clamp_attention(x, x, x, CLAMP_ATTENTION_OPTS(.mask = additive)));
    clamp_backward(total(clamp_mul(y, x)));
    CHECK_EQ(unwatch(), 0);
}

TEST(a_mask_that_turns_into_nan_does)
{
    watch();
    clamp_tensor *masked =
        clamp_masked_fill(VECTOR(CLAMP_F16, 1, 2), VECTOR(CLAMP_U8, 0, 1), -INFINITY);
    clamp_mul(masked, VECTOR(CLAMP_F16, 1, 0));
    CHECK_EQ(unwatch(), 1);
    CHECK_HEARD(&heard, CLAMP_CAUSE_UNKNOWN, "mul#0", "gave NaN", "except for -infinity");
}

static int alarms_at_scale(const clamp_scaler_opts *opts, clamp_tensor *(*op)(clamp_tensor *x))
{
    watch();
    clamp_tensor *x = leaf(VECTOR(CLAMP_F16, 0, 3));
    clamp_tensor *loss = total(op(clamp_mul_scalar(x, 2)));
    clamp_backward(clamp_scaler_scale(clamp_scaler_new(ctx, opts), loss));
    CHECK(!is_finite(clamp_grad(x)));
    return unwatch();
}

static clamp_tensor *squared(clamp_tensor *x)
{
    return clamp_pow_scalar(x, 2);
}

TEST(an_overflow_is_routine_while_the_scale_can_fall)
{
    CHECK_EQ(alarms_at_scale(NULL, squared), 0);
    CHECK_EQ(alarms_at_scale(CLAMP_SCALER_OPTS(.dynamic = 0), squared), 1);
    CHECK_HEARD(&heard, CLAMP_CAUSE_UNKNOWN, "pow#0", "backward");

    /* No scale cures a square root at zero. */
    CHECK_EQ(alarms_at_scale(CLAMP_SCALER_OPTS(.init_scale = 8), clamp_sqrt), 1);
}

TEST(a_bad_tensor_is_named_when_it_is_read)
{
    struct network net = network_new(ctx);
    watch();
    net.x = clamp_tensor_set_name(clamp_mul_scalar(net.x, 2), "batch");
    clamp_tensor_assign(clamp_slice(net.x, 0, 5, 6, 1), VECTOR(CLAMP_F32, NAN));
    clamp_backward(network_loss(&net));
    CHECK_EQ(unwatch(), 1);
    CHECK_HEARD(&heard, CLAMP_CAUSE_BAD_INPUT, "fc1/linear#0", "the input \"batch\"",
                "12 of 384 places, first at [5, 0]");

    net = network_new(ctx);
    clamp_tensor_assign(clamp_model_get(net.model, "fc2.bias"), VECTOR(CLAMP_F32, 0, INFINITY, 0));
    watch();
    network_loss(&net);
    CHECK_EQ(unwatch(), 1);
    CHECK_HEARD(&heard, CLAMP_CAUSE_BAD_PARAMETER, "fc2/linear#0", "\"fc2.bias\"",
                "infinity at [1]");
}

static clamp_tensor *logarithm(void *user, clamp_tensor *const *inputs)
{
    (void)user;
    return clamp_log(inputs[0]);
}

TEST(recomputing_does_not_repeat_an_alarm)
{
    watch();
    clamp_tensor *x = leaf(VECTOR(CLAMP_F32, -1));
    clamp_backward(total(clamp_recompute(logarithm, NULL, &x, 1)));
    CHECK_EQ(unwatch(), 1);
}

TEST(it_can_stop_at_the_op)
{
    clamp_anomaly_begin(ctx, CLAMP_ANOMALY_OPTS(.stop = 1));
    clamp_rsqrt(VECTOR(CLAMP_F32, 0));
    clamp_anomaly_end(ctx);
    CHECK_ERROR(CLAMP_ERROR_NUMERIC, "rsqrt#0 gave infinity", "straight from the data");
}

TEST(probes_cost_nothing_once_it_has_ended)
{
    clamp_tensor *x = VECTOR(CLAMP_F32, -1);
    watch();
    unwatch();
    clamp_counters before = *clamp_context_counters(ctx);
    clamp_log(x);
    const clamp_counters *after = clamp_context_counters(ctx);
    CHECK(heard.count == 0 && after->waits == before.waits &&
          after->launches == before.launches + 1);
}

static void count_warnings(void *count, clamp_log_level level, const char *message)
{
    *(int *)count += level == CLAMP_LOG_WARNING && strstr(message, "log#0 gave NaN");
}

TEST(the_environment_switches_it_on)
{
    static const struct {
        const char *value;
        bool has_log, stops;
        int warnings;
    } cases[] = {{"1", true, false, 1},
                 {"stop", true, true, 0},
                 {"1", false, true, 0},
                 {"0", true, false, 0}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        int warnings = 0;
        setenv("CLAMP_ANOMALY", cases[i].value, 1);
        clamp_context *other =
            clamp_open(CLAMP_OPEN_OPTS(.log = cases[i].has_log ? count_warnings : clamp_log_nothing,
                                       .log_user = &warnings));
        unsetenv("CLAMP_ANOMALY");
        clamp_log(clamp_full(other, CLAMP_F32, CLAMP_DIMS(3), -1));
        CHECK_EQ(warnings, cases[i].warnings);
        CHECK_EQ(clamp_error(other), cases[i].stops ? CLAMP_ERROR_NUMERIC : CLAMP_OK);
        clamp_close(&other);
    }
}
